"""How constrained decoding recovers an argument that the customer gave earlier. The model is scripted."""

from datetime import date, datetime, timedelta

import pytest

from multiagent import tool
from multiagent.models.constrained.prompts import EXTRACTION_PROMPT

from .constrained_steps import (
    NEXT_CALL,
    NO_CALL,
    REPLY,
    book_visit,
    create_call_step,
    create_completion,
    create_team,
    format_call_step,
    get_order,
)

VISIT = {"city": "Leeds", "day": "Monday", "start": "4 pm"}
QUESTION = [format_call_step("book_visit", **VISIT | {"start": None}), "At what time?"]
BOOKED = [NO_CALL, "Booked."]


def create_booking_step(**arguments):
    """Return a call with log probabilities, without which nothing is extracted."""
    return create_completion(format_call_step("book_visit", **VISIT | arguments))


async def send_messages(team, *messages):
    return [await team.run(message, conversation="c1") for message in messages][-1]


def get_extraction_texts(model):
    return [request.messages[-1].text for request in model.requests if request.messages[0].text == EXTRACTION_PROMPT]


async def test_an_argument_that_the_model_omits_after_a_question_keeps_its_value():
    team, _ = create_team([*QUESTION, format_call_step("book_visit", start="4 pm"), *BOOKED], book_visit)
    [action] = (await send_messages(team, "Leeds on Monday", "At four")).actions
    assert (action.arguments["city"], action.arguments["day"]) == ("Leeds", "2019-03-04")


@pytest.mark.parametrize(("value", "expected"), [('"9:00 AM"', "09:00"), ("null", "16:00")])
async def test_an_omitted_argument_takes_the_value_that_the_answer_gives(value, expected):
    question = [format_call_step("book_visit", **VISIT | {"city": None}), "Where?"]
    step = create_completion(format_call_step("book_visit", city="Leeds", day="Monday"))
    team, model = create_team([*question, step, create_completion(value), *BOOKED], book_visit)
    [action] = (await send_messages(team, "Monday at four", "Leeds, at 9 am")).actions
    assert action.arguments["start"].startswith(expected)
    assert get_extraction_texts(model) == ["Customer: Leeds, at 9 am\n\nstart: Book a visit?"]


async def test_an_asked_value_is_extracted_from_the_answer_alone_if_another_argument_is_repeated():
    question = [format_call_step("book_visit", **VISIT | {"city": None, "note": "Ann"}), "Customer: Where?"]
    extractions = [create_completion('"Ann"'), create_completion('"Leeds"')]
    team, _ = create_team([*question, create_booking_step(city=None, note="Ann"), *extractions, *BOOKED], book_visit)
    assert (await send_messages(team, "For Ann, on Monday at four")).reply == "Where?"
    [action] = (await send_messages(team, "Leeds")).actions
    assert action.arguments["city"] == "Leeds"


async def test_an_argument_that_the_model_sets_to_null_after_a_question_is_asked_for():
    team, _ = create_team([*QUESTION, format_call_step("book_visit", **VISIT | {"city": None}), "Where?"], book_visit)
    result = await send_messages(team, "Leeds on Monday", "At four, but somewhere else")
    assert (result.reply, result.actions) == ("Where?", [])


@pytest.mark.parametrize(
    ("answer", "probability", "expected"),
    [("At four", 0.6, "Leeds"), ("At four, in York", 0.6, "York"), ("At four, in the other one", 0.9, "York")],
)
async def test_a_value_changes_after_a_question_only_if_the_answer_has_it_or_it_is_likely(
    answer, probability, expected
):
    step = create_call_step("book_visit", "city", probability, **VISIT | {"city": "York"})
    team, _ = create_team([*QUESTION, step, *BOOKED], book_visit)
    [action] = (await send_messages(team, "Not York, but Leeds, on Monday", answer)).actions
    assert action.arguments["city"] == expected


@pytest.mark.parametrize(
    ("value", "probability", "expected"),
    [('"Monday"', 0.9, ["2019-03-04"]), ('"Monday"', 0.4, []), ("null", 0.9, []), ('"Sunday"', 0.9, [])],
)
async def test_a_missing_value_is_extracted_if_it_is_likely_and_was_said(value, probability, expected):
    steps = [REPLY, "Hello.", create_booking_step(day=None), create_completion((value, probability, {}))]
    team, model = create_team([*steps, *(BOOKED if expected else ["Which day?"])], book_visit)
    result = await send_messages(team, "I am free on Monday", "Book Leeds at four")
    assert [action.arguments["day"] for action in result.actions] == expected
    assert get_extraction_texts(model) == [
        "Customer: I am free on Monday\nCustomer: Book Leeds at four\n\nday: Book a visit?"
    ]


async def test_an_extracted_value_that_another_argument_has_is_asked_for():
    steps = [REPLY, "Hello.", create_booking_step(city=None, note="Ann"), create_completion('"Ann"'), "Which city?"]
    team, _ = create_team(steps, book_visit)
    assert (await send_messages(team, "I am Ann", "Book Monday at four")).reply == "Which city?"


