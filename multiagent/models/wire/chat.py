"""OpenAI Chat Completions, and the many servers that resemble it."""

from typing import Any

from multiagent.models.history import History, Turn
from multiagent.models.profiles import Profile
from multiagent.models.wire.base import RawCall, Reply, Reported, Wire, present
from multiagent.models.wire.schemas import openai_format
from multiagent.records.base import Json, as_text
from multiagent.records.calls import TokenLogprobs, Usage
from multiagent.records.scene import ToolSpec

_THOUGHT_FIELDS = ("reasoning_content", "reasoning")
TOP_LOGPROBS = 5
MIN_ALTERNATIVE_LOGPROB = -5.0  # less likely tokens would only enlarge the journal


def parse_logprobs(choice: Json) -> list[TokenLogprobs]:
    """Read the token log probabilities of one choice of a response or a chunk."""
    return [
        TokenLogprobs(
            text=token["token"],
            logprob=token["logprob"],
            alternatives={
                alternative["token"]: alternative["logprob"]
                for alternative in token.get("top_logprobs") or ()
                if alternative["logprob"] > MIN_ALTERNATIVE_LOGPROB
            },
        )
        for token in (choice.get("logprobs") or {}).get("content") or ()
    ]


class ChatReply(Reply):
    done_suffices = True

    def __init__(self) -> None:
        super().__init__()
        self._thoughts: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._extras: dict[str, Any] = {}  # by the position of the call
        self._positions: dict[int | None, int] = {}  # of the latest call under each index

    def read_body(self, body: Json) -> None:
        self.read_event(body)
        self.complete = self.complete or any(choice.get("message") for choice in body.get("choices") or ())

    def read_event(self, event: Json) -> str | None:
        if usage := event.get("usage") or ("x_groq" in event and (event["x_groq"] or {}).get("usage")):
            self.count(usage)
        if event.get("error"):
            raise Reported(event)
        if not (choices := event.get("choices")):
            return None
        choice = choices[0]
        if choice.get("error"):
            raise Reported(choice)
        if choice.get("logprobs"):
            self.logprobs += parse_logprobs(choice)
        if finish := choice.get("finish_reason"):
            self._finish(finish)
        if not (delta := choice.get("delta") or choice.get("message")):
            return None
        text = delta.get("content")
        if len(delta) > 1 or not text:
            self._read_rest(delta, whole=delta is not choice.get("delta"))
        if not text:
            return None
        if not isinstance(text, str):
            text = "".join(part.get("text") or "" for part in text if part.get("type") == "text")
        self.text.append(text)
        return text

    def _finish(self, reason: str) -> None:
        self.complete = True
        self.cut_off = self.cut_off or reason in ("length", "model_length", "max_tokens")
        if reason in ("content_filter", "sensitive"):
            self.refusal = ("filtered", "the provider's filter stopped the answer")
        elif reason == "model_context_window_exceeded":
            self.refusal = ("context", "the answer ran past the context window")
        elif reason in ("error", "network_error", "insufficient_system_resource", "abort"):
            self.refusal = ("transient", f"the server gave up in mid-answer ({reason})")

    def _read_rest(self, delta: Json, whole: bool) -> None:
        for name in _THOUGHT_FIELDS:
            if isinstance(thought := delta.get(name), str):
                self._thoughts.setdefault(name, []).append(thought)
                self.thought_apart = self.thought_apart or bool(thought)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail, whole)
        if delta.get("refusal"):
            self.refusal = ("filtered", "the model refused to answer")
        for fragment in delta.get("tool_calls") or ():
            self._add_call(fragment, whole)

    def _add_detail(self, detail: Json, whole: bool) -> None:
        last = self._details[-1] if self._details and not whole else {}
        if "data" in detail or not last or any(last.get(key) != detail.get(key) for key in ("type", "index")):
            self._details.append(detail)
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def _add_call(self, fragment: Json, whole: bool) -> None:
        function = fragment.get("function") or {}
        call_id, name, arguments = fragment.get("id") or "", function.get("name") or "", function.get("arguments")
        index = fragment.get("index")
        position = self._positions.get(index)
        if position is None and self.calls and not (call_id or name):
            position = len(self.calls) - 1
        if whole or position is None or _starts_another(self.calls[position], call_id, name, arguments):
            position = len(self.calls)
            self.calls.append(RawCall())
        self._positions[index] = position
        call = self.calls[position]
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        if arguments:
            call.arguments += as_text(arguments)
        if extra := fragment.get("extra_content"):
            self._extras[str(position)] = extra

    def usage(self) -> Usage:
        prompt = self.tokens("prompt_tokens")
        return Usage(
            input_tokens=prompt,
            # Some servers count reasoning only in the total.
            output_tokens=max(self.tokens("completion_tokens"), self.tokens("total_tokens") - prompt if prompt else 0),
            cache_read_tokens=self.tokens("prompt_tokens_details", "cached_tokens")
            or self.tokens("prompt_cache_hit_tokens"),
            cache_write_tokens=self.tokens("prompt_tokens_details", "cache_write_tokens"),
            reasoning_tokens=self.tokens("completion_tokens_details", "reasoning_tokens"),
        )

    def reasoning(self, profile: Profile) -> Json:
        thoughts = {name: "".join(parts) for name, parts in self._thoughts.items()}
        found = thoughts | present(reasoning_details=self._details or None)
        return {name: found[name] for name in profile.echo if name in found} | present(calls=self._extras or None)


