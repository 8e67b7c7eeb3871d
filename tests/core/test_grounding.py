import json
import re
from enum import Enum
from typing import Annotated, Literal

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from multiagent import Fact, Grounded, Tool, ToolError, Ungrounded, tool
from multiagent.records.results import Call
from multiagent.records.text import folded, occurs, spaced, words
from multiagent.tools.grounding import Evidence
from tests.core.desk import call, delegate, desk, get_order, observed, solo


async def outcomes(message, script, *tools, **options):
    return [made.outcome for made in (await solo([*script, "Done."], *tools).run(message, **options)).calls]


@pytest.mark.parametrize(
    ("message", "value", "outcome"),
    [
        ("Where is a1001?", "A1001", "ok"),
        ("(#A-1001).", "A1001", "ok"),
        ("id:A1001,A1002/A1003", "#A1002", "ok"),
        ("我的订单Ａ１００１到了吗", "A1001", "ok"),
        ("order A1001", "a_1001", "ok"),
        ("invoice INV/2027/04", "INV/2027/04", "ok"),
        ("车牌京A12345的", "京A12345", "ok"),
        ("Where is my order?", "12345", "refused"),
        ("Where is A10012?", "A1001", "refused"),
        ("Where is XA1001?", "A1001", "refused"),
        ("Where is A-1001?", "1001", "refused"),
        ("Where is order 1001?", "order_1001", "refused"),
        ("It cost 12.50", "12", "refused"),
        ("I have 12 34", "1234", "refused"),
        ("Where is it?", "", "refused"),
        ("Where is it?", "?", "refused"),
    ],
)
async def test_an_identifier_must_occur_whole(message, value, outcome):
    assert await outcomes(message, [call("get_order", order_id=value)], get_order) == [outcome]


@given(
    st.from_regex(r"[A-Z]{0,3}[0-9]{2,8}", fullmatch=True), st.sampled_from(["{}", "订单{}。", "see #{}!", "a\n{}\tb"])
)
def test_a_value_is_grounded_and_no_part_or_extension_of_it_is(value, around):
    evidence = Evidence()
    evidence.extend([Fact(name="x", value={"note": around.format(value.lower())}, source="tool")])
    standings = [evidence.standing("id", v, writes=True) for v in (value, value[1:], value[:-1], value + "0")]
    assert standings == ["grounded", "unknown", "unknown", "unknown"]


async def test_after_a_refusal_the_models_text_is_a_question_and_the_answer_grounds():
    team = solo(
        [call("get_order", order_id="123"), "Which order?", call("get_order", order_id="A7"), "Shipped."], get_order
    )
    first = await team.run("Where is my order?", conversation="c")
    assert "Look it up, or ask the customer" in observed(team)
    assert (first.status, first.reply) == ("needs_input", "Which order?")
    assert (await team.run("It is A7", conversation="c")).reply == "Shipped."


class Item(BaseModel):
    sku: str


@tool.read
def many(
    id: int | None = None,
    orderId: str | None = None,
    item_ids: tuple[str, ...] = (),
    items: tuple[Item, ...] = (),
    booking: Annotated[str, Grounded] = "",
    draft_id: Annotated[str, Ungrounded] = "",
    store_id: Literal["north", "south"] = "north",
    paid: str = "",
    ticket_id: Annotated[str, Field(pattern=r"^T\d+$")] = "T0",
): ...


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ({"id": 7, "orderId": "K1", "item_ids": ["K1"], "items": [{"sku": "K1"}], "booking": "K1"}, "ok"),
        ({"id": None, "draft_id": "new", "store_id": "south", "paid": "yes"}, "ok"),
        ({"id": 8}, "refused"),
        ({"orderId": "Z9"}, "refused"),
        ({"item_ids": ["K1", "Z9"]}, "refused"),
        ({"items": [{"sku": "Z9"}]}, "refused"),
        ({"booking": "Z9"}, "refused"),
        ({"ticket_id": "K1"}, "refused"),
    ],
)
async def test_which_arguments_are_identifiers(arguments, outcome):
    assert await outcomes("About 7 and K1", [call("many", **arguments)], many) == [outcome]


