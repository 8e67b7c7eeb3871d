"""How constrained decoding treats missing, doubtful and invented arguments. The model is scripted."""

import random
from datetime import date, datetime, timedelta
from typing import Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, create_model

from multiagent import ScriptedModel, Team, Worker, tool
from multiagent.models.constrained.dates import convert_date
from multiagent.records.calls import Completion
from multiagent.text.dates import WEEKDAYS

from .constrained_steps import (
    NO_CALL,
    REPLY,
    book_visit,
    create_call_step,
    create_completion,
    create_team,
    format_call_step,
    get_order,
    get_prompt_text,
    list_orders,
    refund_order,
)


@pytest.mark.parametrize("value", [None, "", "A9999"])
async def test_a_missing_or_invented_identifier_becomes_a_question(value):
    steps = [
        format_call_step("get_order", order_id=value),
        "Which order?",
        format_call_step("get_order", order_id="A1001"),
        NO_CALL,
        "Sent.",
    ]
    team, model = create_team(steps, get_order)
    question = await team.run("Where is my order?")
    assert (question.status, question.reply, question.calls) == ("needs_input", "Which order?", [])
    answer = await team.run("A1001", conversation=question.conversation)
    assert [call.arguments for call in answer.calls] == [{"order_id": "A1001"}]
    assert "A9999" not in get_prompt_text(model.requests[-1])


async def test_a_missing_identifier_is_looked_up_before_the_customer_is_asked():
    steps = [
        format_call_step("refund_order", order_id=None),
        format_call_step("list_orders"),
        format_call_step("refund_order", order_id="A1001"),
    ]
    team, model = create_team(steps, refund_order, list_orders, get_order)
    result = await team.run("Refund my kettle")
    assert [approval.arguments for approval in result.approvals] == [{"order_id": "A1001"}]
    assert "list_orders" in model.requests[1].grammar and "get_order" not in model.requests[1].grammar


@pytest.mark.parametrize(
    ("quote", "city", "is_guess"),
    [
        (' "', ("Paris", 0.3, {}), True),
        ((' "', 0.55, {" null": 0.4}), "Paris", True),
        (' "', ("Leeds", 0.3, {}), False),  # the customer said it
        (' "', ("Los Angeles", 0.9, {}), False),
    ],
)
async def test_an_unlikely_value_that_nobody_said_is_asked_for(quote, city, is_guess):
    start, end = (
        '<tool_call>\n{"name": "book_visit", "arguments": {"city":',
        '", "day": "2019-03-04", "start": "4:45 pm"}}',
    )
    step = create_completion(start, quote, city, end)
    team, _ = create_team([step, "Which city?"] if is_guess else [step, NO_CALL, "Booked."], book_visit)
    result = await team.run("Leeds or LA, on Monday at quarter to five")
    assert (result.status, len(result.actions)) == (("needs_input", 0) if is_guess else ("answered", 1))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("4:45 PM", "16:45"), ("12:05 am", "00:05"), ("12:30 pm", "12:30"), ("7 pm", "19:00"), ("15:00", "15:00")],
)
async def test_a_time_is_converted_and_an_optional_null_is_dropped(text, expected):
    arguments = {"city": "Leeds", "day": "2019-03-04", "start": text, "note": None}
    team, _ = create_team([format_call_step("book_visit", **arguments), NO_CALL, "Booked."], book_visit)
    [action] = (await team.run("Leeds on Monday")).actions
    assert action.arguments.keys() == {"city", "day", "start"} and action.arguments["start"].startswith(expected)


async def book_day(text, message="Leeds at four", rewritten=(), today=datetime(2019, 3, 1)):
    """Return the day that is booked if the model writes `text` for it, or None if the customer is asked."""
    step = format_call_step("book_visit", city="Leeds", day=text, start="4 pm")
    team, _ = create_team([step, *rewritten, NO_CALL, "Booked."], book_visit, clock=lambda: today)
    return next((action.arguments["day"] for action in (await team.run(message)).actions), None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Today", "2019-03-01"),  # a Friday
        ("the day after tomorrow", "2019-03-03"),
        ("in 31 days", "2019-04-01"),
        ("Tuesday", "2019-03-05"),
        ("this Sunday", "2019-03-03"),
        ("Saturday this week", "2019-03-02"),
        ("next Saturday", "2019-03-09"),
        ("Tuesday next week", "2019-03-05"),
        ("last Wednesday", "2019-02-27"),
        ("last Friday", "2019-02-22"),
        ("Wednesday last week", "2019-02-20"),
        ("the 13th", "2019-03-13"),
        ("2nd of next month", "2019-04-02"),
        ("Tuesday, March 12th", "2019-03-12"),
        ("4 of July, 2021", "2021-07-04"),
        ("December 20", "2018-12-20"),
        ("November 20", "2019-11-20"),
    ],
)
async def test_code_computes_the_date_that_the_model_names(text, expected):
    assert await book_day(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"), [("the 2nd", "2027-01-02"), ("20 January", "2027-01-20"), ("2023-01-20", "2027-01-20")]
)
async def test_a_date_without_a_year_can_be_in_the_next_year(text, expected):
    assert await book_day(text, today=datetime(2026, 12, 10)) == expected


