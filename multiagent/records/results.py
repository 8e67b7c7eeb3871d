"""How a turn ends, and what waits for a person."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import Field

from multiagent.records.base import Json, Record, as_text
from multiagent.records.handoffs import Fact, Handoff
from multiagent.records.scene import READ_MORE, REMEMBER, WITHDRAW

Approver = Literal["customer", "operator"]


class Status(StrEnum):
    ANSWERED = "answered"
    NEEDS_INPUT = "needs_input"
    NEEDS_APPROVAL = "needs_approval"
    ESCALATED = "escalated"
    OUT_OF_BUDGET = "out_of_budget"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Spend:
    tokens: int = 0
    rounds: int = 0
    cost: float | None = None  # US dollars; None if a model's price is unknown

    def __add__(self, other: Spend) -> Spend:
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return Spend(self.tokens + other.tokens, self.rounds + other.rounds, cost)


NOTHING = Spend(cost=0)


class Waiting(Record):
    """Something that a person must act on."""

    id: str
    conversation: str
    user: str | None
    turn: int
    at: float


class Write(Waiting):
    worker: str
    tool: str
    arguments: Json
    text: str  # made by code from the call, never by a model
    key: str  # the write's idempotency key


class Approval(Write):
    kind: Literal["approval"] = "approval"
    approver: Approver
    expires: float
    tool_version: str


class Doubt(Write):
    """A write that started and may or may not have happened."""

    kind: Literal["doubt"] = "doubt"
    reason: str


class Escalation(Waiting):
    kind: Literal["escalation"] = "escalation"
    reason: str
    goal: str
    facts: tuple[Fact, ...] = ()
    tried: tuple[str, ...] = ()


Item = Annotated[Approval | Doubt | Escalation, Field(discriminator="kind")]
Outcome = Literal["ok", "error", "refused", "rejected", "repeated"]


class Call(Record):
    """One tool call and how it ended. Only "ok" and "error" reached the tool's own code."""

    worker: str
    tool: str
    arguments: Json
    outcome: Outcome
    result: Any = None  # what the tool returned, or else what the model was told
    writes: bool = False
    text: str = ""  # a write's readable description
    key: str = ""  # a write's idempotency key
    approved_by: str | None = None

    @property
    def informs(self) -> bool:
        """Whether its result is news from the world, and so can ground identifiers."""
        return self.outcome == "ok" and self.tool not in (READ_MORE, REMEMBER, WITHDRAW)

    @property
    def fact(self) -> Fact:
        return Fact(name=f"{self.tool}({as_text(self.arguments)})", value=self.result, source="tool")


class Result(Record):
    status: Status
    reply: str
    conversation: str
    output: Any = None
    handoffs: list[Handoff] = Field(default_factory=list)
    calls: list[Call] = Field(default_factory=list)
    actions: list[Call] = Field(default_factory=list)  # the writes that really happened
    approvals: list[Approval] = Field(default_factory=list)
    doubts: list[Doubt] = Field(default_factory=list)
    escalation: Escalation | None = None
    usage: Spend = Spend()
    reason: str = ""  # why it was not answered: for the developer, not the customer