@tool.read
def search(query: str):
    if query == "bad":
        raise ToolError("Try an id such as E404.")
    return {"searched": f"Results for {query}", "orders": {"R100": "open"}}


@pytest.mark.parametrize(
    ("query", "value", "outcome"), [("lamp", "R100", "ok"), ("Z900", "Z900", "refused"), ("bad", "E404", "refused")]
)
async def test_results_ground_but_echoes_and_errors_do_not(query, value, outcome):
    script = [call("search", query=query), call("get_order", order_id=value)]
    assert (await outcomes("Find my order", script, search, get_order))[-1] == outcome


async def test_a_models_words_ground_nothing():
    look = call("get_order", order_id="Z900")
    plan = [delegate("parcels"), delegate("orders", "Find Z900", after=[1], facts=["It is Z900"])]
    team = desk([plan, "It is Z900.", look, "Z900?", look, "Sorry?"])
    for message in ("Where is my order?", "I do not know"):
        assert [made.outcome for made in (await team.run(message, conversation="c")).calls] == ["refused"]


async def test_the_caller_grounds_and_so_does_a_turn_long_past():
    assert await outcomes("Where is it?", [call("get_order", order_id="F1")], get_order, facts={"order": "F1"}) == [
        "ok"
    ]
    team = solo(
        lambda request: call("get_order", order_id="A250") if "Now" in request.messages[-1].text else "Ok.", get_order
    )
    for number in range(200, 300):
        await team.run(f"Note A{number}", conversation="c")
    assert [made.outcome for made in (await team.run("Now look", conversation="c")).calls] == ["ok"]


async def test_a_write_refuses_another_kind_of_identifier():
    @tool.write(approval=False)
    def cancel(order_id: str): ...

    script = [call("get_order", order_id="A1"), call("cancel", order_id="TRK-77"), call("cancel", order_id="C5")]
    script += [call("cancel", order_id="A1")]
    found = await outcomes("Cancel A1", script, get_order, cancel, facts={"customer_id": "C5"})
    assert found == ["ok", "refused", "refused", "ok"]


def test_recorded_retail_calls_are_almost_never_stopped(outside_data):
    folder = outside_data / "tau-retail"
    schemas = [entry["function"] for entry in json.loads((folder / "tool_schemas.json").read_text("utf-8"))]
    tools = {schema["name"]: Tool(lambda **_: None, **schema) for schema in schemas}
    checked, stopped = 0, []
    for line in (folder / "conversations.jsonl").read_text("utf-8").splitlines():
        evidence, waiting = Evidence(), []
        for message in json.loads(line)["messages"]:
            if message["role"] == "user":
                evidence.extend([Fact(name="said", value=message["content"], source="customer")])
            for made in message.get("tool_calls") or ():
                waiting.append(made)
                writes = not made["name"].startswith(("get_", "find_"))
                for keys, value in tools[made["name"]].identifiers(made["arguments"]):
                    checked += 1
                    if evidence.standing(keys[-1], value, writes=writes) != "grounded":
                        stopped.append(value)
            if message["role"] == "tool":
                made, text = waiting.pop(0), message["content"]
                result = json.loads(text) if text.startswith("{") else text
                if not text.startswith("Error"):
                    record = Call(
                        worker="", tool=made["name"], arguments=made["arguments"], outcome="ok", result=result
                    )
                    evidence.extend([record.fact])
    assert checked > 500
    assert len(stopped) <= 3, stopped


@pytest.mark.parametrize(
    ("message", "value", "outcome"),
    [
        *[("Where is my last order?", value, "refused") for value in ("my", "order", "My last order", "is")],
        *[("我的订单到了吗", value, "refused") for value in ("我的订单", "订单", "的")],
        ("Send it to IT", "IT", "ok"),
        ("latest", "latest", "ok"),
        ("I am alice", "alice", "ok"),
        ("It is my-order", "my-order", "ok"),
        ("我是张三", "张三", "ok"),
    ],
)
async def test_a_word_that_only_points_is_no_identifier(message, value, outcome):
    assert await outcomes(message, [call("get_order", order_id=value)], get_order) == [outcome]