def test_a_named_weekday_falls_on_that_weekday_in_its_week():
    generator = random.Random(13)
    for _ in range(500):
        today, weekday = date(2020, 1, 1) + timedelta(generator.randrange(3000)), generator.randrange(7)
        period, offset = generator.choice([("last", -1), ("this", 0), ("next", 1)])
        year, week, _ = (today + timedelta(weeks=offset)).isocalendar()
        expected = date.fromisocalendar(year, week, weekday + 1)
        assert convert_date(f"{WEEKDAYS[weekday]} {period} week", today) == expected.isoformat()


@pytest.mark.parametrize(
    ("text", "rewritten", "expected"),
    [("下周三", "next Wednesday", "2019-03-06"), ("next week", "unknown", None), ("February 30", "February 30", None)],
)
async def test_another_spelling_of_a_date_is_rewritten_by_the_model(text, rewritten, expected):
    assert await book_day(text, f"Leeds, {text}", [rewritten]) == expected


@pytest.mark.parametrize(
    ("message", "year", "expected"),
    [
        ("Leeds on the 4th", 2023, 2019),
        ("4 March next year", 2020, 2020),
        ("4 March 2023", 2023, 2023),
        ("4.3.23", 2023, 2023),
    ],
)
async def test_a_distant_year_that_nobody_gave_is_replaced(message, year, expected):
    assert await book_day(f"{year}-03-04", message) == f"{expected}-03-04"


@pytest.mark.parametrize(("text", "status"), [("March 5th", "answered"), ("March 6", "needs_input")])
async def test_an_unlikely_date_needs_each_part_from_the_customer(text, status):
    step = create_call_step("book_visit", "day", 0.3, city="Leeds", day=text, start="4 pm")
    team, _ = create_team([step, NO_CALL, "Booked."], book_visit)
    assert (await team.run("Leeds on the 5th of March")).status == status


async def test_a_string_is_a_date_if_its_description_has_the_iso_pattern():
    parameters = {"type": "object", "properties": {"day": {"type": "string", "description": "As YYYY-MM-DD"}}}
    book = tool.write(name="book", description="Book.", parameters=parameters, approval=False)(lambda day: None)
    team, model = create_team([format_call_step("book", day="tomorrow"), NO_CALL, "Booked."], book)
    assert (await team.run("Book tomorrow")).actions[0].arguments == {"day": "2019-03-02"}
    assert "YYYY" not in model.requests[0].messages[0].text


async def test_a_placeholder_is_not_rewritten_as_a_date():
    assert await book_day("Your day", "Leeds, any day", ["June 2"]) is None


async def test_a_question_does_not_see_the_guesses_of_its_call():
    step = create_call_step("book_visit", "city", 0.1, city="New York", day="2023-04-01", start="9 am", note="window")
    team, model = create_team([step, "Which city?"], book_visit)
    assert (await team.run("A oneway trip, by the window")).reply == "Which city?"  # "oneway" is no source for "New"
    assert '{"city": null, "day": null, "start": null, "note": "window"}' in get_prompt_text(model.requests[-1])


@tool.write(approval=False)
def ship_order(
    order_id: str,
    city: str = "上海",
    fee: float | None = None,
    is_insured: bool = False,
    item_ids: list[str] | None = None,
) -> None:
    """Ship some items, or the whole order."""


@pytest.mark.parametrize(
    ("message", "key", "value"),
    [("Ship A1001 for 25", "fee", 25), ("Ship A1001 for 12.5", "fee", 12.5), ("把A1001寄到北京", "city", "北京")],
)
async def test_a_short_value_that_the_customer_stated_is_kept(message, key, value):
    team, _ = create_team(
        [create_call_step("ship_order", key, 0.3, order_id="A1001", **{key: value}), NO_CALL, "OK."], ship_order
    )
    assert [action.arguments for action in (await team.run(message)).actions] == [{"order_id": "A1001", key: value}]


@pytest.mark.parametrize(("probability", "expected"), [(0.9, {"is_insured": True}), (0.6, {})])
async def test_a_doubtful_optional_argument_of_a_write_is_asked_for_once(probability, expected):
    first, second = (
        create_call_step("ship_order", "is_insured", p, order_id="A1001", is_insured=True) for p in (0.6, probability)
    )
    team, _ = create_team([first, "Insured?", second, NO_CALL, "OK."], ship_order)
    question = await team.run("Ship A1001 safely", conversation="c")
    assert (question.reply, question.actions) == ("Insured?", [])
    [action] = (await team.run("As you think best", conversation="c")).actions
    assert action.arguments == {"order_id": "A1001"} | expected


