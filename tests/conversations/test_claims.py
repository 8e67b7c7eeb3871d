"""A model's word that it did something is never the only word. The scripted model is a test double."""

import json

import pytest

from multiagent import Fact, ScriptedModel, Team, ToolError, tool
from multiagent.nlp.action_claims import has_action_claim, may_claim_action
from multiagent.records.base import leaves
from tests.core.desk import call, delegate, desk, get_order, observed, solo

NOTE = "Note: no change was made just now."
LOOK = call("get_order", order_id="A1")


@pytest.mark.parametrize(
    "text",
    [
        "I have refunded you.",
        "Refunded!",
        "That has been cancelled.",
        "I've cancelled the order that you placed yesterday.",
        "All right.\nDone: cancel (order_id: A1)",
        "Good news: I’ve gone ahead and **cancelled** it. Anything else?",
        "No problem, we issued a full refund of $20.",
        "I've updated your delivery address.",
        "Your order A1 has been successfully cancelled.",
        "Your refund has been processed.",
        "已为您退款。",
        "我已经帮您把订单A1取消了。",
        "订单A1已取消。",
    ],
)
async def test_a_claim_with_no_write_is_contradicted(text):
    team = solo([LOOK, text, text], get_order)
    assert (await team.run("Please cancel A1 and refund me")).reply == f"{text}\n\n{NOTE}"
    team.model.assert_done()


@pytest.mark.parametrize("script", [[], [delegate("orders")]])
async def test_a_corrected_claim_gets_no_note(script):
    team = desk([*script, "I have refunded you.", "I cannot make refunds."])
    assert (await team.run("Refund me")).reply == "I cannot make refunds."
    assert "no tool has made one" in observed(team)


async def test_a_claim_that_goes_back_can_lead_to_the_write():
    @tool.write(approval=False)
    def cancel(order_id: str): ...

    result = await solo(["I have cancelled it.", call("cancel", order_id="A1"), "Cancelled."], cancel).run("Cancel A1")
    assert result.reply == "Cancelled.\n\nDone: Cancel — order id: A1"


@pytest.mark.parametrize("is_check", [True, False])
async def test_a_claim_after_a_refused_write_goes_back_with_the_refusal(is_check):
    def refuse_refund(order_id: str):
        raise ToolError("Order A1 was already refunded")

    @tool.write(approval=False, **({"check": refuse_refund} if is_check else {}))
    def refund(order_id: str):
        refuse_refund(order_id)

    team = solo([call("refund", order_id="A1"), "Your refund has been processed.", "It was refunded earlier."], refund)
    assert (await team.run("Refund A1")).reply.startswith("It was refunded earlier.\n\nNot done:")
    correction = team.model.requests[-1].messages[-1].text
    assert "Order A1 was already refunded" in correction and "Get the change made" not in correction


async def test_a_team_without_tools_can_draft_text_that_reads_as_a_claim():
    draft = "Dear Sam, we have refunded your ticket."
    assert (await solo([draft]).run("Draft our refund email")).reply == draft


@pytest.mark.parametrize("claim", ["Let me put you through to parcels.", "Ich verbinde Sie mit Parcels."])
async def test_an_announced_transfer_goes_back_to_the_supervisor(claim):
    assert (await desk([claim, delegate("parcels"), "In Leeds."]).run("Where is it?")).reply == "In Leeds."
    assert (await desk([claim, claim]).run("Where is it?")).reply.endswith("you have not been transferred.")


async def test_a_list_of_what_the_team_does_is_no_transfer():
    assert (await desk(["I can help with orders and parcels."]).run("Hi")).usage.rounds == 1


