"""One turn's events, arranged for a reader: its handoffs, and a timeline."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from multiagent.journal import Journal
from multiagent.records.events import (
    Briefed,
    Cached,
    Cancelled,
    Decided,
    Done,
    Event,
    HandedOff,
    HistoryEvent,
    Reported,
    Resumed,
    Said,
    Thinking,
    Thought,
    ToolEnd,
    ToolStart,
    Waits,
)
from multiagent.records.handoffs import Handoff, Report
from multiagent.records.results import NOTHING, Spend
from multiagent.views.graph import Box, ancestors, lay_out


@dataclass(slots=True)
class Step:
    """A row of the timeline: one event, or a call from its start to its end."""

    first: Event
    last: Event
    start: float  # on the turn's clock, which stops while it waits for a person
    seconds: float = 0


@dataclass(slots=True)
class Task:
    """A handoff, and what came of it."""

    seq: int
    handoff: Handoff
    report: Report | None = None
    cached: bool = False
    spent: Spend = NOTHING


class Trace:
    def __init__(self, turn: int, events: Iterable[Event]) -> None:
        self.turn, self._journal = turn, Journal(turn)
        self.steps: list[Step] = []
        self.tasks: dict[str, Task] = {}
        self.seqs: set[int] = set()
        self.seconds = 0.0
        self.status = "working"
        self._calls: dict[str, Step] = {}  # those that have not ended
        self._budgets: list[tuple[Spend, float]] = []
        before = 0.0
        for event in events:
            if self.status == "working" and self.steps and not isinstance(event, Resumed):
                self.seconds += max(event.at - before, 0)
            before = event.at
            self._absorb(event)

    def _absorb(self, event: Event) -> None:
        if isinstance(event, Said):
            self._budgets.append((self._journal.usage, self._journal.seconds))
        self._journal.absorb(event)
        self.seqs.add(event.seq)
        match event:
            case Said() | Resumed():
                self.status = "working"
            case Done():
                self.status = event.result.status.value
            case Cancelled():
                self.status = "cancelled"
            case HandedOff():
                self.tasks[event.path] = Task(event.seq, event.handoff)
            case Reported() if event.path in self.tasks:
                self.tasks[event.path].report = event.report
            case Cached() if event.path in self.tasks:
                self.tasks[event.path].cached = True
            case Thought():
                for path in filter(self.tasks.__contains__, ancestors(event.path)):
                    self.tasks[path].spent += event.spent
        if isinstance(event, Thought | ToolEnd) and (step := self._calls.pop(event.path, None)):
            step.last, step.seconds = event, self.seconds - step.start
        elif not isinstance(event, Briefed | HistoryEvent):
            self.steps.append(Step(event, event, self.seconds))
            if isinstance(event, Thinking | ToolStart):
                self._calls[event.path] = self.steps[-1]

    def budget_used(self) -> tuple[Spend, float]:
        """With its seconds. Each message has its own budget, so this is that of the costliest."""
        used = [*self._budgets, (self._journal.usage, self._journal.seconds)]
        return max(reversed(used), key=lambda pair: (pair[0].tokens, pair[1]))

    def state(self, task: Task) -> str:
        if task.report:
            return task.report.status
        return {"working": "working", "needs_input": "waiting", "needs_approval": "waiting"}.get(self.status, "stopped")

    def verdict(self, decision: Decided) -> str:
        """The journal closes an escalation or a doubt with an approval's words."""
        waits = self._journal.find(Waits, decision.id)
        if waits and waits.item.kind == "doubt":
            return "happened" if decision.verdict == "approved" else "did_not_happen"
        return "handed_back" if waits and waits.item.kind == "escalation" else decision.verdict

    def graph(self) -> Box:
        return lay_out([task.handoff for task in self.tasks.values()])


def traces(events: Iterable[Event]) -> list[Trace]:
    turns = defaultdict(list)
    for event in events:
        turns[event.turn].append(event)
    return [Trace(turn, own) for turn, own in turns.items()]
