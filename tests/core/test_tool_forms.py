"""Tools as people really write them. The scripted model is a test double."""

from __future__ import annotations

import asyncio
from collections import namedtuple
from datetime import date
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Literal

import numpy
import pytest
from pydantic import BaseModel

from multiagent import ConfigError, Flow, Grounded, ScriptedModel, Step, Team, Tool, Worker, tool
from multiagent.records.base import as_text
from multiagent.tools.schema import Schema
from multiagent.tools.signature import Signature
from tests.core.desk import call, solo

if TYPE_CHECKING:
    from multiagent import Context


class Speed(Enum):
    FAST = "fast"


async def play(made, **arguments):
    return await solo([call(made.name, **arguments), "Done."], made).run("About A1", user="ann")


async def result_of(made, **arguments):
    (record,) = (await play(made, **arguments)).calls
    assert record.outcome == "ok", record.result
    return record.result


async def test_annotations_may_name_local_types_and_types_for_checkers_only():
    class Address(BaseModel):
        city: str

    @tool.read
    def move(context: Context, to: list[Address]) -> Context:
        return [context.user, to[0].city]

    assert await result_of(move, to=[{"city": "上海"}]) == ["ann", "上海"]


async def test_a_decorated_method_belongs_to_its_instance():
    class Shop:
        def __init__(self, town):
            self.town = town

        @tool.read(per_minute=5)
        def where(self, order_id: str):
            return self.town

    leeds, york = Shop("Leeds"), Shop("York")
    assert [await result_of(shop.where, order_id="A1") for shop in (leeds, york)] == ["Leeds", "York"]
    assert leeds.where.limiter is leeds.where.limiter
    with pytest.raises(ConfigError, match="take it from an instance"):
        Worker("w", "W", tools=[Shop.where])


def test_a_callable_object_is_described_by_its_call():
    class Finder:
        def __call__(self, query: str):
            """Find things."""

    assert tool(name="find")(Finder()).spec.description == "Find things."


async def test_whole_floats_are_integers_and_a_null_default_can_be_sent():
    @tool.read
    def order(counts: list[int], note: str = None):  # noqa: RUF013
        return repr((counts, note))

    assert await result_of(order, counts=[3.0], note=None) == "([3], None)"
    assert (await play(order, counts=[3.5])).calls[0].outcome == "refused"


@pytest.mark.parametrize("arguments", [{"one": "Z9"}, {"many": ["A1", "Z9"]}])
async def test_a_grounded_mark_holds_inside_a_list_or_an_optional(arguments):
    @tool.read
    def find(one: Annotated[str, Grounded] | None = None, many: list[Annotated[str, Grounded]] | None = None): ...

    assert "nobody gave" in (await play(find, **arguments)).calls[0].result
    assert "x-grounded" not in str(find.spec.parameters)


async def test_rows_namespaces_and_arrays_are_data_and_keep_their_secrets():
    card = namedtuple("Card", "name pin")("Ann", "1234")
    made = tool.read(lambda: [card, SimpleNamespace(total=numpy.int64(7))], name="cards", secret=["pin"])
    assert await result_of(made) == [{"name": "Ann", "pin": "[secret]"}, {"total": 7}]


def lazy():
    yield 1
    raise OSError


async def lazy_async():
    yield 1
    raise OSError


async def abandoned():
    (future := asyncio.Future()).cancel()
    await future


@pytest.mark.parametrize("function", [lazy, lazy_async, abandoned])
async def test_a_write_that_breaks_late_is_in_doubt(function):
    result = await play(tool.write(function, approval=False))
    assert (result.status, len(result.doubts), len(result.actions)) == ("escalated", 1, 0)


def refund(order_id: str, amount: Decimal, speed: Speed = Speed.FAST): ...


@pytest.mark.parametrize(
    ("confirm", "text"),
    [
        ({}, "Refund — order id: A1, amount: 19.9, speed: fast"),
        ({"confirm": "Refund {amount:.2f}, {speed}"}, "Refund 19.90, fast"),
        ({"confirm": lambda order_id, ctx: f"{order_id} of {ctx.user}"}, "A1 of ann"),
    ],
)
async def test_a_confirmation_is_readable(confirm, text):
    assert (await play(tool.write(refund, **confirm), order_id="A1", amount=19.9)).approvals[0].text == text


async def test_a_schemas_optional_argument_may_be_absent_from_a_rule_and_a_template():
    made = Tool(
        lambda **arguments: None,
        name="pay",
        parameters={"properties": {"tip": {"type": "number"}}},
        approval=lambda tip: "operator" if tip else "customer",
        confirm="Pay {tip}",
    )
    (approval,) = (await play(made)).approvals
    assert (approval.approver, approval.text) == ("customer", "Pay")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"approval": lambda amout: True}, "Did you mean 'amount'"),
        ({"check": lambda ctx, total: None}, "check: no parameter named 'total'"),
        ({"grounded": ["order"]}, "grounded: no parameter named 'order'"),
        ({"confirm": "Refund {amount"}, "confirm: expected"),
        ({"timeout": None}, "timeout must be a number"),
        ({"view": "total"}, "view must be a function"),
    ],
)
def test_a_mistaken_option_is_refused_at_once(options, error):
    with pytest.raises(ConfigError, match=error):
        tool.write(refund, **options)


def test_a_constant_that_does_not_fit_a_tool_is_refused_at_load():
    with pytest.raises(ConfigError, match=r"step pay: args: order_id: 1001 is not of type"):
        Step("pay", tool.write(refund), args={"order_id": 1001, "amount": "{{facts.amount}}", "speed": "fast"})


async def test_writes_that_return_nothing_are_not_reported_as_nothing_found():
    step = Step("pay", tool.write(refund, approval=False), each="['A1']", args={"order_id": "{{item}}", "amount": 2})
    result = await Team([Flow("pay", "Pays", [step])], model=ScriptedModel([]), store=":memory:").run("Go")
    assert result.reply.endswith("Done: Refund — order id: A1, amount: 2, speed: fast")
    assert "Sorry" not in result.reply


async def test_a_function_step_gets_the_types_that_it_names():
    class Order(BaseModel):
        total: Decimal
        day: date

    def add(orders: list[Order], note: str):
        return f"{sum(order.total for order in orders)} in {orders[0].day.year}{note}"

    orders = [Order(total=Decimal("10.10"), day=date(2030, 1, 2))] * 2
    flow = Flow("sums", "Sums", [Step("orders", lambda: orders), Step("note", lambda: ""), Step("add", add)])
    assert (await Team([flow], model=ScriptedModel([]), store=":memory:").run("Go")).reply == "20.20 in 2030"


def simple(
    ctx: Context,
    json: str,
    day: date,
    ids: list[int],
    either: int | str,
    other: str | int,
    size: Literal["s", "m"] = "m",
    only: Literal[1] = 1,
    note: str = None,  # noqa: RUF013
    *,
    share: float | None = 0.5,
    urgent: bool = False,
):
    """Does a thing.

    Args:
        day: When.
        size: How big.
    """


@pytest.mark.parametrize("function", [simple, lambda: None])
def test_the_quick_schema_of_simple_parameters_is_pydantics_own(function):
    signature = Signature(function)
    assert as_text(signature.plain_schema()) == as_text(Schema(signature.model(), "tool").json)
