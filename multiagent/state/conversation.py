"""The bounded state of a conversation, so that a turn never has to read its whole journal."""

import re
from dataclasses import dataclass, field
from itertools import chain

from multiagent.records.base import clip, digest, leaves
from multiagent.records.events import (
    Cached,
    Cancelled,
    Decided,
    Done,
    Event,
    HistoryEvent,
    OperatorSaid,
    Released,
    Resumed,
    Said,
    Summarised,
    ToolEnd,
    Waits,
)
from multiagent.records.handoffs import OPENING, REPLIED, SAID, SUMMARY, Fact
from multiagent.records.results import Approval, Call, Item, Status
from multiagent.records.shorten import RESULT_LIMIT, condense, fit, measure_length
from multiagent.records.text import language_of

STATE_FORMAT = 2
# Compaction normally keeps the state far below these. It does not run while an operator has the conversation.
MAX_EXCHANGES, MAX_TRANSCRIPT_CHARACTERS = 2000, 1_000_000
MAX_REPLY_CHARACTERS = 200_000
MAX_RESULTS, MAX_SHORTENED_RESULTS = 128, 8
MAX_RECENT_WRITES = 20
OPENING_LIMIT, WRITE_RESULT_LIMIT, WRITE_TEXT_LIMIT = 1200, 800, 400  # characters
FIRST_FACTS, LATEST_FACTS = 32, 8  # of those that the caller gave with earlier messages
NEVER = 1e18


def path_order(path: str) -> str:
    """Sorts steps by their place in the plan, so that no prompt depends on which parallel worker finished first."""
    return re.sub(r"\d+", lambda number: number[0].zfill(6), path)


def hash_result(fact: Fact) -> str:
    """The key of a tool result. A later result of the same call replaces it."""
    return digest(fact.name)[:12]


def _may_undo(later: Call, earlier: Call) -> bool:
    """True unless the calls are of different tools, and have arguments with no value in common."""
    values = [{value for _, value in leaves(call.arguments)} for call in (later, earlier)]
    return later.tool == earlier.tool or not all(values) or not values[0].isdisjoint(values[1])


@dataclass(slots=True)
class ResultIndex:
    """Where the journal has the latest result of one tool call."""

    seq: int
    order: str
    worker: str
    tool: str
    size: int  # characters that a model sees of it
    is_shortened: bool = False  # by a compaction


@dataclass(slots=True)
class HistoryIndex:
    """Where the journal has one agent's history since the last compaction, and what that history contains."""

    segments: dict[str, tuple[int, int]] = field(default_factory=dict)  # by handoff id: replies before it, and seq
    exchange_count: int = 0
    result_keys: set[str] = field(default_factory=set)
    fill: float = 0

    def get_seqs(self, excluded_id: str) -> list[int]:
        """The seqs of its history events, in prompt order."""
        ids = sorted(self.segments.keys() - {excluded_id}, key=lambda id: (self.segments[id][0], path_order(id)))
        return [self.segments[id][1] for id in ids]