@pytest.mark.parametrize(("value", "expected"), [('"tomorrow"', "2019-03-02"), ("null", "2019-03-11")])
@pytest.mark.parametrize("day", ["2019-03-11", "March 11, 2019"])
async def test_an_extracted_date_replaces_one_that_the_model_computed(day, value, expected):
    steps = [REPLY, "Hello.", create_booking_step(day=day), create_completion(value), *BOOKED]
    team, _ = create_team(steps, book_visit)
    [action] = (await send_messages(team, "Hello", "Book Leeds at four tomorrow")).actions
    assert action.arguments["day"] == expected


@tool.read
def find_slots(day: date) -> list:
    """Find the free times of a day."""
    return ["16:00"]


SEARCHES = [
    *(format_call_step("find_slots", day="the 5th"), NO_CALL, "Four is free on the 5th."),
    *(format_call_step("find_slots", day="the 13th"), NO_CALL, "Four is free on the 13th."),
]


@pytest.mark.parametrize(("message", "expected"), [("Book Leeds", "2019-03-13"), ("Leeds on the 5th", "2019-03-05")])
async def test_an_unlikely_value_that_a_later_call_replaced_is_used_only_if_the_customer_repeats_it(message, expected):
    step = create_call_step("book_visit", "day", 0.6, **VISIT | {"day": "the 5th"})
    team, _ = create_team([*SEARCHES, step, *BOOKED], book_visit, find_slots)
    [action] = (await send_messages(team, "Open on the 5th?", "And the 13th?", message)).actions
    assert action.arguments["day"] == expected


@pytest.mark.parametrize(
    "steps",
    [
        [create_booking_step(day=None), create_completion('"the 5th"')],
        [create_call_step("book_visit", "day", 0.6, **VISIT | {"day": "March 13, 2019"})],
    ],
)
async def test_an_extraction_does_not_bring_back_a_replaced_value(steps):
    team, _ = create_team([*SEARCHES, *steps, *BOOKED], book_visit, find_slots)
    [action] = (await send_messages(team, "Open on the 5th?", "And March 13?", "Book Leeds")).actions
    assert action.arguments["day"] == "2019-03-13"


async def test_a_value_is_not_replaced_by_another_of_the_same_message():
    searches = [
        format_call_step("find_slots", day="the 5th"),
        NEXT_CALL,
        format_call_step("find_slots", day="the 13th"),
    ]
    step = create_call_step("book_visit", "day", 0.6, **VISIT | {"day": "the 5th"})
    team, _ = create_team([*searches, NEXT_CALL, step, *BOOKED], book_visit, find_slots)
    [action] = (await team.run("Check the 5th and the 13th, and book the earlier one in Leeds")).actions
    assert action.arguments["day"] == "2019-03-05"


async def test_an_unlikely_identifier_is_not_changed_back_after_a_question():
    @tool.write(approval="customer")
    def return_order(order_id: str, reason: str) -> None:
        """Return an order."""

    question = [format_call_step("return_order", order_id="A1001", reason=None), "Why?"]
    step = create_call_step("return_order", "order_id", 0.6, order_id="A1002", reason="broken")
    team, _ = create_team([*question, step], return_order)
    [approval] = (await send_messages(team, "Return A1001, not A1002", "I meant the other one. It is broken")).approvals
    assert approval.arguments["order_id"] == "A1002"


async def test_a_likely_value_that_a_later_call_replaced_is_decoded_again_beside_the_last_reply():
    step = create_booking_step(day="the 5th")
    team, model = create_team([*SEARCHES, step, step, *BOOKED], book_visit, find_slots)
    [action] = (await send_messages(team, "Open on the 5th?", "And the 13th?", "The first date, in Leeds")).actions
    assert action.arguments["day"] == "2019-03-05"
    assert "Four is free on the 13th." in model.requests[len(SEARCHES) + 1].messages[-1].text


async def test_nothing_is_extracted_from_the_messages_before_a_write():
    team, model = create_team([create_booking_step(), *BOOKED, create_booking_step(day=None), "When?"], book_visit)
    result = await send_messages(team, "Leeds on Monday at four", "And another visit")
    assert (result.reply, get_extraction_texts(model)) == ("When?", [])


async def test_nothing_is_extracted_from_the_messages_of_an_earlier_day():
    now = datetime(2019, 3, 1)
    steps = [REPLY, "Hello.", create_booking_step(day=None), "When?"]
    team, model = create_team(steps, book_visit, clock=lambda: now)
    await send_messages(team, "I am free tomorrow")
    now += timedelta(days=1)
    result = await send_messages(team, "Book Leeds at four")
    assert (result.reply, get_extraction_texts(model)) == ("When?", [])


@pytest.mark.parametrize(("probability", "expected"), [(0.9, "escalated"), (0.4, "answered")])
async def test_an_unlikely_transfer_to_a_person_is_decoded_again_without_it(probability, expected):
    transfer = create_completion('<tool_call>\n{"name": "', "transfer", "_to", ("_human", probability, {}), '",')
    team, _ = create_team([REPLY, "Hello.", transfer, REPLY, "I do not have it."], get_order)
    assert (await send_messages(team, "Hello", "What is your phone number?")).status == expected
