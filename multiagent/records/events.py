"""Every step of a turn, as a typed event. All but `delta` and `reset` are stored."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from multiagent.records.base import Json
from multiagent.records.calls import Completion, Message
from multiagent.records.errors import Fault
from multiagent.records.handoffs import Fact, Handoff, Report
from multiagent.records.results import NOTHING, Approval, Call, Item, Result, Spend

Verdict = Literal["approved", "rejected", "cancelled", "expired"]


class Step(BaseModel):
    """The bus fills in `seq`, `turn` and `at`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    seq: int = 0  # counts a conversation's stored events from 1; 0 if not stored
    turn: int = 0
    at: float = 0
    path: str = ""


class Said(Step):
    """The customer's message. It starts a turn, or carries on one that waits for them."""

    type: Literal["message"] = "message"
    text: str
    message_id: str | None = None
    facts: tuple[Fact, ...] = ()  # the caller's
    permissions: tuple[str, ...] = ()
    version: str = ""  # of the team
    date: str = ""  # by the team's clock
    saw_reply: bool = True  # False if it was sent before the previous reply existed, so that it approves nothing
    has_caller_deps: bool = False  # the caller passed deps that the team's own function does not rebuild


class Briefed(Step):
    """What the team knows as the turn starts."""

    type: Literal["brief"] = "brief"
    handoff: Handoff
    pending: tuple[Approval, ...] = ()  # from earlier turns, waiting for an operator
    exchange_index: int = 0  # how many customer messages came before this turn


class Summarised(Step):
    """A compaction: every agent's history starts again, and the oldest `exchanges` leave the prompt."""

    type: Literal["summary"] = "summary"
    text: str  # stands for all exchanges that have left
    exchanges: int
    pinned: tuple[Fact, ...] = ()  # their sentences that hold an identifier or an amount
    result_count: int | None = None  # how many of the latest tool results stay whole; None in store format 1


class HistoryEvent(Step):
    """What one finished handoff appended to an agent's message history. It is internal."""

    type: Literal["history"] = "history"
    agent: str  # prefixed with the names of the nested teams that hold it
    messages: tuple[Message, ...]
    exchange_count: int  # how many of the conversation's customer messages the agent has seen
    result_keys: tuple[str, ...] = ()  # the tool results in `messages`
    notes: dict[str, str] = Field(
        default_factory=dict
    )  # a hash of each statement that is not repeated until it changes
    references: dict[str, int] = Field(default_factory=dict)  # each read_more label, and the seq of its event
    size: int = 0  # of `messages` in a prompt, in bytes
    fill: float = 0  # the size of the whole history, as a fraction of the compaction threshold


class Resumed(Step):
    type: Literal["resumed"] = "resumed"
    version: str
    has_caller_deps: bool = False  # as in a message


class Cancelled(Step):
    type: Literal["cancelled"] = "cancelled"


class Thinking(Step):
    """A model call starts. `reserved` stays charged unless a `thought` settles it."""

    type: Literal["thinking"] = "thinking"
    agent: str
    model: str
    reserved: Spend
    prompt: Json | None = None  # messages and tools, if the team keeps prompts


class Thought(Step):
    """A model call ends."""

    type: Literal["thought"] = "thought"
    agent: str
    completion: Completion | None = None
    error: str = ""
    fault: Fault | Literal["budget"] | None = None
    final: bool = True  # False for a failed attempt that may be followed by another
    spent: Spend = NOTHING  # by this call
    total: Spend = NOTHING  # by the turn so far


class Routed(Step):
    """A worker that gets the message with no supervisor call, or the workers that the supervisor sees."""

    type: Literal["route"] = "route"
    worker: str | None = None
    shortlist: tuple[str, ...] = ()


class Reviewed(Step):
    type: Literal["review"] = "review"
    problem: str  # empty if it passed


class HandedOff(Step):
    type: Literal["handoff"] = "handoff"
    handoff: Handoff


class Cached(Step):
    """A worker's answer came from the cache."""

    type: Literal["cached"] = "cached"
    worker: str
    report: Report
    facts: tuple[Fact, ...] = ()  # the tool results that it rested on
    age: float  # seconds


class Reported(Step):
    type: Literal["report"] = "report"
    worker: str
    report: Report


class ToolStart(Step):
    """For a write, this is the stored intent, and it uses up the approval."""

    type: Literal["tool_start"] = "tool_start"
    worker: str
    tool: str
    arguments: Json
    key: str = ""
    text: str = ""
    tool_version: str = ""
    approved_by: str | None = None


class ToolEnd(Step):
    """The audit record of one call, including one that was refused."""

    type: Literal["tool_end"] = "tool_end"
    user: str | None
    call: Call
    cue: Literal["ask", "retry", "escalate"] | None = None  # what the worker should do next


class Asked(Step):
    type: Literal["question"] = "question"
    worker: str
    text: str


class Waits(Step):
    """Something now waits for a person. The path is the item's id."""

    type: Literal["waiting"] = "waiting"
    item: Item


class Decided(Step):
    """What waited is closed. For a write in doubt, "approved" means that it happened."""

    type: Literal["decided"] = "decided"
    id: str
    verdict: Verdict
    by: str
    note: str = ""


class OperatorSaid(Step):
    type: Literal["operator"] = "operator"
    text: str
    by: str


class Delta(Step):
    """More of the reply."""

    type: Literal["delta"] = "delta"
    text: str


class Reset(Step):
    """Replace the reply so far with `text`."""

    type: Literal["reset"] = "reset"
    text: str = ""


class Done(Step):
    type: Literal["done"] = "done"
    result: Result
    output_from: str = ""
    awaits_customer: bool = False  # their next message carries this turn on
    answered_by: tuple[str, ...] = ()  # the worker whose report is the reply, after the nested teams that hold it
    message_id: str | None = None
    held: bool = False  # a draft: the customer gets it only through a `released` event


class Released(Step):
    """An operator sends a draft. `result.reply` is the text as sent, and empty if the draft was discarded."""

    type: Literal["released"] = "released"
    reply: int  # the seq of the held `done`
    result: Result
    message_id: str | None = None
    by: str


Event = Annotated[
    Said
    | Briefed
    | Summarised
    | HistoryEvent
    | Resumed
    | Cancelled
    | Thinking
    | Thought
    | Routed
    | Reviewed
    | HandedOff
    | Cached
    | Reported
    | ToolStart
    | ToolEnd
    | Asked
    | Waits
    | Decided
    | OperatorSaid
    | Delta
    | Reset
    | Done
    | Released,
    Field(discriminator="type"),
]
