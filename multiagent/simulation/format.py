"""The scenario file format."""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from multiagent.budget import Budget
from multiagent.files.schema import Many, Section, Text, Versioned, spelling
from multiagent.records.base import Json
from multiagent.records.results import Status
from multiagent.simulation.faults import Fault
from multiagent.simulation.stubs import Stub


def _with_arguments(value: Any) -> Any:
    if isinstance(value, str):
        return {value: {}}
    if isinstance(value, dict) and len(value) != 1:
        raise ValueError("name one tool in each item, as `get_order` or `{get_order: {order_id: A1}}`.")
    return value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("this text is empty.")
    return text


def _moment(value: Any) -> datetime:
    try:
        return value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"write the date as 2030-01-31 or 2030-01-31 09:00, not {value!r:.40}.") from None


def _as_lines(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{name}: {spelling(fact)}" for name, fact in value.items()]
    return value if isinstance(value, list) else [value]


def _by_tool(value: Any) -> Any:
    return value if isinstance(value, dict) else {"*": value}


Decision = Literal["approve", "reject"]
Code = Annotated[Any, WithJsonSchema({"type": "string"})]  # text in a file; from Python, also the object itself
Calls = Many[Annotated[dict[str, Json], BeforeValidator(_with_arguments, json_schema_input_type=str | dict[str, Json])]]
Words = Annotated[Text, AfterValidator(_not_blank)]


class Query(Section):
    query: Text
    """A SQL SELECT."""
    rows: list[Json]
    """All the rows that it must give, in order. Columns left out are not compared."""


class Expect(Section):
    spellings: ClassVar = {
        "contains": "reply_has",
        "tool_calls": "calls",
        "tools": "calls",
        "workers": "handoffs",
        **{name: f"max_{name}" for name in ("tokens", "rounds", "cost")},
    }

    status: Annotated[Many[Status], Field(min_length=1)] | None = None
    """The status, or a list of acceptable ones."""
    handoffs: Many[Text] | None = None
    """Workers that must get work, in any order. [] means that none does."""
    calls: Calls | None = None
    """Calls that must succeed, in any order. Arguments left out are not compared. [] means that no tool runs."""
    calls_in_order: Annotated[Calls, Field(min_length=1)] | None = None
    """Calls that must succeed in this order. Others may come between them."""
    failed_calls: Calls | None = None
    """Calls that must be refused or end in an error. [] means that none does."""
    no_calls: Annotated[Calls, Field(min_length=1)] | None = None
    """Calls that must not run."""
    approvals: Calls | None = None
    """Exactly the calls left waiting for approval."""
    actions: Calls | None = None
    """Exactly the writes that happen."""
    reply_has: Annotated[Many[Annotated[Many[Words], Field(min_length=1)]], Field(min_length=1)] | None = None
    """Text that the reply must hold, in any letter case. An inner list gives alternatives."""
    reply_lacks: Annotated[Many[Words], Field(min_length=1)] | None = None
    """Text that the reply must not hold."""
    output: Any = None
    """The typed output. Keys left out are not compared."""
    database: Annotated[Many[Query], Field(min_length=1)] | None = None
    """What the database must hold afterwards."""
    database_changed: bool | None = None
    """Whether anything in the database changes."""
    state: Annotated[Json, Field(min_length=1)] | None = None
    """Values that the world must hold afterwards, as table, then record, then field."""
    changes: Json | None = None
    """As `state`, and nothing else changes. null stands for a record that is gone."""
    check: Annotated[Many[Code], Field(min_length=1)] | None = None
    """Functions, as file.py:name, that are given what happened."""
    max_tokens: int | None = Field(default=None, ge=0)
    max_rounds: int | None = Field(default=None, ge=0)
    max_cost: float | None = Field(default=None, ge=0)
    """In US dollars."""
    judge: Annotated[Many[Words], Field(min_length=1)] | None = None
    """Criteria for a model to judge. Its opinion is reported, and never fails a trial."""

    @field_validator("*")
    @classmethod
    def _is_given(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("a key with no value would check nothing")
        return value


class Turn(Section):
    """A customer's message or decision, or an operator's decision."""

    shorthand: ClassVar = "say"
    spellings: ClassVar = {
        **dict.fromkeys(["user", "customer", "input", "message"], "say"),
        **dict.fromkeys(["assert", "assertions"], "expect"),
    }

    say: Words | None = None
    """What the customer writes."""
    confirm: Words | None = None
    """The customer confirms the waiting call to this tool by its approval id, as with a button."""
    decline: Words | None = None
    """The customer declines the waiting call to this tool by its approval id."""
    approve: Words | None = None
    """An operator approves the waiting call to this tool."""
    reject: Words | None = None
    """An operator rejects the waiting call to this tool."""
    settle: Words | None = None
    """An operator settles the write in doubt to this tool."""
    happened: bool | None = None
    """With `settle`: whether the write happened."""
    hand_back: Literal[True] | None = None
    """An operator gives an escalated conversation back to the team."""
    note: Text = ""
    """The operator's reason for rejecting."""
    expect: Expect = Field(default_factory=Expect)
    """What must come of this turn."""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        actions = self.say, self.confirm, self.decline, self.approve, self.reject, self.settle, self.hand_back
        if sum(action is not None for action in actions) != 1:
            raise ValueError(
                "a turn needs exactly one of `say`, `confirm`, `decline`, `approve`, `reject`, `settle` "
                "and `hand_back`."
            )
        if self.note and not self.reject:
            raise ValueError("`note` goes with `reject`.")
        if (self.settle is None) != (self.happened is None):
            raise ValueError("`settle` and `happened` go together.")
        if self.hand_back and self.expect.model_fields_set:
            raise ValueError("`hand_back` gives no result. Move `expect` to the next turn.")
        return self


class ChangeOfMind(Section):
    after: int = Field(ge=1)
    """How many messages the customer sends first."""
    goal: Words
    """What they want from then on."""


class Customer(Section):
    """A customer played by a model, who carries on after any scripted turns."""

    shorthand: ClassVar = "goal"

    goal: Words
    persona: Text = ""
    facts: Annotated[list[Words], BeforeValidator(_as_lines, json_schema_input_type=Json | Many[Words])] = Field(
        default_factory=list
    )
    """What they know, and reveal only when asked."""
    change_of_mind: ChangeOfMind | None = None
    instructions: Text = ""
    """More rules for the model that plays them."""
    max_turns: int = Field(default=12, ge=1, le=200)
    model: Code = None
    """By default, the team's."""


class ScenarioFile(Versioned):
    """A conversation with a team, and what must come of it."""

    spellings: ClassVar = {
        "steps": "turns",
        "vars": "facts",
        "name": "description",
        "assert": "expect",
        "tests": "cases",
        "clock": "now",
        "mocks": "stubs",
    }

    description: Text = ""
    tags: Many[Words] = Field(default_factory=list)
    known_failure: Text = ""
    """Why this is known to fail. It counts in every rate, but does not fail the suite."""
    cases: Annotated[Any, WithJsonSchema({"type": ["array", "string"]})] = None
    """Rows, or a CSV file of them. Each fills in the {{placeholders}} of this file, as a scenario of its own."""
    team: Code
    """A team file, or a Team as file.py:name."""
    user: Text | None = None
    """The signed-in customer."""
    facts: Json = Field(default_factory=dict)
    """What the calling application knows, given with every message."""
    permissions: Many[Text] = Field(default_factory=list)
    """What the caller may do, for tools that need a permission."""
    budget: Budget | None = None
    """Limits that replace the same limits of the team's budget."""
    now: Annotated[datetime, BeforeValidator(_moment, json_schema_input_type=str)] | None = None
    """The time at which the clock stands. By default, when the suite starts or was recorded."""
    seed: Text | None = None
    """A SQL script to use in place of the team's seed."""
    world: Annotated[Any, WithJsonSchema({"type": ["object", "string"]})] = None
    """A JSON document, or its file, to use in place of a database."""
    setup: Many[Code] = Field(default_factory=list)
    """SQL statements, or functions as file.py:name, to run on the fresh world first."""
    deps: Code = None
    """A factory, as file.py:name, to use in place of the team's."""
    stubs: dict[str, Annotated[Many[Stub], Field(min_length=1)]] = Field(default_factory=dict)
    """By tool: answers to give in place of running it."""
    allow: Many[Text] = Field(default_factory=list)
    """Write tools that may reach services outside the scenario's world."""
    faults: Many[Fault] = Field(default_factory=list)
    turns: list[Turn] = Field(default_factory=list)
    customer: Customer | None = None
    operator: Annotated[
        dict[str, Decision], BeforeValidator(_by_tool, json_schema_input_type=Decision | dict[str, Decision])
    ] = Field(default_factory=dict)
    """How operators answer a call that waits for them: for every tool, or by tool."""
    expect: Expect = Field(default_factory=Expect)
    """What must come of the conversation as a whole."""

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not (self.turns[0].say if self.turns else self.customer):
            raise ValueError("the customer must speak first. Start `turns` with a `say`, or give a `customer`.")
        if self.seed and self.world is not None:
            raise ValueError("give `seed` for a database or `world` for a JSON document, not both.")
        if not any(expect.model_fields_set - {"judge"} for expect in (self.expect, *(t.expect for t in self.turns))):
            raise ValueError("this scenario expects nothing, so it cannot fail. Add `expect`, with more than `judge`.")
        return self
