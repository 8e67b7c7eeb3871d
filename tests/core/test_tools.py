import asyncio
import json
import threading
from datetime import date
from functools import partial
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from multiagent import ConfigError, Context, Tool, ToolError, Worker, tool
from multiagent.records.base import as_text
from multiagent.records.calls import ToolCall
from multiagent.records.shorten import condense, page
from tests.core.desk import call, delegate, desk, observed, seen, solo


class Line(BaseModel):
    title: str
    quantity: int = 1


@tool.read
def quote(ctx: Context, lines: list[Line], day: date, speed: Literal["slow", "fast"] = "slow", price: float = 0):
    """Price a basket.

    Args:
        day: When it should arrive.
    """
    return [ctx.user, ctx.deps == "token-1", lines[0].quantity, day.year, speed, threading.current_thread().name]


VALID = {"lines": [{"title": "lamp"}], "day": "2030-01-02"}


def test_a_tool_is_described_by_its_docstring_and_types():
    assert quote.spec.description == "Price a basket."
    schema = quote.spec.parameters
    assert list(schema["properties"]) == ["lines", "day", "speed", "price"]
    assert schema["required"] == ["lines", "day"]
    assert schema["properties"]["day"] == {"description": "When it should arrive.", "format": "date", "type": "string"}
    assert schema["$defs"]["Line"]["properties"]["title"] == {"type": "string"}


async def test_a_sync_tool_runs_off_the_loop_with_typed_values_and_a_hidden_context():
    team = solo([call("quote", **VALID), "Done."], quote)
    (made,) = (await team.run("Quote", conversation="c", user="u7", deps="token-1")).calls
    assert made.result[:5] == ["u7", True, 1, 2030, "slow"]
    assert made.result[5] != threading.current_thread().name
    assert "u7" not in seen(team, 0)
    assert "token-1" not in repr(await team.events("c"))


@pytest.mark.parametrize(
    ("made", "error"),
    [
        (call("quote", lines=[]), "day: Field required"),
        (call("quote", **VALID, price="3"), "price: Input should be a valid number"),
        (call("quote", **VALID, price=True), "price: Input should be a valid number"),
        (call("quote", **VALID, speed="Fast"), "'slow' or 'fast'"),
        (call("quote", **VALID, ctx={"user": "admin"}), "ctx: Extra inputs"),
        (ToolCall(name="quote", malformed='{"lines": ['), "cut off"),
        (call("qoute"), "Did you mean 'quote'?"),
        (call("cannot_finish", why="bored", message=""), "why: Input should be"),
    ],
)
async def test_bad_arguments_go_back_and_the_tool_does_not_run(made, error):
    team = solo([made, "Sorry."], quote)
    result = await team.run("Quote")
    assert error in observed(team)
    assert [each.outcome for each in result.calls] == ["refused"]


async def test_a_worker_cannot_call_another_workers_tool():
    team = desk([delegate("orders"), call("track", tracking_id="T1"), "Sorry."])
    assert [made.outcome for made in (await team.run("Track T1")).calls] == ["refused"]


async def test_only_a_tool_errors_text_reaches_the_model(caplog):
    @tool.read(timeout=0.05)
    async def flaky(how: str):
        if how == "slow":
            await asyncio.Event().wait()
        raise ToolError("No such order.") if how == "polite" else RuntimeError("postgres://db for ann@example.com")

    team = solo([*(call("flaky", how=how) for how in ("polite", "crash", "slow")), "Sorry."], flaky)
    assert (await team.run("Go")).status == "answered"
    assert observed(team, 1) == "Error: No such order."
    assert "the tool failed" in observed(team, 2)
    assert "took too long" in observed(team, 3)
    assert "postgres" not in seen(team)
    assert "postgres://db for [email]" in caplog.text


async def test_a_bare_function_is_a_write_that_waits_for_an_operator_and_code_reports_it():
    ran = []

    def cancel(ctx: Context, order_id: str):
        ran.append((order_id, ctx.idempotency_key))

    team = solo([call("cancel", order_id="A1"), "It is cancelled."], cancel)
    waiting = await team.run("Cancel A1")
    (approval,) = waiting.approvals
    assert (waiting.status, approval.tool, approval.arguments, ran) == (
        "needs_approval",
        "cancel",
        {"order_id": "A1"},
        [],
    )
    result = await team.approve(approval.id)
    assert ran == [("A1", approval.key)]
    assert result.reply == "It is cancelled.\n\nDone: Cancel — order id: A1"
    assert [action.tool for action in result.actions] == ["cancel"]


