"""What a suite's run gives. `SuiteResult` is the JSON report, and every other report is made from it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from multiagent.records.base import Record
from multiagent.records.events import Event
from multiagent.records.results import NOTHING, Result, Spend

Mode = Literal["live", "record", "replay"]


class Failure(Record):
    where: str  # the file, the line and the key
    key: str  # such as "calls"; "recording", "outside", "customer" and "error" are not expectations
    expected: str
    actual: str
    step: int | None = None  # the turn, from 1; None for the conversation as a whole
    seq: int | None = None  # the event at which expected and actual part, if one does

    def __str__(self) -> str:
        place = ", ".join(f"{name} {number}" for name, number in (("turn", self.step), ("step", self.seq)) if number)
        expected, actual = (text.replace("\n", "\n" + " " * 12) for text in (self.expected, self.actual))
        return f"{self.where}\n  expected: {expected}\n  actual:   {actual}" + (place and f"\n  at:       {place}")


class Played(Record):
    """What a customer or an operator did, and the team's result."""

    speaker: Literal["customer", "operator"]
    text: str
    result: Result
    seconds: float
    first_token: float  # seconds until the first of the reply could be shown

    def __str__(self) -> str:
        lines = (f"{self.speaker}> {self.text}", f"team> {self.result.reply}")
        return "\n".join(line.replace("\n", "\n      ") for line in lines)  # so that no text passes for a new entry


class Judgement(Record):
    """A model's opinion. It never decides whether a trial passes."""

    criterion: str
    passed: bool | None  # None if the judge gave no readable answer
    reason: str


class Trial(Record):
    """One run of a scenario. It stops at the first turn that fails."""

    scenario: str
    number: int  # from 0
    passed: bool
    customer_failed: bool = False  # the simulated customer broke down, which says nothing about the team
    failures: list[Failure] = Field(default_factory=list)
    turns: list[Played] = Field(default_factory=list)
    events: list[Event] = Field(default_factory=list)  # the stored ones
    faults: list[str] = Field(default_factory=list)  # those that were injected
    judgements: list[Judgement] = Field(default_factory=list)
    models: list[str] = Field(default_factory=list)  # that answered for the team, live or in the recording
    usage: Spend = NOTHING  # the team's
    customer_usage: Spend = NOTHING
    judge_usage: Spend = NOTHING
    right_workers: bool | None = None  # None if the scenario has no such expectation
    right_tools: bool | None = None
    seconds: float = 0

    def story(self) -> str:
        """The conversation, and then what failed."""
        faults = [f"faults: {', '.join(self.faults)}"] if self.faults else []
        return "\n".join(map(str, [*self.turns, *faults, *self.failures]))


class Rate(Record):
    """A share, with its 95% Wilson interval. All three are None if there was nothing to count."""

    hits: int
    total: int
    value: float | None
    low: float | None
    high: float | None

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.hits}/{self.total})" if self.total else "-"


class Metrics(Record):
    """Trials whose customer failed count only in `customer_failures` and `customer_tokens`."""

    success: Rate
    pass_k: dict[int, float]  # the chance that k trials of a scenario all pass, averaged over scenarios
    worker_accuracy: Rate
    tool_accuracy: Rate
    judged: Rate
    rounds: float | None  # the mean of a trial, as are tokens and cost
    tokens: float | None
    cost: float | None  # US dollars; None if a price is unknown
    first_token: float | None  # the median of a turn, in seconds
    p50_seconds: float | None  # of a turn
    p95_seconds: float | None
    customer_failures: int
    customer_tokens: int  # in all, as are the judge's
    judge_tokens: int


class ScenarioResult(Record):
    name: str  # as in Trial.scenario
    description: str = ""
    tags: list[str] = Field(default_factory=list)
    known_failure: str = ""  # why it is known to fail; it counts in every rate, but does not fail the suite
    ok: bool  # whether it lets the suite pass
    metrics: Metrics


class SuiteResult(Record):
    version: Literal[1] = 1
    ok: bool
    passed: int  # trials
    failed: int
    planned: int  # more than passed + failed if it was interrupted
    interrupted: bool
    mode: Mode
    models: list[str]
    seed: int
    started: datetime
    seconds: float
    metrics: Metrics
    scenarios: list[ScenarioResult]
    trials: list[Trial]  # in the order of `scenarios`, then by number

    def __repr__(self) -> str:
        """Short, since `asyncio.run` and notebooks write out a result: in full, it took a third of a replay's time."""
        return f"SuiteResult(ok={self.ok}, passed={self.passed}, failed={self.failed}, planned={self.planned})"

    def by_scenario(self) -> list[tuple[ScenarioResult, list[Trial]]]:
        trials: dict[str, list[Trial]] = {scenario.name: [] for scenario in self.scenarios}
        for trial in self.trials:
            trials[trial.scenario].append(trial)
        return [(scenario, trials[scenario.name]) for scenario in self.scenarios]
