"""Placeholders and identifiers across one conversation's outputs, with a scripted test double for the model."""

import logging
import re
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from multiagent import ScriptedModel, Team, Worker, mask, tool
from multiagent.service import Spans
from multiagent.simulation import make_scenario, run_scenario, run_suite
from multiagent.simulation.export import to_scenario
from multiagent.simulation.junit import to_junit
from multiagent.views.report import render

ORDER_ID, PHONE_NUMBER = "4155552671", "2125550188"  # both are valid phone numbers
MESSAGE = f"Send {ORDER_ID} from ann@example.com to bob@example.com or call {PHONE_NUMBER}"


@tool.read
def find_order(order_id: str, email: str):
    return {"owner": "ann@example.com", "recipient": email}


def choose_reply(request):
    if request.messages[-1].role == "tool":
        return request.messages[-1].text
    words = request.scene.handoff.message.split()
    return ScriptedModel.call("find_order", order_id=words[1], email=words[5])


def make_team():
    return Team([Worker("orders", "Orders", tools=[find_order])], model=ScriptedModel(choose_reply), store=":memory:")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a@x.com, b@x.com, A@x.com", "[email], [email_2], [email]"),
        ("(415) 555-2671, +1 415 555 2671, +49 415 555 2671", "[phone], [phone], [phone_2]"),
        ("415-555-2671 x1 or 415-555-2671 x2", "[phone] or [phone_2]"),
        ("4111 1111 1111 1111 is 4111111111111111", "[card] is [card]"),
        (
            "my password is hunter22. api_key=hunter22 密码是abc12345",
            "my password is [key]. api_key=[key] 密码是[key_2]",
        ),
        ("Authorization: Basic YW5uOnNlY3JldA==", "Authorization: Basic [key]"),
        ("a@x.com\\nb@x.com", "[email]\\n[email_2]"),
        ({"a@x.com": 1, "b@x.com": 2}, {"[email]": 1, "[email_2]": 2}),
        (["It is hunter22.", {"passwd": "hunter22"}], ["It is [key].", {"passwd": "[key]"}]),
        (["Try 9876543210", {"homePhone": 9876543210}], ["Try [phone]", {"homePhone": "[phone]"}]),
        ({"order_id": ORDER_ID, "phone": ORDER_ID}, {"order_id": "[phone]", "phone": "[phone]"}),
        (
            {"user_id": "13812345678", "customer_id": "a@x.com", "id": "123-45-6789", "card_id": "4111111111111111"},
            {"user_id": "[phone]", "customer_id": "[email]", "id": "[id]", "card_id": "[card]"},
        ),
    ],
)
def test_each_distinct_value_has_one_placeholder(value, expected):
    assert mask(value) == expected
    assert mask(expected) == expected


@pytest.mark.parametrize(
    "declaration", [{"accountId": ORDER_ID}, f'{{"item_ids": ["1", "{ORDER_ID}"]}}', f"My order ID is {ORDER_ID}"]
)
def test_a_declared_identifier_is_kept_everywhere(declaration):
    assert mask([f"{ORDER_ID} or {PHONE_NUMBER}", declaration]) == [f"{ORDER_ID} or [phone]", declaration]


async def test_logs_keep_identifiers_only_in_their_conversation(caplog):
    caplog.set_level(logging.DEBUG, "multiagent")
    async with make_team() as team:
        await team.run(MESSAGE, conversation="first", facts={"booking_id": ORDER_ID, "contact": PHONE_NUMBER})
        assert f"Send {ORDER_ID} from [email] to [email_2]" in caplog.records[0].getMessage()
        assert PHONE_NUMBER not in caplog.text and "example.com" not in caplog.text
        caplog.clear()
        await team.run(MESSAGE, conversation="second")
    assert ORDER_ID not in caplog.records[0].getMessage()


async def test_spans_keep_an_identifier_that_a_later_call_declares():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    async with make_team() as team:
        Spans(team, provider, content=True)
        await team.run(MESSAGE)
    text = "".join(span.to_json() for span in exporter.get_finished_spans())
    assert set(re.findall(r"Send .*? call \S+?\]", text)) == {
        f"Send {ORDER_ID} from [email] to [email_2] or call [phone]"
    }


@pytest.mark.parametrize("render_report", [render, to_junit])
async def test_reports_keep_identifiers_and_mask_personal_data(render_report):
    scenario = make_scenario("s", team=make_team(), turns=[MESSAGE], expect={"reply_has": "absent"})
    text = render_report(await run_suite([scenario]))
    assert f"Send {ORDER_ID} from [email] to [email_2] or call [phone]" in text
    assert PHONE_NUMBER not in text and "example.com" not in text


async def test_an_exported_scenario_has_consistent_placeholders_and_passes():
    async with make_team() as team:
        events = await team.events((await team.run(MESSAGE)).conversation)
    text = to_scenario(events, team=f"{__name__}:make_team")
    assert f"Send {ORDER_ID} from [email] to [email_2] or call [phone]" in text
    assert "owner: '[email]'" in text and "recipient: '[email_2]'" in text
    Path("incident.yaml").write_text(text, encoding="utf-8")
    assert (await run_scenario("incident.yaml")).failures == []
