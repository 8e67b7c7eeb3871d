"""OpenAI Responses, with nothing stored on the server."""

from multiagent.models.history import History, Turn
from multiagent.models.profiles import Profile
from multiagent.models.wire.base import RawCall, Reply, Reported, Wire, present
from multiagent.models.wire.schemas import openai_format
from multiagent.records.base import Json, as_text
from multiagent.records.calls import Usage
from multiagent.records.scene import ToolSpec


class ResponsesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._is_commentary = False  # the phase of the output item that is being streamed
        self._commentary_deltas: list[str] = []

    def read_body(self, body: Json) -> None:
        self.count(body.get("usage"))
        status = body.get("status")
        if body.get("error") or status in ("failed", "cancelled"):
            raise Reported({"error": body.get("error") or f"the response's status is {status}"})
        output = body.get("output") or []
        if len(output) > len(self._items):
            self._items = output
        texts: list[str] = []
        commentary: list[str] = []
        for item in self._items:
            if item.get("type") == "function_call":
                self.calls.append(RawCall(item.get("call_id") or "", item.get("name") or "", item.get("arguments")))
            elif item.get("type") == "reasoning":
                self.thought_apart = True
            elif item.get("type") == "message":
                for part in item.get("content") or ():
                    if part.get("type") == "refusal":
                        self.refusal = ("filtered", "the model refused to answer")
                    (commentary if item.get("phase") == "commentary" else texts).append(part.get("text") or "")
        # Commentary is the text only of a response that has no answer, such as the preamble of a tool call.
        self.text = next(filter(any, (texts, self.text, commentary, self._commentary_deltas)), [])
        if (body.get("incomplete_details") or {}).get("reason") == "content_filter":
            self.refusal = ("filtered", "the provider's filter stopped the answer")
        self.cut_off = self.cut_off or status == "incomplete"
        self.complete = status in ("completed", "incomplete") or (status is None and bool(output))

    def read_event(self, event: Json) -> str | None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            text: str = event.get("delta") or ""
            if self._is_commentary:
                self._commentary_deltas.append(text)
                return None
            self.text.append(text)
            return text
        if kind == "response.output_item.added":
            self._is_commentary = (event.get("item") or {}).get("phase") == "commentary"
        elif kind == "response.output_item.done":
            self._is_commentary = False
            self._items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.read_body({"status": kind.removeprefix("response."), **event["response"]})
            self.ended = True
        elif kind == "error" or event.get("error"):
            raise Reported(event)
        return None

    def usage(self) -> Usage:
        return Usage(
            input_tokens=self.tokens("input_tokens"),
            output_tokens=self.tokens("output_tokens"),
            cache_read_tokens=self.tokens("input_tokens_details", "cached_tokens"),
            cache_write_tokens=self.tokens("input_tokens_details", "cache_write_tokens"),
            reasoning_tokens=self.tokens("output_tokens_details", "reasoning_tokens"),
        )

    def reasoning(self, profile: Profile) -> list[Json] | None:
        items = list(self._items)
        while items and items[-1].get("type") == "reasoning":  # it is refused without the item that follows it
            items.pop()
        thoughts = [item for item in items if item.get("type") == "reasoning"]
        if not all(item.get("encrypted_content") or item.get("content") for item in thoughts):
            return None  # only a reference to something that was not stored
        return items if thoughts or any(item.get("phase") for item in items) else None


class Responses(Wire):
    reply = ResponsesReply

    def tool(self, name: str, spec: ToolSpec) -> Json:
        # Left unsaid, strict is tried, and it makes the model fill in every optional argument.
        fields = {"name": name, "description": spec.description, "parameters": spec.parameters, "strict": False}
        return {"type": "function", **fields}

    def body(self, history: History) -> Json:
        request = history.request
        effort = request.settings.reasoning_effort
        form = openai_format(self.output(request))
        return present(
            model=self.model,
            input=[item for turn in history.turns for item in _items(turn)],
            max_output_tokens=request.max_tokens,
            store=False,
            stream=request.stream or None,
            include=["reasoning.encrypted_content"] if self.may_reason(request) else None,
            reasoning={"effort": effort} if effort else None,
            temperature=request.settings.temperature,
            tool_choice="required" if self.forces(request) else None,
            text={"format": {"type": "json_schema", **form}} if form else None,
        )


def _items(turn: Turn) -> list[Json]:
    if turn.role == "tool":
        return [{"type": "function_call_output", "call_id": turn.call_id, "output": turn.text}]
    calls = [
        {"type": "function_call", "call_id": call_id, "name": name, "arguments": as_text(call.arguments)}
        for call_id, name, call in turn.calls
    ]
    if turn.reasoning and sum(item.get("type") == "function_call" for item in turn.reasoning) == len(calls):
        rest = iter(calls)
        return [item | next(rest) if item.get("type") == "function_call" else item for item in turn.reasoning]
    return [{"type": "message", "role": turn.role, "content": turn.text}, *calls] if turn.text or not calls else calls
