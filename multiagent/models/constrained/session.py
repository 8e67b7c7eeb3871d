"""The model calls that answer one Request, and the prompt that they share."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from typing import Literal

from multiagent.models.backend import Ask
from multiagent.models.constrained.prompts import CALL_START, NAME_PREFIX, escape_special_tokens
from multiagent.records.base import Json, digest
from multiagent.records.calls import Completion, Message, Request, ToolCall, Usage
from multiagent.records.scene import CANNOT_FINISH

type Role = Literal["system", "user", "assistant"]
type Step = tuple[Role, str]

# Free text holds no tool tag, and does not start like a call.
TEXT_GRAMMAR = r'root ::= [^<{] ([^<] | "<" [^t/] | "</" [^t])*'


def get_state(message: Message) -> Json:
    """Return what constrained decoding stored with `message`, which is empty if another model wrote it."""
    state = message.completion and message.completion.state
    return state if isinstance(state, dict) and "steps" in state else {}


def is_from_user(message: Message) -> bool:
    call = message.call
    is_answer = call is not None and call.name == CANNOT_FINISH and call.arguments.get("why") == "need_info"
    return message.role == "user" or is_answer or bool(message.customer_message)


def get_customer_text(message: Message) -> str:
    """Return the request that ends `message`, without the facts and receipts before it, or "" if it has none."""
    if not is_from_user(message):
        return ""
    parts = (message.text,) if message.user_input is None else message.user_input
    return message.customer_message or "".join(parts[-1:])


class Session:
    def __init__(self, request: Request, send_request: Ask) -> None:
        self.request = request
        self.steps: list[Step] = []  # added for this request; `Completion.state` returns them in later requests
        self.is_looking_up = False  # the call reads a value for another call, which must follow
        self.asked_names: Sequence[str] = ()  # of the arguments that the response asks the customer for
        self.asked_call: ToolCall | None = None  # the call that lacks them
        self._send_request = send_request
        self._static_groups: Sequence[Sequence[Step]] = ()
        self._dynamic_steps: Sequence[Step] = ()
        self._completions: list[Completion] = []
        self._handoff_id = request.scene.handoff.id if request.scene else ""

    def set_prompt(self, static_groups: Sequence[Sequence[Step]], dynamic_steps: Sequence[Step]) -> None:
        """The model's state after each of `static_groups` may be saved to disk, so they hold no customer text."""
        self.steps, self._static_groups, self._dynamic_steps = [], static_groups, dynamic_steps

    def get_history(self) -> list[Message]:
        return [message for message in self.request.messages if message.role != "system"]

    def get_history_since_write(self) -> list[Message]:
        """Return the messages after the last successful write, which used up the values before it."""
        history, write_names = self.get_history(), {tool.name for tool in self.request.tools if tool.writes}
        for index, message in reversed(list(enumerate(history))):
            if message.call and message.call.name in write_names and not (message.failed or message.customer_message):
                return history[index + 1 :]
        return history

    def get_today(self) -> date:
        with suppress(ValueError):  # a hook can replace the date with any text
            if scene := self.request.scene:
                return date.fromisoformat(scene.handoff.date[:10])
        return datetime.now().astimezone().date()

    def get_conversation_text(self) -> str:
        return "\n".join(message.text for message in self.get_history()).casefold()

    def get_asked_names(self) -> set[str]:
        """Return the names of the arguments that the customer has been asked for in the current handoff."""
        states = (state for state in map(get_state, self.request.messages) if state.get("handoff") == self._handoff_id)
        return {name for state in states for name in state.get("asked_names", ())}

    def get_asked_call(self) -> ToolCall | None:
        """Return the incomplete call whose question the last message answers."""
        messages = self.request.messages
        state = get_state(messages[-2]) if len(messages) > 1 else {}
        if "asked_tool" not in state:
            return None
        return ToolCall(name=state["asked_tool"], arguments=state.get("arguments", {}))

    def render_history(self, render_message: Callable[[Message], Sequence[Step]]) -> list[Step]:
        """Replay stored steps exactly, so that the prompt extends the last one. Render other messages."""
        history: list[Step] = []
        for message in self.get_history():
            state = get_state(message)
            history += [(role, text) for role, text in state["steps"]] if state else render_message(message)
        return history

    def iter_handoff_calls(self) -> Iterator[ToolCall]:
        """Yield the calls that constrained decoding has made for the current handoff."""
        for message in self.request.messages:
            if message.completion and get_state(message).get("handoff") == self._handoff_id:
                yield from message.completion.tool_calls

    async def generate_choice(
        self, grammar: str, schema: Json, max_tokens: int, instruction: str = "", logprobs: bool = False
    ) -> Completion:
        """Decode greedily under `grammar`, or under `schema` on a server that takes no GBNF."""
        settings = self.request.settings.model_copy(update={"max_tokens": max_tokens, "temperature": 0})
        template = Request((), settings=settings, output=schema, grammar=grammar, logprobs=logprobs)
        if instruction:
            self.steps.append(("user", instruction))
        completion = await self._send_prompt(template)
        self.steps.append(("assistant", completion.text))  # verbatim, or the server's cache entry is no prefix
        return completion

    async def predict_call(self) -> float:
        """Return the probability that the model, unconstrained, would start a call next."""
        settings = self.request.settings.model_copy(update={"max_tokens": 1, "temperature": 0})
        completion = await self._send_prompt(Request((), settings=settings, logprobs=True))
        return 1.0 if completion.text.lstrip().startswith(("<", "{")) else self.get_token_probability(CALL_START)

    async def generate_text(self, *, is_final: bool) -> Completion:
        """Write free text. If `is_final`, it follows the request's output schema, and is streamed if the request is."""
        request = self.request
        template = Request((), settings=request.settings)
        if is_final:
            template = replace(
                template, output=request.output, stream=request.stream, for_customer=request.for_customer
            )
        if request.tools and not template.output:
            template = replace(template, grammar=TEXT_GRAMMAR)
        completion = await self._send_prompt(template)
        self.steps.append(("assistant", completion.text))
        return Completion(text=completion.text, cut_off=completion.cut_off)

    async def generate_isolated(
        self, examples: Sequence[Step], text: str, max_tokens: int, grammar: str = "", schema: Json | None = None
    ) -> Completion:
        """Answer `text` in a call that sees only `examples`, and leave the session's prompt as it is."""
        settings = self.request.settings.model_copy(update={"max_tokens": max_tokens, "temperature": 0})
        messages = _build_messages([*examples, ("user", text)])
        request = Request(messages, settings=settings, static_prefixes=[messages[:-1]])
        if grammar:
            request = replace(request, grammar=grammar, output=schema, logprobs=True)
        completion = await self._send_request(request)
        self._completions.insert(0, completion)  # the last one is the choice whose probabilities are read
        return completion

    async def _send_prompt(self, template: Request) -> Completion:
        steps: list[Step] = []
        prefixes = []
        for group in self._static_groups:
            steps += group
            if any(text for _, text in group):
                prefixes.append(_build_messages(steps))
        messages = _build_messages([*steps, *self._dynamic_steps, *self.steps])
        request = replace(template, messages=messages, static_prefixes=prefixes)
        self._completions.append(await self._send_request(request))
        return self._completions[-1]

    def get_token_probability(self, text: str) -> float:
        """Return the highest probability that the token `text` had in the last call, whether or not it was chosen."""
        positions = [token.alternatives | {token.text: token.logprob} for token in self._completions[-1].logprobs]
        logprobs = [logprob for tokens in positions for token, logprob in tokens.items() if token.strip('" ') == text]
        return math.exp(max(logprobs, default=-math.inf))

    def get_name_probability(self, name: str) -> float:
        """Return the probability of the function `name`, at the token where the last call chose another."""
        target, text = f'{CALL_START}\n{NAME_PREFIX}{name}"', ""
        for token in self._completions[-1].logprobs:
            if not target.startswith(text + token.text):
                return sum(math.exp(p) for other, p in token.alternatives.items() if target.startswith(text + other))
            text += token.text
        return 0

    def get_choice_probability(self) -> float:
        """Return the probability of the last call's words, or 1 if the server gave no log probabilities."""
        # Quotes and the end-of-text token come from the constraint, not from the model.
        tokens = self._completions[-1].logprobs
        return math.exp(sum(token.logprob for token in tokens if token.text.strip('"\n _').isalpha()))

    def finalize_completion(self, completion: Completion) -> Completion:
        """Add call ids, the steps, and the usage of every call."""
        id_prefix = f"call_{digest(self._handoff_id, len(self.request.messages))[:8]}"
        calls = [call.model_copy(update={"id": f"{id_prefix}_{i}"}) for i, call in enumerate(completion.tool_calls)]
        usages = [part.usage for part in self._completions]
        state: Json = {"handoff": self._handoff_id, "steps": [list(step) for step in self.steps]}
        state["today"] = self.get_today().isoformat()
        if self.is_looking_up:
            state["is_looking_up"] = True
        if call := self.asked_call:
            state |= {"asked_tool": call.name, "asked_names": list(self.asked_names), "arguments": call.arguments}
        return Completion(
            text=completion.text,
            tool_calls=tuple(calls),
            cut_off=completion.cut_off,
            usage=Usage(*(sum(getattr(usage, name) for usage in usages) for name in Usage.__match_args__)),
            metered=all(part.metered for part in self._completions),
            # No origin, so that no provider adapter reads this state as its own.
            state=state,
        )


def _build_messages(steps: Sequence[Step]) -> list[Message]:
    """Merge consecutive steps of one role, which many chat templates refuse."""
    merged: list[Step] = []
    for role, text in steps:
        if not text and role == "system":
            continue
        if merged and merged[-1][0] == role:
            text = ("\n\n" if role == "system" else "\n").join([merged.pop()[1], text])
        merged.append((role, text))
    messages = []
    for role, raw_text in merged:
        text = escape_special_tokens(raw_text)
        messages.append(Message(role, text, Completion(text=text) if role == "assistant" else None))
    return messages


def parse_json(text: str) -> object:
    """Return None if `text` is not JSON."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None