async def test_a_models_claim_is_not_the_only_word():
    @tool.write(approval=False, confirm="Refund {order_id}")
    def refund(order_id: str):
        raise ToolError("Too late.")

    result = await solo([call("refund", order_id="A1"), "Refunded!"], refund).run("Refund A1")
    assert (result.reply, result.actions) == ("Refunded!\n\nNot done: Refund A1", [])


async def test_a_long_result_is_cut_with_its_count_and_the_rest_can_be_read():
    @tool.read
    def orders():
        return {"total": "91.50", "orders": [{"order_id": f"B{n:04}", "note": "fine"} for n in range(5000)]}

    def more(**arguments):
        def step(request):
            number = request.messages[3].text.rpartition("result=")[2].partition(",")[0]
            return call("read_more", result=number, **arguments)

        return step

    team = solo([call("orders"), more(start=4000), more(find="b4999"), call("read_more", result="r9"), "Done."], orders)
    await team.run("List")
    assert len(observed(team, 1)) < 4000
    for expected in ('"total":"91.50"', "B0000", "of 5000 items"):
        assert expected in observed(team, 1)
    assert observed(team, 2).startswith('orders.3999: {"order_id":"B3999"')
    assert observed(team, 3) == 'orders.4999: {"order_id":"B4999","note":"fine"}\n[Entries 0 to 1 of 1.]'
    assert observed(team, 4) == "Error: you have no result r9. You have: r1.0"
    assert "read_more" not in [spec.name for spec in team.model.requests[0].tools]


TEXTS = st.builds(lambda word, count: word * count, st.sampled_from(["a", "so 12.50. ", "汉字。"]), st.integers(0, 900))
VALUES = st.recursive(
    st.integers() | TEXTS,
    lambda inner: (
        st.builds(lambda items, n: items * n, st.lists(inner, max_size=3), st.integers(1, 9))
        | st.dictionaries(st.text(max_size=8), inner, max_size=8)
    ),
    max_leaves=12,
)


@given(VALUES, st.integers(400, 3000))
def test_shortening_is_bounded_and_paging_always_advances(value, limit):
    assert len(condense(value, limit)) <= 2 * limit
    if len(as_text(value)) <= limit:
        assert condense(value, limit) == as_text(value)
    text, end, total = page(value, limit, 0)
    assert len(text) <= 2 * limit
    assert 0 < end <= total


async def test_a_json_schema_tool_is_validated_too():
    schema = {"properties": {"count": {"type": "integer", "minimum": 1}}, "required": ["count"]}
    double = Tool(lambda count: count * 2, writes=False, name="math.double", description="Double.", parameters=schema)
    calls = [call("math.double", count=0), call("math.double", count=2, more=1), call("math.double", count=2)]
    result = await solo([calls, "4"], double).run("Go")
    assert [(made.outcome, made.result == 4) for made in result.calls] == [("refused", False)] * 2 + [("ok", True)]


def test_every_bfcl_schema_loads(outside_data):
    names = {"dict": "object", "float": "number", "tuple": "array"}

    def translate(node):
        kind = node.get("type")
        if kind == "any":
            del node["type"]
        elif isinstance(kind, str):
            node["type"] = names.get(kind, kind)
        return node

    lines = (outside_data / "bfcl/live_simple.jsonl").read_text("utf-8").splitlines()
    functions = [json.loads(line, object_hook=translate)["function"][0] for line in lines]
    specs = [Worker("w", "W", tools=[Tool(lambda **_: None, **function)]).card.tools[0] for function in functions]
    assert len(specs) == 258
    assert [spec.parameters["properties"] for spec in specs] == [f["parameters"]["properties"] for f in functions]


def test_what_a_partial_binds_is_hidden_from_the_model():
    def find(query: str, tenant: str):
        """Find."""

    spec = tool.read(partial(find, tenant="ours")).spec
    assert (spec.name, spec.description, list(spec.parameters["properties"])) == ("find", "Find.", ["query"])