@dataclass(slots=True)
class ConversationState:
    """A fold of the events up to `seq`."""

    format: int = 1  # format 1 did not store this field
    seq: int = 0
    last_event_at: float = 0
    turns: int = 0
    language: str = "en"
    running: int | None = None  # the turn that started and has not ended
    cancelled: bool = False  # ... because its caller gave up on it
    replies: int = 0
    last_done: int = 0
    replied_in: int = 0  # the turn that made the last reply; 0 if an operator did
    replied_at: float = 0  # NEVER while that reply is a draft
    awaiting: int | None = None  # the turn that the customer's next message carries on
    open: dict[int, int] = field(default_factory=dict)  # turns that can go on, and the seq before each began
    waiting: dict[str, Item] = field(default_factory=dict)
    exchanges: list[tuple[str, str]] = field(default_factory=list)  # whole messages, each with the replies to it
    retired_count: int = 0  # how many earlier exchanges have left that list
    summary: str = ""
    opening: str = ""  # the first message, once it has left `exchanges`
    pinned_facts: list[Fact] = field(default_factory=list)
    compaction_seq: int = 0
    is_compacted: bool = False  # some messages or results are only in the journal
    results: dict[str, ResultIndex] = field(default_factory=dict)
    histories: dict[str, HistoryIndex] = field(default_factory=dict)
    caller: dict[str, Fact] = field(default_factory=dict)
    written: list[Call] = field(default_factory=list)  # since the last message
    unseen: list[Call] = field(default_factory=list)  # writes that the last message was sent without knowing of
    recent_writes: list[tuple[str, str]] = field(default_factory=list)  # each one's text, and its call
    answered_by: tuple[str, ...] = ()  # as in the last `done` event

    @property
    def exchange_count(self) -> int:
        return self.retired_count + len(self.exchanges)

    @property
    def with_person(self) -> bool:
        return any(item.kind != "approval" for item in self.waiting.values())

    @property
    def approvals(self) -> list[Approval]:
        approvals = (item for item in self.waiting.values() if isinstance(item, Approval))
        return sorted(approvals, key=lambda item: (item.turn, item.text))

    def absorb(self, event: Event) -> None:
        self.seq, self.last_event_at = event.seq, event.at
        match event:
            case Said():
                self._record_message(event)
            case Resumed():
                self.running, self.cancelled = event.turn, False
            case Cancelled():
                self.cancelled = True
            case Summarised(result_count=int(result_count)):
                self._apply_compaction(event, result_count)
            case HistoryEvent():
                self._index_history(event)
            case ToolEnd(call=call) if call.informs:
                self._record_call(event)
            case Cached():
                for index, fact in enumerate(event.facts):
                    self._index_result(
                        event.seq, f"{event.path}/{index}", event.worker, fact.name.partition("(")[0], fact
                    )
            case Waits():
                self.waiting[event.item.id] = event.item
            case Decided():
                self.waiting.pop(event.id, None)
            case OperatorSaid():
                self._record_reply(event.text)
                self.replied_in, self.answered_by = 0, ()
            case Released() if event.result.reply:
                self._record_release(event)
            case Done():
                self._record_turn_end(event)

    def _record_message(self, event: Said) -> None:
        self.turns = max(self.turns, event.turn)
        self.running, self.cancelled, self.awaiting = event.turn, False, None
        self.open.setdefault(event.turn, event.seq - 1)
        self.language = language_of(event.text) or self.language
        still_valid = [call for call in self.unseen if not any(_may_undo(later, call) for later in self.written)]
        self.unseen = [] if event.saw_reply else [*still_valid, *self.written]
        self.written = []
        if event.facts:
            for name in list(self.caller)[FIRST_FACTS:-LATEST_FACTS]:
                del self.caller[name]
            self.caller |= {fact.name: fact for fact in event.facts}
        self.exchanges.append((event.text, ""))
        size = sum(map(len, chain.from_iterable(self.exchanges)))
        while len(self.exchanges) > MAX_EXCHANGES or size > MAX_TRANSCRIPT_CHARACTERS:
            size -= sum(map(len, self.exchanges[0]))
            self._retire_exchanges(1)

    def _record_call(self, end: ToolEnd) -> None:
        call, fact = end.call, end.call.fact
        self._index_result(end.seq, end.path, call.worker, call.tool, fact)
        if call.writes:
            self.written.append(call.model_copy(update={"result": fit(call.result, WRITE_RESULT_LIMIT)}))
            self.recent_writes.append((clip(call.text, WRITE_TEXT_LIMIT), clip(fact.name, WRITE_TEXT_LIMIT)))
            del self.recent_writes[:-MAX_RECENT_WRITES]

    def _index_result(self, seq: int, path: str, worker: str, tool: str, fact: Fact) -> None:
        key, size = hash_result(fact), len(fact.name) + min(measure_length(fact.value, RESULT_LIMIT), RESULT_LIMIT)
        self.results[key] = ResultIndex(seq, path_order(f"{self.replies}/{path}"), worker, tool, size)
        for history in self.histories.values():
            history.result_keys.discard(key)
        if len(self.results) > MAX_RESULTS:
            del self.results[min(self.results, key=lambda key: self.results[key].order)]
            self.is_compacted = True

    def get_results(self) -> list[tuple[str, ResultIndex]]:
        """The indexed results with their keys, oldest first."""
        return sorted(self.results.items(), key=lambda item: item[1].order)

    def get_transcript_facts(self, seen_count: int, end_index: int) -> list[Fact]:
        """The conversation after its first `seen_count` messages, and before the message at `end_index`."""
        facts = []
        if seen_count <= self.retired_count:
            facts += [Fact(name=OPENING, value=self.opening, source="customer")] if self.opening else []
            facts += [Fact(name=SUMMARY, value=self.summary, source="report")] if self.summary else []
            facts += self.pinned_facts
        for index in range(max(seen_count - 1, self.retired_count), end_index):
            message, reply = self.exchanges[index - self.retired_count]
            facts += [Fact(name=SAID, value=message, source="customer")] if index >= seen_count else []
            facts += [Fact(name=REPLIED, value=reply, source="report")] if reply else []
        return facts

    def _index_history(self, event: HistoryEvent) -> None:
        history = self.histories.setdefault(event.agent, HistoryIndex())
        history.segments[event.path] = self.replies, event.seq
        history.exchange_count = max(history.exchange_count, event.exchange_count)
        history.result_keys.update(self.results.keys() & event.result_keys)
        history.fill = max(history.fill, event.fill)

    def _apply_compaction(self, event: Summarised, result_count: int) -> None:
        self.summary, self.pinned_facts, self.histories, self.is_compacted = event.text, list(event.pinned), {}, True
        self.compaction_seq = event.seq
        self._retire_exchanges(event.exchanges)
        self.results = dict(self.get_results()[-result_count - MAX_SHORTENED_RESULTS :])
        for result in list(self.results.values())[: max(len(self.results) - result_count, 0)]:
            result.is_shortened = True

    def _record_turn_end(self, event: Done) -> None:
        result = event.result
        if not event.held:
            self._record_reply(result.reply)
        self.running, self.cancelled, self.replies = None, False, self.replies + 1
        self.answered_by = event.answered_by
        self.last_done, self.replied_in, self.replied_at = event.seq, event.turn, NEVER if event.held else event.at
        if event.awaits_customer:
            self.awaiting = event.turn
        elif self.awaiting == event.turn or result.status is Status.ESCALATED:
            self.awaiting = None
        alive = {self.awaiting, *(item.turn for item in self.waiting.values())}
        self.open = {turn: start for turn, start in self.open.items() if turn in alive}

    def _record_release(self, event: Released) -> None:
        """A yes counts only if this is the latest reply, and no edit took its questions out."""
        text = event.result.reply
        self._record_reply(text)
        if event.reply != self.last_done:
            self.replied_in = 0
        elif all(approval.text in text for approval in self.approvals if approval.approver == "customer"):
            self.replied_in, self.replied_at = event.turn, event.at

    def _record_reply(self, text: str) -> None:
        message, earlier = self.exchanges[-1]
        reply = f"{earlier}\n{text}".strip()
        self.is_compacted |= len(reply) > MAX_REPLY_CHARACTERS
        self.exchanges[-1] = message, condense(reply, MAX_REPLY_CHARACTERS)

    def _retire_exchanges(self, count: int) -> None:
        if count:
            self.opening = self.opening or condense(self.exchanges[0][0], OPENING_LIMIT)
            self.retired_count, self.is_compacted = self.retired_count + count, True
            del self.exchanges[:count]
