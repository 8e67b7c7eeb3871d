"""After `forget`, a conversation's name can pass to another user. Nothing may cross between the two."""

import asyncio

from multiagent.records.events import Delta
from multiagent.service import hub

EVENTS_PATH = "/v1/conversations/c1/events"


async def abandon_partial_reply(team, text):
    """Stream `text` in Ann's conversation with no final event, as an interrupted turn does. Return its row."""
    async with team.store.lease("c1", "ann", 60, create=True) as lease:
        for subscriber in team.subscribers:
            subscriber(lease, Delta(text=text))
    return lease.row


async def read_first_chunk(client):
    async with client.stream("GET", EVENTS_PATH) as response:
        return await anext(response.raise_for_status().aiter_text())


async def test_a_partial_reply_does_not_reach_the_next_owner(served, shop):
    await abandon_partial_reply(shop.team, "5 Oak Road")
    assert "Oak Road" in await read_first_chunk(served.customer("ann"))
    await shop.team.forget("ann")
    async with shop.team.store.lease("c1", "bob", 60, create=True):
        assert "Oak Road" not in await read_first_chunk(served.customer("bob"))


async def test_an_abandoned_partial_reply_is_freed(served, shop, monkeypatch):
    monkeypatch.setattr(hub, "PARTIAL_REPLY_TTL_SECONDS", 0.2)
    row = await abandon_partial_reply(shop.team, "5 Oak Road")
    async with asyncio.timeout(10):
        while served.service.hub.get_partial_reply(row):
            await asyncio.sleep(0.02)


async def test_an_open_stream_gets_no_event_of_the_next_owner(serve, shop):
    served = await serve(shop.team, poll=60)
    await abandon_partial_reply(shop.team, "")
    async with asyncio.timeout(10), served.customer("ann").stream("GET", EVENTS_PATH) as response:
        chunks = response.aiter_text()
        await anext(chunks)
        await shop.team.forget("ann")
        await shop.team.run("7 Elm Street", conversation="c1", user="bob")
        async for chunk in chunks:
            assert "Elm Street" not in chunk


async def test_a_waiting_request_gets_no_job_of_the_next_owner(serve, shop):
    served = await serve(shop.team, poll=60)
    body, headers = {"text": "SLOW1", "conversation": "c1"}, {"Idempotency-Key": "k1"}
    request = asyncio.create_task(served.customer("ann").post("/v1/messages", json=body, headers=headers))
    await shop.entered["SLOW1"].wait()
    await shop.team.forget("ann")
    job = await served.customer("bob").say("7 Elm Street", mode="submit", key="k1")
    shop.gates["SLOW1"].set()
    await served.service.dispatcher.drain(10)
    await served.service.dispatcher.wake(job["conversation"])
    assert (await request).status_code == 404
