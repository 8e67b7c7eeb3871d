"""A request as one server will see it: legal names and ids, the state that may go back, and a bound on its tokens."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from zlib import crc32

from pydantic_core import to_json

from multiagent.models.profiles import Profile
from multiagent.records.base import Json
from multiagent.records.calls import Request, ToolCall
from multiagent.records.scene import ToolSpec

# Tokens that a chat template may put around a message and a call, and that requiring a call may add.
_MESSAGE_TOKENS = 12
_CALL_TOKENS = 24
_FORCING_TOKENS = 160
_ILLEGAL_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Toolbox:
    """Tools encoded for one protocol, under names that every provider accepts."""

    def __init__(self, specs: Sequence[ToolSpec], encode: Callable[[str, ToolSpec], Json]) -> None:
        self.specs = tuple(specs)
        self.real_names = {spec.name: spec.name for spec in specs if _legal(spec.name) == spec.name}
        for spec in specs:
            if spec.name not in self.real_names:
                name = _legal(spec.name)
                if name in self.real_names or not name.strip("_"):
                    name = f"{name[:55]}_{crc32(spec.name.encode()):08x}"
                self.real_names[name] = spec.name
        self._wire_names = {real: wire for wire, real in self.real_names.items()}
        self.encoded = to_json([encode(self._wire_names[spec.name], spec) for spec in specs]) if specs else b""
        self.digest = crc32(self.encoded)

    def wire_name(self, name: str) -> str:
        return self._wire_names.get(name) or _legal(name)


def _legal(name: str) -> str:
    return _ILLEGAL_IN_NAME.sub("_", name)[:64] or "_"


@dataclass(slots=True)
class Turn:
    """One message, ready to be put into a protocol's words."""

    role: str
    text: str
    calls: Sequence[tuple[str, str, ToolCall]] = ()  # assistant: (id, name, call)
    reasoning: Any = None  # assistant: its state, if this server made it
    intact: bool = False  # assistant: the tools and all earlier messages are as they were when it was made
    call_id: str = ""  # tool
    failed: bool = False


class History:
    """`tokens` is a bound: no tokenizer makes more than one token of a byte.

    Each completion's state holds the digest of the prompt that it answered. While that prefix is unchanged, the
    server's own count of it replaces the bytes. Likewise, `prefix_tokens` has the smallest count of any prompt that
    started with the same tools and system message.
    """

    def __init__(
        self, request: Request, toolbox: Toolbox, profile: Profile, origin: str, prefix_tokens: Mapping[int, int]
    ) -> None:
        self.request = request
        self._given = tuple(request.messages)
        self.toolbox = toolbox
        self.turns: list[Turn] = []
        self._legal_id = profile.call_id
        self.prefix_digest: int | None = None
        self._used_ids: set[str] = set()
        schema = to_json(request.output) if request.output else b""
        digest = crc32(schema, toolbox.digest)
        tokens = profile.hidden_tokens
        tokens += sum(len(part) + profile.hidden_tool_tokens for part in (toolbox.encoded, schema) if part)
        unanswered: list[tuple[str, str, ToolCall]] = []
        for message in request.messages:
            completion = message.completion
            turn = Turn(message.role, message.text, failed=message.failed)
            if completion:
                turn.text = message.text or completion.text
                own = completion.origin == origin
                state = completion.state if own and isinstance(completion.state, dict) else {}
                turn.reasoning, turn.intact = state.get("reasoning"), state.get("prompt") == digest
                if turn.intact and completion.metered:
                    tokens = completion.usage.input_tokens + _MESSAGE_TOKENS + _FORCING_TOKENS * request.require_tool
                if turn.reasoning:  # it counts as input again, however little of it shows
                    tokens += completion.usage.output_tokens or len(to_json(turn.reasoning))
                calls = completion.tool_calls
                turn.calls = [(self._id(call.id, own), toolbox.wire_name(call.name), call) for call in calls]
                unanswered = list(turn.calls)
            elif message.call:
                turn.call_id = _answer(unanswered, message.call.id)
            data = f"{turn.role}{turn.call_id}{turn.text}".encode(errors="backslashreplace")
            for call_id, name, call in turn.calls:
                # Templates print arguments with spaces, and the name again with the result.
                data += to_json([call_id, name, name, call.arguments], indent=0)
            tokens += len(data) + _MESSAGE_TOKENS + _CALL_TOKENS * len(turn.calls)
            digest = crc32(data, digest)
            if message.role == "system" and not self.turns:
                self.prefix_digest = digest
                if digest in prefix_tokens:
                    tokens = min(tokens, prefix_tokens[digest] + _FORCING_TOKENS * request.require_tool)
            if turn.text or turn.calls or turn.role != "assistant":  # servers refuse an empty assistant message
                self.turns.append(turn)
        self.tokens = tokens
        self.digest = digest

    def fits(self, request: Request) -> bool:
        """Whether that is this request, but for its cap and settings."""
        own = self.request
        same = self._given == tuple(request.messages) and self.toolbox.specs == tuple(request.tools)
        return same and own.output is request.output and own.require_tool == request.require_tool

    def _id(self, given: str, own: bool) -> str:
        if not (given and own) and (given in self._used_ids or not re.fullmatch(self._legal_id, given)):
            given = made_id(crc32(given.encode()) + len(self._used_ids))
        self._used_ids.add(given)
        return given


def _answer(unanswered: list[tuple[str, str, ToolCall]], given: str) -> str:
    for index, (call_id, _, call) in enumerate(unanswered):
        if call.id == given:
            del unanswered[index]
            return call_id
    return given


def made_id(number: int) -> str:
    """Nine letters and digits, which every provider accepts."""
    return f"c{number % 2**32:08x}"