async def test_such_a_word_passes_where_data_gives_it_as_a_value():
    script = [call("get_order", order_id="current")]
    assert await outcomes("Where is it?", script, get_order, facts={"order": "current"}) == ["ok"]
    assert await outcomes("Where is it?", script, get_order, facts={"note": "no current order"}) == ["refused"]


class Depot(Enum):
    NORTH = "N100"


@tool.write(approval=False)
def restock(
    counts: dict[str, int] | None = None,
    count_by_sku: dict[str, int] | None = None,
    shelves: dict[Annotated[str, Grounded], int] | None = None,
    labels: Annotated[dict[str, int] | None, Ungrounded] = None,
    depots: dict[Depot, int] | None = None,
    depot_id: Depot | None = None,
): ...


@pytest.mark.parametrize(
    ("name", "keys", "outcome"),
    [
        ("counts", ["K100", "apples", "line1", "2030", "2030-01-05", "2030-Q1", "10:30", "404"], "ok"),
        ("counts", ["Z900", "#W123456", "item_4711", "SKU-9", "9690244451"], "refused"),
        ("count_by_sku", ["Z9"], "refused"),
        ("shelves", ["top"], "ok"),
        ("shelves", ["bottom"], "refused"),
        ("labels", ["Z900"], "ok"),
        ("depots", ["N100"], "ok"),
    ],
)
async def test_a_mappings_keys_can_be_identifiers(name, keys, outcome):
    script = [call("restock", **{name: {key: 1}}, depot_id="N100") for key in keys]
    assert await outcomes("Put K100 on top", script, restock) == [outcome] * len(keys)


@given(st.text("ab11..-_ \n订Ａ", max_size=14), st.text("ab11.- 订", max_size=4))
def test_searching_a_text_agrees_with_splitting_it(text, phrase):
    assume(words(phrase))
    assert occurs(words(phrase), folded(text)) == (f" {spaced(phrase)} " in f" {spaced(text)} ")


def is_refused(value, *, writes, description="", name="record_id", required=True, facts=()):
    parameters = {"properties": {name: {"description": description}}, "required": [name] if required else []}
    evidence = Evidence()
    evidence.extend(facts)
    identifiers = Tool(lambda **_: None, name="act", writes=writes, parameters=parameters).identifiers({name: value})
    return any(evidence.standing(keys[-1], found, writes=writes) != "grounded" for keys, found in identifiers)


@pytest.mark.parametrize(
    ("description", "value", "is_read_refused", "is_write_refused"),
    [
        ("1 for the north, 2 for the south.", 2, False, False),
        ("1 for the north, 2 for the south.", 3, True, True),
        ("For example, '1' for Leeds and '12' for York.", "12", False, False),
        ("1=low, 2=high", 2.0, False, False),
        ("`N` (north) or `S` (south)", "S", False, False),
        ("1 für Nord, 2 für Süd", 1, False, False),
        ("1表示北区，2表示南区", 2, False, False),
        ('Either "me", an email, or the gid of a user.', "me", False, False),
        ('Use "primary" for the main calendar.', "primary", False, True),
        ("Use 0 for all regions.", 0, False, True),
        ("Such as '#W0000000'. It starts with '#'.", "#W0000000", True, True),
        ("Such as 'gift_card_0000000' or 'credit_card_0000000'.", "gift_card_0000000", True, True),
        ("Such as 'A1001' for orders or 'R2002' for returns.", "A1001", False, True),
        ("101 for the north, 102 for the south.", 102, False, False),
        ("WH-100 (Leeds) or WH-200 (York)", "WH-200", False, True),
        ("Such as A1001 or B2002 or C3003.", "A1001", True, True),
        ("Such as 'alice' or 'bob'.", "alice", True, True),
        ("Such as 12 or 34 or 56.", 12, True, True),
        ("Between 1 and 99 inclusive.", 1, True, True),
        ("It has 8 to 12 digits.", 12, True, True),
    ],
)
def test_a_description_offers_values_but_not_its_examples(description, value, is_read_refused, is_write_refused):
    refusals = [is_refused(value, writes=writes, description=description) for writes in (False, True)]
    assert refusals == [is_read_refused, is_write_refused]