def takes_client(client: threading.Thread): ...


def plain(order_id: str): ...


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: tool.read(takes_client), "Context.deps"),
        (lambda: tool.read(lambda *args: 0, name="f"), "name each parameter"),
        (lambda: tool.read(lambda: 0), "give it a name"),
        (lambda: tool.read(plain, approval=False), "no option named 'approval'"),
        (lambda: tool.write(plain, approval="Customer"), "approval must be"),
        (lambda: tool.write(plain, confirm="Cancel {order}"), "Did you mean 'order_id'"),
        (lambda: tool.read(plain, secret="card"), "list of names"),
        (lambda: Tool(plain, parameters={"type": "dict"}), "not a usable schema at type"),
        (lambda: Tool(plain, parameters={"$ref": "file:///nowhere.json"}), "inside the schema"),
        (lambda: Worker("w", "W", tools=[plain, plain]), "is taken"),
    ],
)
def test_a_badly_declared_tool_is_refused_at_once(make, error):
    with pytest.raises(ConfigError, match=error):
        make()


@pytest.mark.parametrize("options", [{}, {"view": str}])
@pytest.mark.parametrize("form", [dict, json.dumps])
async def test_a_secret_field_reaches_neither_model_nor_journal(form, options):
    account = tool.read(
        lambda: form({"owner": {"name": "Ann", "PIN": "zq81"}}), name="account", secret=["pin"], **options
    )
    team = solo([call("account"), "Done."], account)
    await team.run("Go", conversation="c")
    assert "Ann" in observed(team)
    assert "zq81" not in seen(team) + repr(await team.events("c"))


@pytest.mark.parametrize("depth", [65, 195, 400])
async def test_nothing_nested_too_deeply_to_read_back_is_stored(depth):
    deep = json.loads("[" * depth + "1" + "]" * depth)
    echo = tool.read(lambda value=None: deep, name="echo")
    team = solo([call("echo", value=deep), call("echo"), json.dumps(deep), "[]"], echo, output={"type": "array"})
    result = await team.run("Go", conversation="c")
    assert ([made.outcome for made in result.calls], result.output) == (["refused", "ok"], [])
    assert (await team.events("c"))[-1].result == result
    with pytest.raises(ConfigError, match="64 levels"):
        await team.run("Go", facts={"deep": deep})


async def test_a_long_result_shows_the_entries_that_match_the_request():
    rows = [{"item": "blue kettle" if n == 700 else "lamp", "price": n} for n in range(1000)]
    team = solo([call("catalogue"), "Done."], tool.read(lambda: rows, name="catalogue"))
    await team.run("What is the price of the Kettle?")
    assert '700: {"item":"blue kettle","price":700}' in observed(team)


async def test_a_write_that_a_later_one_replaced_can_be_wanted_again():
    made = []

    @tool.write(approval="customer")
    def move(ctx: Context, order_id: str, city: str):
        made.append((order_id, city, ctx.idempotency_key))

    moves = [("A1", "Leeds"), ("A1", "York"), ("A1", "Leeds"), ("B2", "Hull"), ("A1", "Leeds")]
    team = solo([*(call("move", order_id=order, city=city) for order, city in moves), "Done."], move)
    for message in ("Move A1 and B2", "yes", "yes", "yes", "yes"):
        result = await team.run(message, conversation="c")
    assert result.status == "answered"
    assert [each[:2] for each in made] == moves[:4]
    assert len({key for *_, key in made}) == 4


async def test_after_an_unclear_yes_the_customer_is_told_what_counts():
    team = solo([call("plain", order_id="A1")] * 2, tool.write(plain, approval="customer"))
    await team.run("Do A1", conversation="c")
    assert "only yes or no" in (await team.run("Yes, as my sister suggested", conversation="c")).reply


async def test_respelling_an_identifier_does_not_make_a_second_write():
    calls = [call("plain", order_id=spelling) for spelling in ("A1001", "a1001", "#Ａ1001", "1-23", "12-3")]
    result = await solo([*calls, "Done."], tool.write(plain, approval=False)).run("Do A1001, 1-23 and 12-3")
    assert [action.arguments["order_id"] for action in result.actions] == ["A1001", "1-23", "12-3"]
