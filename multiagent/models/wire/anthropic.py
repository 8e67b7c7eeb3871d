"""Anthropic Messages."""

import re
from itertools import takewhile
from typing import Any, ClassVar

from multiagent.models.history import History, Turn
from multiagent.models.profiles import Profile
from multiagent.models.wire.base import RawCall, Reply, Reported, Wire, present
from multiagent.models.wire.schemas import strict
from multiagent.records.base import Json
from multiagent.records.calls import Request, Usage
from multiagent.records.errors import Fault
from multiagent.records.scene import ToolSpec

_CACHE = {"type": "ephemeral"}
_REFUSALS: dict[str, tuple[Fault, str]] = {
    "refusal": ("filtered", "the model refused to answer"),
    "model_context_window_exceeded": ("context", "the answer ran past the context window"),
    "schema_enforcement_failed": ("transient", "the server could not hold the answer to its schema"),
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_THOUGHTS = ("thinking", "redacted_thinking")
# Up to 4.5, thinking takes a token budget instead of an effort.
_BUDGETED = re.compile(r"claude-(3|[a-z]+-4(-[015])?(-\d{8}|-latest)?$)")
_BUDGET_SHARES = {"minimal": 0.0, "low": 0.25, "medium": 0.5}
_LEAST_BUDGET = 1024
# Later models sign the whole prompt along with their thinking, and refuse it after any edit.
_LOOSELY_SIGNED = re.compile(r"claude-(3|[a-z]+-4)")


class AnthropicReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def read_body(self, body: Json) -> None:
        if body.get("error"):
            raise Reported(body)
        self._blocks = dict(enumerate(body["content"]))
        self.count(body.get("usage"))
        self._stop(body.get("stop_reason"))
        self._end()

    def read_event(self, event: Json) -> str | None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if field := _DELTA_FIELDS.get(delta.get("type")):
                piece: str = delta.get(field) or ""
                self._pieces.setdefault((event["index"], field), []).append(piece)
                return piece if field == "text" else None
        elif kind == "content_block_start":
            block = self._blocks[event["index"]] = event["content_block"]
            self.thought_apart = self.thought_apart or block.get("type") in _THOUGHTS
            return block.get("text") or None
        elif kind == "message_start":
            self.count(event["message"].get("usage"))
        elif kind == "message_delta":
            self.count(event.get("usage"))
            self._stop((event.get("delta") or {}).get("stop_reason"))
        elif kind == "message_stop":
            self._end()
        elif kind == "error" or event.get("error"):
            raise Reported(event)
        return None

    def _stop(self, reason: Any) -> None:
        self.cut_off = self.cut_off or reason in ("max_tokens", "pause_turn")
        self.refusal = _REFUSALS.get(reason, self.refusal)

    def _end(self) -> None:
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            block[field] = (block.get(field) or "") + "".join(pieces)
        for block in self._blocks.values():
            if block.get("type") == "text":
                self.text.append(block.get("text") or "")
            elif block.get("type") == "tool_use":
                arguments = block.get("partial_json") or block.get("input")
                self.calls.append(RawCall(block.get("id") or "", block.get("name") or "", arguments))
        self.complete = self.ended = True

    def usage(self) -> Usage:
        read, written = self.tokens("cache_read_input_tokens"), self.tokens("cache_creation_input_tokens")
        return Usage(
            input_tokens=self.tokens("input_tokens") + read + written,
            output_tokens=self.tokens("output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=self.tokens("output_tokens_details", "thinking_tokens"),
        )

    def reasoning(self, profile: Profile) -> list[Json] | None:
        """The blocks in their order. A call is only marked, since the completion holds it."""
        kept = [
            {"type": "tool_use"} if block["type"] == "tool_use" else block
            for block in self._blocks.values()
            if block.get("type") in ("tool_use", *_THOUGHTS) or (block.get("text") or "").strip()
        ]
        return kept if any(block["type"] in _THOUGHTS for block in kept) else None


class Anthropic(Wire):
    reply = AnthropicReply
    headers: ClassVar[dict[str, str]] = {"anthropic-version": "2023-06-01"}  # the later version refuses temperature

    def tool(self, name: str, spec: ToolSpec) -> Json:
        return {"name": name, "description": spec.description, "input_schema": spec.parameters}

    def body(self, history: History) -> Json:
        request = history.request
        leading = list(takewhile(lambda turn: turn.role == "system", history.turns))
        system = [block for turn in leading for block in _text(turn)]
        if system:
            system[-1]["cache_control"] = _CACHE  # tools and instructions, which conversations share
        messages: list[Json] = []
        for turn in history.turns[len(leading) :]:
            role = "assistant" if turn.role == "assistant" else "user"
            if not (blocks := self._blocks(turn)):
                continue
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += blocks
        for message in messages:
            message["content"].sort(key=lambda block: block["type"] != "tool_result")
        thinking, effort = self._thinking(request)
        schema = self.output(request)
        schema = schema and strict(schema, optional_fields=True)
        config = present(effort=effort, format={"type": "json_schema", "schema": schema} if schema else None)
        return present(
            model=self.model,
            max_tokens=request.max_tokens,
            system=system or None,
            messages=messages,
            cache_control=_CACHE if request.tools else None,  # a tool loop sends its history again
            stream=request.stream or None,
            temperature=request.settings.temperature,
            thinking=thinking,
            tool_choice={"type": "any"} if self.forces(request) else None,
            output_config=config or None,
        )

    def _thinking(self, request: Request) -> tuple[Json | None, str | None]:
        effort = request.settings.reasoning_effort
        if effort is None:
            return None, None
        if effort == "none":
            return {"type": "disabled"}, None
        if not _BUDGETED.match(self.model):
            return {"type": "adaptive"}, effort
        share = int((request.max_tokens or 0) * _BUDGET_SHARES.get(effort, 0.75))
        return {"type": "enabled", "budget_tokens": max(_LEAST_BUDGET, share)}, None

    def _blocks(self, turn: Turn) -> list[Json]:
        if turn.role == "tool":
            return [{"type": "tool_result", "tool_use_id": turn.call_id, "content": turn.text, "is_error": turn.failed}]
        calls: list[Json] = [
            {"type": "tool_use", "id": call_id, "name": name, "input": call.arguments}
            for call_id, name, call in turn.calls
        ]
        kept = turn.reasoning if turn.intact or _LOOSELY_SIGNED.match(self.model) else None
        if kept and sum(block["type"] == "tool_use" for block in kept) == len(calls):
            rest = iter(calls)
            return [next(rest) if block["type"] == "tool_use" else block for block in kept]
        return _text(turn) + calls


def _text(turn: Turn) -> list[Json]:
    return [{"type": "text", "text": turn.text}] if turn.text.strip() else []