def test_no_example_in_the_retail_schemas_is_grounded(outside_data):
    entries = json.loads((outside_data / "tau-retail" / "tool_schemas.json").read_text("utf-8"))
    examples = [
        (name, field["description"], example)
        for entry in entries
        for name, field in entry["function"]["parameters"]["properties"].items()
        if name.endswith(("_id", "_ids"))
        for example in re.findall(r"'([#\w]{2,})'", field["description"])
    ]
    assert len(examples) > 20
    assert all(is_refused(value, writes=False, description=text, name=name) for name, text, value in examples)


def test_an_empty_value_passes_only_for_an_optional_parameter():
    class Line(BaseModel):
        item_id: str
        coupon_id: str | None = None

    @tool.write
    def add_lines(lines: list[Line]): ...

    assert [is_refused("", writes=True, required=required) for required in (False, True)] == [False, True]
    assert add_lines.identifiers({"lines": [{"item_id": "", "coupon_id": ""}]}) == [(("lines", "item_id"), "")]


@pytest.mark.parametrize(("message", "outcome"), [("It is 9502127", "ok"), ("It is 9502128", "refused")])
async def test_a_read_may_add_a_prefix_to_the_customers_digits(message, outcome):
    assert await outcomes(message, [call("get_order", order_id="#W9502127")], get_order) == [outcome]


@pytest.mark.parametrize(
    ("source", "given_value", "value", "is_write_refused"),
    [
        ("customer", "Delete 001A0000006Vm9r.", "001A0000006Vm9R", True),
        ("customer", "Delete 001A0000006Vm9r.", "001a0000006vm9r", True),
        ("customer", "Delete 001A0000006Vm9r.", "001A0000006Vm9r", False),
        ("customer", "001A0000006Vm9r and 001A0000006Vm9R", "001A0000006Vm9R", False),
        ("customer", "a1001", "A1001", False),
        ("customer", "#A1001", "A1001", False),
        ("customer", "Ab-123", "AB123", False),
        ("customer", "I am Sara_Doe_496", "sara_doe_496", False),
        ("customer", "order -1001", 1001, False),
        ("customer", "order 1001", -1001, True),
        ("tool", {"id": "Ab-123"}, "AB-123", True),
        ("tool", {"id": "001A6VM9R"}, "001A6VM9r", True),
        ("tool", {"001A6Vm9r": "open"}, "001A6Vm9R", True),
        ("tool", {"id": "a1001"}, "A1001", False),
        ("tool", {"name": "Alice"}, "alice", False),
        ("tool", {"id": -100123}, 100123, True),
        ("tool", {"id": 100123}, "-100123", True),
        ("tool", {"id": -100123}, "-100123", False),
        ("tool", {"ids": [-100123, 100123]}, 100123, False),
        ("caller", -100123, 100123, True),
    ],
)
def test_a_write_keeps_the_case_and_sign_of_its_source(source, given_value, value, is_write_refused):
    facts = [Fact(name="record", value=given_value, source=source)]
    assert [is_refused(value, writes=writes, facts=facts) for writes in (False, True)] == [False, is_write_refused]


@pytest.mark.parametrize(("argument", "outcome"), [("6Vm9R", "refused"), ("6Vm9r", "ok")])
async def test_a_read_grounds_another_spelling_unless_it_is_an_echo(argument, outcome):
    @tool.read
    def find_duplicates(account_id: str):
        return {"ids": [account_id, "6Vm9R"]}

    @tool.write(approval=False)
    def delete_account(account_id: str): ...

    script = [call("find_duplicates", account_id=argument), call("delete_account", account_id="6Vm9R")]
    assert await outcomes("Delete the duplicate of 6Vm9r", script, find_duplicates, delete_account) == ["ok", outcome]
