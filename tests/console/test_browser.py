"""The console in Chromium. The `page` fixture fails a test in which planted markup becomes an element."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from fastapi import FastAPI
from playwright.async_api import expect

from multiagent import ScriptedModel, Team, Worker
from multiagent.service import Caller, create_app
from tests.console.desk import markup
from tests.service.conftest import TOKEN, Served

pytestmark = pytest.mark.integration


async def visit(page, served, view):
    await page.goto(f"{served.url}/console/#token={TOKEN}")
    await page.get_by_role("navigation").get_by_role("link", name=view).click()


async def click(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def said_to(served, conversation):
    return [
        line["text"] for line in (await served.customer("ann").read(f"/v1/conversations/{conversation}"))["messages"]
    ]


async def test_a_chat_with_its_live_plan_and_its_trace(page, served, desk):
    await visit(page, served, "Try the team")
    assert TOKEN not in page.url
    desk.go_on.clear()
    await page.get_by_label("As user").fill("ann")
    await page.get_by_label("Message as the customer").fill(said := f"everything A1 你好 {markup('customer')}")
    await page.keyboard.press("Enter")
    await expect(page.locator(".line.customer p")).to_have_text(said)
    await expect(page.locator(".node.live .node.live b")).to_have_text(["tracker", "drafter"])
    await page.locator(".node a", has_text="tracker").click()
    desk.go_on.set()
    await expect(page.locator(".line.team p")).to_contain_text(markup("model"))
    await expect(page.locator(".node.good")).to_have_count(6)
    await expect(page.locator("#live")).to_be_hidden()

    facts = page.locator(".handoff[open] .facts tbody tr")  # it has stayed open
    await expect(facts.filter(has_text="get_order").locator(".badge")).to_have_text("Tool")
    await expect(facts.filter(has_text="orders says").locator(".badge")).to_have_text("Model’s report")
    await page.locator(".step summary", has_text="orders says").press("Enter")
    request = desk.model.requests[2]
    assert await page.locator(".step[open] .said pre").last.text_content() == request.messages[-1].text
    await expect(page.locator(".gauge", has_text="Rounds")).to_contain_text(f"{len(desk.model.requests)} of 60")

    await page.get_by_label("Message as the customer").fill("hello")
    await click(page, "Send")
    await expect(page.locator("#trace")).to_contain_text("This turn needed no worker")
    await click(page, "Trace of turn 1")
    await expect(page.locator(".node.good")).to_have_count(6)
    await click(page, "Save as scenario")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download").click()
    assert "user: ann" in Path(await (await download.value).path()).read_text("utf-8")


async def test_a_yes_typed_in_try_the_team_confirms_the_question_on_screen(page, served):
    await visit(page, served, "Try the team")
    for text, expected_reply in (("cancel A4", "Please confirm"), ("yes", "Done:")):
        await expect(page.get_by_label("Message as the customer")).to_have_value("")
        await page.get_by_label("Message as the customer").fill(text)
        await click(page, "Send")
        await expect(page.locator(".line.team p").last).to_contain_text(expected_reply)


async def test_approvals_and_a_write_in_doubt(page, served, desk):
    for number, said in enumerate(["refund A1", "refund A2", "ship A3", "cancel A4"]):
        await served.customer("ann").say(said, f"c{number}")
    await visit(page, served, "Inbox")
    await expect(page.locator("#waiting")).to_have_text("3")  # a customer's own yes is not an operator's to give
    first, second, doubt = (page.locator(".item", has_text=order) for order in ("Refund A1", "Refund A2", "Ship A3"))
    await expect(first.locator("h2")).to_contain_text(markup("model"))
    await page.get_by_label("Sign decisions as").fill("Dana")
    await second.get_by_label("Note").fill("too late")
    await page.keyboard.press("Enter")  # which must not approve
    await first.get_by_role("button", name="Approve").click()
    await expect(page.locator("#waiting")).to_have_text("2")
    await page.mouse.down(click_count=2)  # the rest of a slow double click, where the next card now is
    await page.mouse.up(click_count=2)
    await click(second, "Reject")
    await click(doubt, "It did not happen")
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    await served.stop()
    assert desk.refunds == ["A1"]
    decided = [
        (e.verdict, e.by, e.note) for n in range(3) for e in await desk.team.events(f"c{n}") if e.type == "decided"
    ]
    assert decided == [("approved", "Dana", ""), ("rejected", "Dana", "too late"), ("rejected", "Dana", "")]


async def test_an_escalation_is_answered_and_handed_back(page, served):
    ann, name = served.customer("ann"), "订单 #1?&x"
    await ann.say(f"human {markup('customer')}", name)
    await visit(page, served, "Inbox")
    await expect(page.locator(".item")).to_contain_text(markup("reason"))
    await page.get_by_label("Reply to the customer").fill(markup("operator"))
    await click(page, "Send reply")
    await expect(page.locator("#toast")).to_have_text("Reply sent")
    await expect(page.locator("blockquote bdi")).to_have_text([f"human {markup('customer')}", markup("operator")])
    await page.get_by_role("link", name="Open conversation").click()
    await expect(page.locator(".line.operator p")).to_have_text(markup("operator"))
    await ann.say("thanks", name)
    await expect(page.locator(".line.customer p").last).to_have_text("thanks")
    await page.get_by_label("Reply as an operator").fill("yes")
    await click(page, "Send")
    await expect(page.locator(".line.operator p").last).to_have_text("yes")
    await click(page, "Hand back")
    await expect(page.get_by_role("button", name="Take over")).to_be_visible()
    assert (await ann.say("hello", name))["reply"]["text"] == "Hello."


async def test_a_draft_is_edited_after_signing_in_on_a_phone(page, serve, desk):
    served = await serve(desk.team, draft=True)
    await served.customer("ann").say("look A1")
    await page.set_viewport_size({"width": 375, "height": 700})
    await page.goto(f"{served.url}/console#/inbox")
    for token in ("wrong", TOKEN):
        await page.get_by_label("Operator token").fill(token)
        await page.keyboard.press("Enter")
        await expect(page.locator("#toast")).to_have_text("That token is not accepted.")
    await expect(page.get_by_label("Draft reply")).to_have_value(f"orders says {markup('model')}")
    await page.get_by_label("Draft reply").fill("It ships today.")
    await click(page, "Send to customer")
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert await said_to(served, "c1") == ["look A1", "It ships today."]

    await page.get_by_role("link", name="Overview").click()
    await page.get_by_role("link", name="Answered").click()
    await page.get_by_role("searchbox").fill("nothing like it")
    await expect(page.get_by_text("Nothing matches")).to_be_visible()
    await page.get_by_role("searchbox").fill("SHIPS")
    await page.get_by_role("link", name="look A1").click()
    await expect(page.locator(".line.team p")).to_have_text("It ships today.")
    assert await page.locator("main").evaluate("main => main.scrollWidth <= innerWidth")


async def test_a_reply_streams_and_is_stopped_in_a_mounted_app_that_signs_operators_in(page):
    class Stalling(ScriptedModel):
        async def send(self, request, on_text):
            on_text(markup("model"))
            await asyncio.Event().wait()

    team = Team([Worker("solo", "Everything")], model=Stalling([]), store=":memory:")
    host, app = FastAPI(), create_app(team, authenticate=lambda: Caller("dana", operator=True))
    host.mount("/support", app)
    host.state.service = app.state.service
    async with AsyncExitStack() as stack:
        await page.goto(f"{Served(host, stack).url}/support/console/#/try")
        await page.get_by_label("Message as the customer").fill("hello")
        await click(page, "Send")
        await expect(page.locator("#live p")).to_have_text(markup("model"))
        await expect(page.get_by_label("Sign decisions as")).to_be_hidden()
        await click(page, "Stop")
        await expect(page.locator("#live")).to_be_hidden()
        await expect(page.locator("#trace h2 .badge")).to_have_text("Failed")


async def test_a_long_conversation_opens_at_its_newest_line(page, served, desk):
    for number in range(12):
        await desk.team.run(f"hello {number}", conversation="c1")
    await visit(page, served, "Conversations")
    await page.locator("#found-c1").click()
    await expect(page.locator(".line.customer").last).to_be_in_viewport()