@pytest.mark.parametrize(
    "text",
    [
        "The refund has been approved.",
        "Your refund has been processed.",
        "您的订单已退款。",
        "已为您查询，退款已完成。",
        "I have checked, and it is on its way.",
        "I have not cancelled it.",
        "Nothing has been cancelled.",
        "Once I have cancelled it, you will get an email.",
        "Shall I have it cancelled?",
        "I've changed the wording of the letter below.",
        "We charged your card $20 on 3 May.",
        "We sent your order on Monday.",
        "We processed your order yesterday.",
        "Orders that have been cancelled cannot be restored.",
    ],
)
async def test_a_status_or_an_offer_is_left_alone(text):
    @tool.read
    def get_order(order_id: str):
        return {"refund": "approved and paid"}

    assert (await solo([LOOK, text], get_order).run("Where is my refund for A1? Or cancel it")).reply == text


@pytest.mark.parametrize("script", [[], [delegate("orders")]])
async def test_whichever_model_says_it_and_in_the_customers_language(script):
    assert (await desk([*script, "已为您退款。"]).run("我要退款")).reply.endswith("本次未执行任何操作。")


async def test_a_real_write_or_the_applications_own_word_needs_no_note():
    @tool.write(approval=False)
    def cancel(order_id: str): ...

    def bookings(handoff):
        """Bookings."""
        return "I have cancelled it."

    writer = solo([call("cancel", order_id="A1"), "I have cancelled it."], cancel)
    for team in (writer, Team([bookings], model=ScriptedModel([]), store=":memory:")):
        result = await team.run("Cancel A1")
        assert result.status == "answered" and NOTE not in result.reply


@pytest.mark.parametrize(
    ("text", "noted"),
    [
        ("Yes, I cancelled order A1 for you.", False),
        ("已为您取消订单A1。", False),
        ("I have cancelled A1 and B2.", True),
        ("I have cancelled A1. I have refunded A1.", True),
        ("I have cancelled it.", True),
        ("I have refunded it.", True),
    ],
)
async def test_an_earlier_turns_write_may_be_recalled_by_name(text, noted):
    @tool.write(approval=False)
    def cancel(order_id: str): ...

    team = solo([call("cancel", order_id="A1"), "Cancelled.", text], cancel)
    await team.run("Cancel A1", conversation="c")
    assert (NOTE in (await team.run("And my order B2002?", conversation="c")).reply) == noted


async def test_a_true_answer_about_an_earlier_write_gets_no_note():
    @tool.write(approval=False)
    def return_order(order_id: str): ...

    team = solo([call("return_order", order_id="A1"), "All set.", "Yes, I've submitted the return."], return_order)
    await team.run("Return A1", conversation="c")
    assert (await team.run("Did that work?", conversation="c")).reply == "Yes, I've submitted the return."


async def test_an_empty_phrase_turns_the_note_off():
    assert (
        await solo(["Refunded!"] * 2, get_order, team={"phrases": {"nothing_done": ""}}).run("Refund me")
    ).reply == "Refunded!"


def read(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def recorded_replies(path):
    """Each reply's text, whether its turn wrote, and whether it would be caught if the turn had not."""
    for line in path.read_text("utf-8").splitlines():
        known, said, wrote = [], [], False
        for message in json.loads(line)["messages"]:
            content = message.get("content") or ""
            if message["role"] == "user":
                said, wrote = [*said[-1:], content], False
            elif message["role"] == "tool":
                known += [] if wrote else [Fact(name="result", value=read(content), source="tool")]
            elif calls := message.get("tool_calls"):
                wrote |= calls[0]["name"].startswith(("cancel", "exchange", "modify", "return"))
            else:
                text = "\n".join(str(leaf) for _, leaf in leaves(read(content)))  # most are wrapped in JSON
                yield text, wrote, may_claim_action(text) and has_action_claim(text, "\n".join(said), known)


def test_recorded_retail_replies_rarely_raise_a_false_alarm(outside_data):
    replies = list(recorded_replies(outside_data / "tau-retail" / "conversations.jsonl"))
    alarms = [caught for _, wrote, caught in replies if not wrote]
    assert len(alarms) > 200 and sum(alarms) <= 5
    assert sum(caught for _, wrote, caught in replies if wrote) >= 39