def _starts_another(call: RawCall, call_id: str, name: str, arguments: Any) -> bool:
    if call_id and call.id:
        return call_id != call.id
    # With neither ids nor indexes, the only sign is a named fragment that opens an object after a closed one.
    return bool(name and call.arguments.endswith("}") and arguments and as_text(arguments).startswith("{"))


class Chat(Wire):
    reply = ChatReply

    def tool(self, name: str, spec: ToolSpec) -> Json:
        function = {"name": name, "description": spec.description, "parameters": spec.parameters}
        return {"type": "function", "function": function}

    def body(self, history: History) -> Json:
        request, profile = history.request, self.profile
        settings = request.settings
        messages: list[Json] = []
        for turn in history.turns:
            if profile.answer_after_tool and turn.role == "user" and messages and messages[-1]["role"] == "tool":
                messages.append({"role": "assistant", "content": "..."})
            messages.append(self._message(turn))
        body: Json = {"model": self.model, "messages": messages, profile.cap_field: request.max_tokens}
        body |= present(
            temperature=settings.temperature,
            reasoning_effort=settings.reasoning_effort,
            tool_choice="required" if self.forces(request) else None,
            **{profile.seed_field: settings.seed},
        )
        if request.stream:
            body["stream"] = True
            if profile.stream_usage:
                body["stream_options"] = {"include_usage": True}
        if request.logprobs and (profile.self_hosted or profile.grammar):  # some hosted APIs refuse these fields
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
        if request.grammar or request.output:
            body |= self._constraint(history)
        return body

    def _message(self, turn: Turn) -> Json:
        message: Json = {"role": turn.role, "content": turn.text}
        if turn.role == "tool":
            message["tool_call_id"] = turn.call_id
        elif turn.role == "assistant":
            state = turn.reasoning or {}
            if turn.calls:
                message["content"] = turn.text or None
                message["tool_calls"] = calls = [
                    {"id": call_id, "type": "function", "function": {"name": name, "arguments": as_text(c.arguments)}}
                    for call_id, name, c in turn.calls
                ]
                extras = state.get("calls") or {}
                for position, call in enumerate(calls):
                    if extra := extras.get(str(position)) if extras else self.profile.foreign_call_extra:
                        call["extra_content"] = extra
            message |= self.profile.echo_default
            message |= {name: state[name] for name in self.profile.echo if name in state}
        elif turn.role == "system" and self.model.startswith(self.profile.cache_marks):
            message["content"] = [{"type": "text", "text": turn.text, "cache_control": {"type": "ephemeral"}}]
        return message

    def _constraint(self, history: History) -> Json:
        request = history.request
        if request.grammar and self.profile.grammar:
            value: Any = request.grammar
            for key in reversed(self.profile.grammar):
                value = {key: value}
            return dict(value)
        if not (schema := self.output(request)):
            return {}
        if self.profile.output == "json":
            # These servers refuse JSON mode unless the prompt asks for JSON.
            asked = schema.get("type") == "object" and any("json" in turn.text.lower() for turn in history.turns)
            return {"response_format": {"type": "json_object"}} if asked else {}
        as_it_is = self.profile.self_hosted or (self.guided and self.profile.grammar)
        form = {"name": "output", "schema": schema} if as_it_is else openai_format(schema)
        return {"response_format": {"type": "json_schema", "json_schema": form}} if form else {}
