import json

import pytest

from tests.service.test_api import stream, transcript


@pytest.fixture
async def served(serve, shop):
    return await serve(shop.team, draft=True)


async def drafts(served):
    return [f"/v1/drafts/{item['id']}" for item in await served.operator.read("/v1/inbox") if item["kind"] == "draft"]


async def test_a_reply_is_held_until_it_is_sent_and_then_comes_by_every_way(served):
    ann = served.customer("ann")
    events = [event async for event in stream(ann, "hello")]
    assert events[-1]["held"] and "You said" not in json.dumps([events, await transcript(ann)])
    [draft] = await drafts(served)
    await served.operator.act(f"{draft}/send", text="Hello, Ann")
    later = ann.events("/v1/conversations/c1/events", headers={"Last-Event-ID": events[-1]["last_id"]})
    assert [(e["type"], e["text"]) for e in (await anext(later), await anext(later))] == [
        ("reset", "Hello, Ann"),
        ("reply", "Hello, Ann"),
    ]
    await later.aclose()
    assert (await ann.read(f"/v1/conversations/c1/jobs/{events[0]['id']}"))["reply"]["text"] == "Hello, Ann"
    assert await transcript(ann) == [("customer", "hello"), ("team", "Hello, Ann")]
    assert (await served.operator.post(f"{draft}/send")).status_code == 404


async def test_a_discarded_draft_stays_hidden_when_draft_mode_ends(serve, served, shop):
    await served.customer("ann").say("hello")
    await served.operator.act(f"{(await drafts(served))[0]}/discard")
    await served.stop()
    assert await transcript((await serve(shop.team)).customer("ann")) == [("customer", "hello")]


@pytest.mark.parametrize(
    ("action", "edit", "writes"),
    [
        (None, {}, []),
        ("discard", {}, []),
        ("send", {"text": "Would you like a voucher?"}, []),
        ("send", {"text": "Cancel A1, is that right?"}, ["cancel A1"]),
        ("send", {}, ["cancel A1"]),
    ],
)
async def test_a_yes_confirms_only_a_question_that_was_sent(served, shop, action, edit, writes):
    ann = served.customer("ann")
    await ann.say("cancel A1")
    if action:
        await served.operator.act(f"{(await drafts(served))[0]}/{action}", **edit)
    await ann.read("/v1/conversations/c1")
    await ann.say("yes")
    assert shop.writes == writes
