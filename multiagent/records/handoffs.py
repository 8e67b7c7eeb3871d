"""What agents pass to each other: a Handoff in, a Report out."""

from typing import Any, Literal, get_args

from pydantic import Field

from multiagent.records.base import Json, Record, as_text

Source = Literal["customer", "caller", "tool", "memory", "report", "assumption"]

# Facts with these names are the conversation so far: an earlier message, and the reply to it.
SAID, REPLIED = "said", "replied"
# These stand for what has left it: the first message, later sentences, and a summary.
OPENING, EARLIER, REPLIED_EARLIER, SUMMARY = "first message", "said earlier", "replied earlier", "summary"


class Fact(Record):
    """Something known, and who said so. Reports and assumptions are a model's words and ground nothing."""

    name: str
    value: Any
    source: Source
    seq: int = Field(default=0, exclude_if=lambda seq: not seq)  # if `value` is shortened: the event that has all of it

    @property
    def is_transcript(self) -> bool:
        """Whether it is an earlier message or reply."""
        return (self.name, self.source) in ((SAID, "customer"), (REPLIED, "report"))

    def __str__(self) -> str:
        return f"{self.name} ({self.source}): {as_text(self.value)}"


# Who reads a report: the customer (as it is, or merged by the supervisor), or only other agents.
type Audience = Literal["customer", "internal"]


class Handoff(Record):
    id: str  # its path in the journal, such as t3/h2
    worker: str
    goal: str
    message: str  # the customer's own words
    date: str
    facts: tuple[Fact, ...] = ()
    constraints: tuple[str, ...] = ()
    output_schema: Json | None = None
    depends_on: tuple[str, ...] = ()
    audience: Audience = "customer"
    sole: bool = False  # its report is the reply
    merged: bool = False  # the supervisor merges its report with others
    direct: bool = False  # it came straight from the customer, with no supervisor call


Pause = Literal["needs_input", "needs_approval", "in_doubt"]
ReportStatus = Literal["done", "declined", "escalated", "out_of_budget", "failed", Pause]


class Report(Record):
    status: ReportStatus
    text: str = ""  # for the customer
    output: Any = None  # JSON that passed the handoff's schema
    output_from: str = ""  # the worker whose output type it has
    reason: str = ""  # why it is not done: for the supervisor and operators, never the customer

    @property
    def paused(self) -> bool:
        return self.status in get_args(Pause)

    @property
    def content(self) -> Any:
        """What another agent should read."""
        return self.text if self.output is None else self.output
