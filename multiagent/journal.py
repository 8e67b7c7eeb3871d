"""One turn's state, as a fold of its events. Resuming runs the same code against it and reuses what is finished."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

from multiagent.records.base import Json
from multiagent.records.events import (
    Asked,
    Briefed,
    Cached,
    Decided,
    Done,
    Event,
    HandedOff,
    OperatorSaid,
    Released,
    Reported,
    Resumed,
    Said,
    Step,
    Thinking,
    Thought,
    ToolEnd,
    ToolStart,
    Waits,
)
from multiagent.records.handoffs import Fact, Handoff
from multiagent.records.results import NOTHING, Approval, Call, Doubt, Spend
from multiagent.state.conversation import path_order

S = TypeVar("S", bound=Step)


def _scopes(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


class Journal:
    def __init__(self, turn: int) -> None:
        self.turn = turn
        self.messages: list[Said] = []
        self.handoffs: list[Handoff] = []
        self.calls: list[ToolEnd] = []
        self.staff_messages: list[tuple[int, str]] = []  # the seq and text of what operators wrote or edited
        self._drafts: dict[int, str] = {}
        self.hits: list[Cached] = []
        self.answers: dict[str, str | None] = {}  # by the question's path
        self.approvals: dict[str, Approval] = {}  # by the write's key, until used up
        self.decisions: dict[str, Decided] = {}
        self.intents: dict[str, ToolStart] = {}  # writes that started and have no result
        self.doubts: dict[str, Doubt] = {}  # those of them that went to an operator
        self.written: dict[str, ToolEnd] = {}  # writes that succeeded, by key, in order
        self.write_arguments: dict[str, Json] = {}  # of every write that was asked for or started, by key
        self.has_caller_deps = False  # whether it has run with deps that the team cannot rebuild
        self.refused: dict[str, Call] = {}  # writes that were turned down since the last message
        self.cancelled: dict[str, ToolEnd] = {}  # the latest end of each write whose approval was cancelled or expired
        self.pending: tuple[Approval, ...] = ()
        self.told = 0  # the customer has had a reply for the events up to this seq
        self.seconds = 0.0  # worked since the last message
        self.overrun = ""  # set once a server has passed its cap, after which no reservation can be trusted
        self._steps: dict[tuple[type[Step], str], Step] = {}
        self.settled = NOTHING
        self._calls_under: dict[str, list[ToolEnd]] = {}
        self._cached_under: dict[str, list[tuple[int, Fact]]] = {}
        self._spends_under: defaultdict[str, list[Spend]] = defaultdict(list)
        self._reserved: dict[str, Spend] = {}
        self._at: float | None = None  # of the last event, while the turn is at work

    def find(self, kind: type[S], path: str) -> S | None:
        step = self._steps.get((kind, path))
        return step if isinstance(step, kind) else None

    @property
    def usage(self) -> Spend:
        """Since the last message. A call that never ended is charged its whole reservation."""
        return sum(self._reserved.values(), self.settled)

    @property
    def has_unreported_outcome(self) -> bool:
        """Whether a write has ended, or a decision was made, since the last reply."""
        events = [*self.decisions.values(), *(end for end in self.calls if end.call.key)]
        return any(event.seq > self.told for event in events)

    def usage_under(self, path: str) -> Spend:
        held = [spend for where, spend in self._reserved.items() if where.startswith(f"{path}/")]
        return sum((*self._spends_under[path], *held), NOTHING)

    def _charge(self, path: str, spend: Spend) -> None:
        for scope in _scopes(path):
            self._spends_under[scope].append(spend)
        self.settled += spend

    def calls_under(self, path: str) -> list[ToolEnd]:
        return self._calls_under.get(path, [])

    def get_results_under(self, path: str) -> list[tuple[int, Fact]]:
        """The tool results of a handoff and those inside it, fresh or from the cache, each after its event's seq."""
        ends = sorted(self.calls_under(path), key=lambda end: path_order(end.path))
        return [*((end.seq, end.call.fact) for end in ends if end.call.informs), *self._cached_under.get(path, ())]

    def get_message_before(self, seq: int) -> Said:
        return next(said for said in reversed(self.messages) if said.seq < seq)

    def get_questions_after(self, seq: int) -> list[Asked]:
        questions = (self.find(Asked, path) for path in self.answers)
        return [question for question in questions if question and question.seq > seq]

    def get_new_date(self, message: Said) -> str:
        """Return the date of `message` if the turn began on another day, or else an empty string."""
        return message.date if message.date != self.messages[0].date else ""

    def heard(self, handoff: str) -> list[str]:
        """What the customer said while this handoff, now finished, was paused."""
        start, end = self.find(HandedOff, handoff), self.find(Reported, handoff)
        return [said.text for said in self.messages if start and end and start.seq < said.seq < end.seq]

    def absorb(self, event: Event) -> None:
        if isinstance(event, Said | Resumed):  # the time before these was a pause
            self._at = event.at
            self.has_caller_deps |= event.has_caller_deps
        elif self._at is not None and not isinstance(event, Released):
            self.seconds += max(event.at - self._at, 0)
            self._at = None if isinstance(event, Done) else event.at
        self._steps[type(event), event.path] = event
        match event:
            case Thinking():
                if event.path in self._reserved:  # an attempt that a crash cut short
                    self._charge(event.path, self._reserved[event.path])
                self._reserved[event.path] = event.reserved
            case Thought():
                if event.spent.rounds:
                    del self._reserved[event.path]
                    self._charge(event.path, event.spent)
                if event.fault == "overrun":
                    self.overrun = event.error
                if not event.final:
                    del self._steps[Thought, event.path]
            case Said():
                self._heard(event)
            case Briefed():
                self.pending = event.pending
            case HandedOff():
                self.handoffs.append(event.handoff)
            case Asked():
                self.answers[event.path] = None
            case Waits(item=Approval() as approval):
                self.approvals[approval.key] = approval
                self.write_arguments[approval.key] = approval.arguments
            case Waits(item=Doubt() as doubt):
                self.doubts[doubt.key] = doubt
            case Decided():
                self.decisions[event.id] = event
            case ToolStart() if event.key:
                self.intents[event.key] = event
                self.write_arguments[event.key] = event.arguments
                self.approvals.pop(event.key, None)
            case ToolEnd():
                self._called(event)
            case Done():
                self.told = event.seq
                self._drafts[event.seq] = event.result.reply
            case OperatorSaid():
                self.staff_messages.append((event.seq, event.text))
            case Released() if event.result.reply not in ("", self._drafts.get(event.reply)):
                self.staff_messages.append((event.seq, event.result.reply))
            case Cached():
                self.hits.append(event)
                for scope in (event.path, *_scopes(event.path)):
                    self._cached_under.setdefault(scope, []).extend((event.seq, fact) for fact in event.facts)

    def _heard(self, said: Said) -> None:
        self.messages.append(said)
        self.refused, self._spends_under = {}, defaultdict(list)
        self.answers |= {path: said.text for path, answer in self.answers.items() if answer is None}
        self.settled, self._reserved, self.seconds, self.overrun = NOTHING, {}, 0.0, ""

    def _called(self, event: ToolEnd) -> None:
        self.calls.append(event)
        for scope in _scopes(event.path):
            self._calls_under.setdefault(scope, []).append(event)
        call = event.call
        if call.key and call.outcome != "repeated":
            self.intents.pop(call.key, None)
            self.doubts.pop(call.key, None)
            self.approvals.pop(call.key, None)
            if call.outcome == "ok":
                self.written[call.key] = event
            elif call.outcome == "rejected" and event.cue != "retry":
                self.refused[call.key] = call
            elif call.outcome == "rejected":
                self.cancelled[call.key] = event
