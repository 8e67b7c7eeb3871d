"""What is refused when a flow is built, and what expressions can do."""

import re

import pytest
from pydantic import BaseModel

from multiagent import ConfigError, Worker, tool
from multiagent.agents.flows import Flow, Step
from multiagent.agents.flows.expressions import Expression, ExpressionError, Template
from multiagent.agents.function import as_agent


class Line(BaseModel):
    price: float


class Order(BaseModel):
    total: float
    lines: list[Line]
    gift: Line | None = None


@tool.read
def get_order(order_id: str) -> Order: ...


def one():
    return 1


ORDER = Step("order", get_order, args={"order_id": "A1"})
BAD = {
    "no step or value named 'ordr'. Did you mean 'order'?": lambda: [ORDER, Step("b", one, when="ordr.total")],
    "order has no field named 'totl'. Did you mean 'total'?": lambda: [ORDER, Step("b", reply="{{order.totl}}")],
    "order.gift has no field named 'prise'": lambda: [ORDER, Step("b", reply="{{order.gift.prise}}")],
    "item has no field named 'cost'": lambda: [ORDER, Step("b", one, each="order.lines", goal="{{item.cost}}")],
    "order.lines is a list": lambda: [ORDER, Step("b", reply="{{order.lines.price}}")],
    "order.total is not a list": lambda: [ORDER, Step("b", one, each="order.total")],
    "a is text": lambda: [Step("a", Worker("w", "W")), Step("b", one, when="a.ok")],
    "a has no field named 'sum'": lambda: [Step("a", Worker("w", "W", output=Order)), Step("b", one, when="a.sum")],
    "step 'order' does not come before": lambda: [Step("a", one, when="order.total"), ORDER],
    "step b: when: step 'order' does not": lambda: [ORDER, Step("b", one, when="order.total", after=[])],
    "step 'a' does not come before": lambda: [Step("a", one, when="a")],
    "step b: args: no step or value named 'orders'": lambda: [ORDER, Step("b", lambda orders: 1)],
    "no step or value named 'item'": lambda: [Step("a", lambda item: 1)],
    "step g.b: reply: g has no field named 'c'": lambda: [
        Step("g", [Step("b", reply="{{g.c}}")], until="b", at_most=2)
    ],
    "this cycle has no bound": lambda: [Step("a", one, after="b"), Step("b", one)],
    "this loop has no bound": lambda: [Step("a", one, until="a > 1")],
    "at_most is a whole number": lambda: [Step("a", one, until="a > 1", at_most=0)],
    "after: no step beside it named 'oder'": lambda: [ORDER, Step("b", one, after="oder")],
    "step b: it can never run": lambda: [Step("a", reply="Bye"), Step("b", one)],
    "step c: it can never run": lambda: [Step("g", [Step("a", reply="Bye")]), Step("c", one)],
    "'1 > 2' is never true": lambda: [Step("a", one, when="1 > 2")],
    "two steps have this name": lambda: [ORDER, ORDER],
    "outside its group has the same name": lambda: [ORDER, Step("g", [ORDER])],
    "no parameter named 'order'. Did you mean 'order_id'?": lambda: [Step("a", get_order, args={"order": 1})],
    "the tool needs order_id": lambda: [Step("a", get_order)],
    "already means something": lambda: [Step("message", one)],
    "letters, digits and underscores": lambda: [Step("my-step", one)],
    "exactly one of": lambda: [Step("a")],
    "is not a worker": lambda: [Step("a", "writer")],
    "has a {{ with no }}": lambda: [Step("a", reply="{{message")],
    "is not a step": lambda: [one],
    "1 to 20,000 steps": list,
}


@pytest.mark.parametrize("problem", BAD)
def test_a_bad_flow_is_refused(problem):
    with pytest.raises(ConfigError, match=re.escape(problem)):
        Flow("job", "A job", BAD[problem]())


def test_a_workers_function_must_take_a_handoff():
    def lookup(order_id: str): ...

    with pytest.raises(ConfigError, match="nothing fills its parameter 'order_id'"):
        as_agent(lookup)
    with pytest.raises(ConfigError, match="is not a worker"):
        as_agent(get_order)


DATA = {"orders": [{"total": 5, "items": ["a"]}, {"total": 20, "items": []}], "名字": "林", "nothing": None}


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("{{sum(o.total for o in orders if o.total > 1)}}", 25),
        ("{{orders[0].items}}", ["a"]),
        ("{{orders[-1]['total'] * 2 if true else null}}", 40),
        ("你好 {{ 名字 }}{{nothing.at.all}}!", "你好 林!"),
        ("{{'total' in orders[0] and not nothing}}", True),
        ({"ids": ["{{len(orders)}}", 3], "json": '{"a": {"b": 1}}'}, {"ids": [2, 3], "json": '{"a": {"b": 1}}'}),
        ("", ""),
    ],
)
def test_values(source, value):
    assert Template(source)(DATA) == value


def test_a_value_is_never_read_as_a_template():
    assert Template("Said: {{text}}")({"text": "{{secret}}", "secret": 1}) == "Said: {{secret}}"


@pytest.mark.parametrize(
    "source",
    [
        "open('x')",
        "名字.upper()",
        "9 ** 9",
        "1 << 9",
        "lambda: 1",
        "f'{1:9}'",
        "(a := 1)",
        "a = 1",
        "",
        "-" * 900 + "1",
    ],
)
def test_syntax_that_is_refused(source):
    with pytest.raises(ConfigError):
        Expression(source)


@pytest.mark.parametrize(
    "source",
    [
        "名字.__class__",
        "orders[0].totl",
        "orders[9]",
        "名字 * 999999999",
        "'%999999999d' % 1",
        "nothing > 1",
        "1 / 0",
        "[[1 for a in many] for b in many]",
    ],
)
def test_expressions_that_fail_cleanly(source):
    with pytest.raises(ExpressionError):
        Expression(source)(DATA | {"many": list(range(5000))})