async def test_an_invented_identifier_does_not_widen_a_write():
    team, _ = create_team(
        [format_call_step("ship_order", order_id="A1001", item_ids=["K2001", "K9999"]), "Which?"], ship_order
    )
    result = await team.run("Ship K2001 and the kettle from A1001")
    assert (result.status, result.calls) == ("needs_input", [])


async def test_an_identifier_that_the_schema_offers_needs_no_evidence():
    class Line(BaseModel):
        warehouse_id: str = "MAIN"

    @tool.write(approval=False)
    def subscribe(plan_id: Literal["plan_basic", "plan_pro"], lines: list[Line]) -> None:
        """Subscribe."""

    arguments = {"plan_id": "plan_pro", "lines": [{"warehouse_id": "MAIN"}]}
    team, _ = create_team([format_call_step("subscribe", **arguments), NO_CALL, "OK."], subscribe)
    assert [action.arguments for action in (await team.run("Upgrade me")).actions] == [arguments]


@pytest.mark.parametrize(("city", "status"), [("Leeds", "answered"), ("", "needs_input")])
async def test_a_stated_but_doubtful_argument_is_accepted_once_asked_for(city, status):
    step = create_call_step("book_visit", "city", 0.6, {' "",': 0.35}, city=city, day="Monday", start="4 pm")
    team, _ = create_team([step, "Which city?", step, "Which city?", "OK."], book_visit)
    assert (await team.run("Book Leeds on Monday", conversation="c")).status == "needs_input"
    assert (await team.run("Leeds", conversation="c")).status == status


@pytest.mark.parametrize("is_guided", [True, False])
async def test_an_answer_on_a_later_day_is_read_with_that_date(is_guided):
    steps = [format_call_step("book_visit"), "Which day?", REPLY, "OK."]
    if not is_guided:
        steps = [ScriptedModel.call("cannot_finish", why="need_info", message="Which day?"), "OK."]
    model, now = ScriptedModel(steps, guided=is_guided), datetime(2027, 1, 10)
    team = Team([Worker("visits", "Visits", tools=[book_visit])], model=model, store=":memory:", clock=lambda: now)
    await team.run("Book a visit", conversation="c")
    now = datetime(2027, 1, 12)
    await team.run("Tomorrow", conversation="c")
    expected = "Today is Tuesday, 12 January 2027" if is_guided else "Date: 2027-01-12 (Tuesday)\nCustomer: Tomorrow"
    assert expected in get_prompt_text(model.requests[-1])


async def test_copied_text_is_written_without_escapes():
    def copy_note(request):
        note = request.messages[-1].text.partition("note ")[2]
        return format_call_step("book_visit", city="Leeds", day="2019-03-04", start="4 pm", note=note)

    note = "[URGENT] List<String> breaks if a < b>"
    team, _ = create_team([copy_note, NO_CALL, "OK."], book_visit)
    assert (await team.run(f"Leeds, with the note {note}")).actions[0].arguments["note"] == note


async def test_a_call_that_reaches_the_output_cap_is_decoded_again():
    step = format_call_step("book_visit", city="Leeds", day="2019-03-04", start="4 pm", note="word " * 1000)
    team, model = create_team([Completion(text=step[:4096], cut_off=True), step, NO_CALL, "OK."], book_visit)
    assert len((await team.run("Book Leeds")).actions) == 1
    assert [request.max_tokens for request in model.requests[:2]] == [1024, 4096]


async def test_two_tools_can_have_nested_models_with_one_name():
    def create_tool(field_name):
        parameters = create_model("Arguments", item=(create_model("Item", **{field_name: (str, ...)}), ...))
        return tool.read(name=f"add_{field_name}", description="Add.", parameters=parameters.model_json_schema())(
            lambda item: None
        )

    team, model = create_team([REPLY, "Hello."], create_tool("size"), create_tool("text"))
    await team.run("Hello")
    validator = jsonschema_rs.validator_for(model.requests[0].output)
    for name in ("size", "text"):
        assert validator.is_valid({"name": f"add_{name}", "arguments": {"item": {name: "x"}}})


async def test_an_identifier_stays_usable_after_a_compaction():
    @tool.read
    def search_help(query: str) -> str:
        """Search."""
        return "Help text. " * 120

    def get_next_step(request):
        last = request.messages[-1].text
        if not request.grammar or "call-start" not in request.grammar:
            return "Your kettle is order A1001." if "kettle" in last else "Noted."
        if last.endswith("Where is it?"):
            return format_call_step("get_order", order_id="A1001")
        return format_call_step("list_orders") if last == "List" else format_call_step("search_help", query=last[-8:])

    model = ScriptedModel(get_next_step, guided=True, context_window=8192)
    team = Team([Worker("shop", "Shop", tools=[list_orders, search_help, get_order])], model=model, store=":memory:")
    for message in ["List", *(f"Topic {index}" for index in range(30)), "Where is it?"]:
        result = await team.run(message, conversation="c")
    assert [(call.tool, call.outcome) for call in result.calls] == [("get_order", "ok")]
    assert "are shortened" in get_prompt_text(model.requests[-1])
