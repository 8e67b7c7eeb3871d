"""The idempotency key of a write, and whether a call repeats an earlier write."""

import math
from decimal import Decimal
from itertools import pairwise
from string import punctuation
from typing import Any, Literal
from unicodedata import normalize

from pydantic import BaseModel

from multiagent.records.base import Json, as_text, digest
from multiagent.records.events import Said, ToolEnd
from multiagent.records.results import Approval, Call
from multiagent.runtime.context import Turn
from multiagent.runtime.invocation import Invocation
from multiagent.tools import Tool
from multiagent.tools.results import as_json
from multiagent.tools.schema import Invalid

type RepeatKind = Literal["new", "duplicate", "ambiguous"]


class WriteIdentity:
    """One call of a write tool, compared with the conversation's other writes.

    Calls whose arguments differ only in the spelling of an identifier have the same `base_key`. Each distinct write
    among them takes the next key of the chain `base_key`, `digest(base_key)`, and so on.
    """

    def __init__(self, invocation: Invocation, tool: Tool, values: Json) -> None:
        self._invocation, self._turn, self._tool, self._values = invocation, invocation.turn, tool, values
        self._normalized = _normalize_value(tool, values)
        bus = self._turn.bus
        # The time of the turn's first message keeps keys apart when a conversation's name is used again.
        self.base_key = digest(bus.store.team, bus.lease.name, bus.journal.messages[0].at, tool.name, self._normalized)

    def get_key_chain(self) -> list[str]:
        """The keys that this turn has used, and then the first unused one."""
        keys = [self.base_key]
        while keys[-1] in self._turn.journal.write_arguments:
            keys.append(digest(keys[-1]))
        return keys

    def get_key(self) -> str:
        """The key of the latest write with exactly these arguments, or else an unused key."""
        *used_keys, unused_key = self.get_key_chain()
        stored = self._turn.journal.write_arguments
        return next((key for key in reversed(used_keys) if self._has_same_values(stored[key])), unused_key)

    def is_same_call(self, other: Approval | Call) -> bool:
        return self._is_similar_call(other) and self._has_same_values(other.arguments)

    async def classify_repeat(self) -> tuple[RepeatKind, Call | None]:
        """Whether this call repeats a write that succeeded, and that write."""
        journal, state = self._turn.journal, self._turn.bus.recap
        if first := journal.written.get(self._invocation.key):
            return self._classify_repeat_in_turn(first), first.call
        if self._invocation.key in journal.write_arguments:  # it was classified as new at its first attempt
            return "new", None
        if unseen := next(filter(self.is_same_call, reversed(state.unseen)), None):
            is_resend = len(state.exchanges) > 1 and state.exchanges[-1][0] == state.exchanges[-2][0]
            is_duplicate = self._invocation.flow_id or (is_resend and not state.written)
            return "duplicate" if is_duplicate else "ambiguous", unseen
        similar_calls = [journal.written[key].call for key in self.get_key_chain() if key in journal.written]
        for similar in () if self._invocation.flow_id else [*similar_calls, *state.unseen]:
            if self._is_similar_call(similar) and await self._is_respelling(similar):
                return "ambiguous", similar
        return "new", None

    def was_repeated_after_notice(self) -> bool:
        """Whether this call's model has read that it is a possible repeat, with no write since."""
        journal, invocation = self._turn.journal, self._invocation
        last_write_seq = next(reversed(journal.written.values())).seq if journal.written else 0
        return any(
            (end.call.key, end.call.outcome, end.cue) == (invocation.key, "repeated", "retry")
            and end.seq > last_write_seq
            and self._has_same_values(end.call.arguments)
            and _get_step_path(end.path) != _get_step_path(invocation.path)
            for end in journal.calls_under(invocation.scope)
        )

    def _classify_repeat_in_turn(self, first: ToolEnd) -> RepeatKind:
        journal, invocation = self._turn.journal, self._invocation
        later_writes = [end.call for end in journal.written.values() if end.seq > first.seq]
        requests = [
            message
            for previous, message in pairwise(journal.messages)
            if message.seq > first.seq and _may_be_request(self._turn, previous, message)
        ]
        if invocation.flow_id:  # equal items of one step's `each` are duplicates
            later_writes = [call for call in later_writes if call.worker != invocation.worker]
        if not later_writes and not requests:
            # Two equal calls in one model response may be meant as two units.
            is_same_step = not invocation.flow_id and _get_step_path(first.path) == _get_step_path(invocation.path)
            return "ambiguous" if is_same_step or self.was_repeated_after_notice() else "duplicate"
        # A replan or a parallel worker has another scope, and may not know what has been done.
        if first.path.startswith(f"{invocation.scope}/") and (
            any(message.saw_reply for message in requests)
            or any(self._may_share_target(call) for call in later_writes)
            or (invocation.flow_id and first.call.worker != invocation.worker)
        ):
            return "new"
        return "duplicate" if invocation.flow_id else "ambiguous"

    def _may_share_target(self, other: Call) -> bool:
        own, others = (self._get_identifiers(call.arguments) for call in (self._invocation.call, other))
        return not own or not others or not set(own).isdisjoint(others)

    def _get_identifiers(self, arguments: Json) -> list[str]:
        return sorted(str(value) for _, value in self._tool.identifiers(arguments))

    def _has_same_values(self, arguments: Json) -> bool:
        return arguments == self._invocation.call.arguments or self._parse_arguments(arguments) == self._values

    def _is_similar_call(self, other: Approval | Call) -> bool:
        values = self._parse_arguments(other.arguments) if other.tool == self._tool.name else None
        return values is not None and _normalize_value(self._tool, values) == self._normalized

    def _parse_arguments(self, arguments: Json) -> Json | None:
        try:
            return self._tool.parse(arguments)
        except Invalid:  # stored for an earlier version of the tool
            return None

    async def _is_respelling(self, other: Call) -> bool:
        """Two spellings, such as "#A1" and "a1", name two things only if the conversation has given both."""
        await self._turn.load_earlier_evidence()
        facts = (fact for fact in self._turn.evidence.facts() if not fact.name.startswith(f"{self._tool.name}("))
        text = "\n".join(as_text(fact.value) for fact in facts)
        own, others = (set(self._get_identifiers(call.arguments)) for call in (self._invocation.call, other))
        for spelling in sorted(own ^ others, key=len, reverse=True):
            if spelling not in text:
                return True
            text = text.replace(spelling, "")
        return False


def _get_step_path(call_path: str) -> str:
    return call_path.rpartition(".")[0]


def _may_be_request(turn: Turn, previous: Said, message: Said) -> bool:
    """False for a resend, and for a listed yes or no that answers only confirmations."""
    if not message.saw_reply and message.text == previous.text:
        return False
    answers_question = any(question.seq < message.seq for question in turn.journal.get_questions_after(previous.seq))
    return answers_question or not turn.crew.phrases.classify_short_answer(message.text, "")


def _normalize_value(tool: Tool, value: Any, name: str = "") -> Any:
    """JSON in which 20, 20.0 and Decimal("20.00") are equal, and so are "#A1" and "a1". Stored keys depend on it."""
    if isinstance(value, str) and tool.identifiers({name: value}):
        return normalize("NFKC", value).casefold().strip(punctuation + " ")
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict):
        return {str(key): _normalize_value(tool, inner, str(key)) for key, inner in value.items()}
    if isinstance(value, set | frozenset):  # its order differs between processes
        return sorted((_normalize_value(tool, inner, name) for inner in value), key=as_text)
    if isinstance(value, list | tuple):
        return [_normalize_value(tool, inner, name) for inner in value]
    if isinstance(value, float | Decimal):
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    return as_json(value)
