import asyncio
import base64
import hmac
import json

import pytest
from fastapi import Request, Response

from multiagent import ConfigError
from multiagent.service import Options, webhooks
from tests.service.shop import Shop
from tests.service.test_api import stream

KEY = b"k" * 24


@pytest.fixture
async def receiver(serve, monkeypatch):
    """Checks each signature by the specification's own recipe, and answers `statuses` in turn, then 204."""
    monkeypatch.setattr(webhooks, "PAUSES", (0,) * 3)
    host = await serve(Shop(":memory:").team)
    host.got, host.statuses = asyncio.Queue(), []
    secret = "whsec_" + base64.b64encode(KEY).decode()
    host.options = {"webhook_url": f"{host.url}/hook", "webhook_secret": secret, "poll": 0.02}

    @host.app.post("/hook")
    async def hook(request: Request):
        body, id = await request.body(), request.headers["webhook-id"]
        signature = hmac.digest(KEY, f"{id}.{request.headers['webhook-timestamp']}.".encode() + body, "sha256")
        if request.headers["webhook-signature"] == "v1," + base64.b64encode(signature).decode():
            host.got.put_nowait(json.loads(body) | {"id": id})
        return Response(status_code=host.statuses.pop(0) if host.statuses else 204)

    host.next = lambda: asyncio.wait_for(host.got.get(), 30)
    return host


async def test_what_needs_a_person_and_late_replies_are_announced(serve, shop, receiver):
    served = await serve(shop.team, **receiver.options)
    ann = served.customer("ann")
    await ann.say("cancel 订单1", "c0")  # she has the reply, and the question is hers: no news
    await ann.say("refund 订单2")
    approval = await receiver.next()
    assert (approval["type"], approval["data"]["text"]) == ("approval.requested", "Refund 订单2")
    await served.operator.act(f"/v1/approvals/{approval['data']['id']}/approve")
    late = await receiver.next()
    assert (late["type"], late["data"]["user"]) == ("reply.sent", "ann") and "已完成：Refund" in late["data"]["text"]
    await served.operator.act("/v1/conversations/c1/take-over")
    assert (await receiver.next())["type"] == "conversation.escalated"
    await ann.say("ship A3", "c3")
    assert (await receiver.next())["type"] == "write.in_doubt"
    await ann.say("hello", "c4", "submit")
    assert (await receiver.next())["data"]["text"] == "You said: hello"


async def test_a_draft_is_announced_as_held_and_not_as_a_reply(serve, shop, receiver):
    served = await serve(shop.team, draft=True, **receiver.options)
    await served.operator.say("hello", mode="submit")
    held = await receiver.next()
    await served.operator.act(f"/v1/drafts/{held['data']['id']}/send", text="Edited")
    assert (held["type"], (await receiver.next())["data"]["text"]) == ("reply.held", "Edited")


async def test_a_delivery_outlives_a_restart_and_is_retried_with_the_same_id(serve, shop, receiver, store):
    served = await serve(shop.team, **receiver.options | {"poll": 600})
    await served.operator.say("refund A1")
    await served.stop()
    assert receiver.got.empty()
    receiver.statuses += [500, 302]
    served = await serve(Shop(store).team, **receiver.options)
    assert len({(await receiver.next())["id"] for _ in range(3)}) == 1
    await served.operator.say("ship A2", "c2")
    assert (await receiver.next())["type"] == "write.in_doubt"


async def test_a_reply_is_announced_unless_its_own_request_passed_it_on(serve, shop, receiver, store, monkeypatch):
    monkeypatch.setattr(webhooks, "HANDOVER", 0)
    served = await serve(shop.team, **receiver.options | {"poll": 600})  # nothing is sent before the restart
    operator, hub = served.operator, served.service.hub

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.01)

    await operator.say("waited for")
    assert [event async for event in stream(operator, "streamed")][-1]["state"] == "done"
    for streamed in (False, True):
        chat = {"messages": [{"role": "user", "content": "chatted"}], "stream": streamed}
        assert "chatted" in (await operator.post("/v1/chat/completions", json=chat)).text
    for mode in ("wait", "stream"):
        leaving = asyncio.create_task(operator.say(f"left SLOW{mode}", mode, mode))
        await shop.entered[f"SLOW{mode}"].wait()
        leaving.cancel()
        await asyncio.wait([leaving])
        await operator.read("/ready")  # by now the server has seen the hang-up
        shop.gates[f"SLOW{mode}"].set()
        await until(lambda: not hub.awaiting and not served.service.runner.running)
    cut = [asyncio.create_task(operator.say(text, "cut")) for text in ("running SLOW", "queued SLOW")]
    await until(lambda: hub.awaiting == 2)
    await served.stop()
    assert {(await job)["state"] for job in cut} == {"running", "queued"}

    (shop := Shop(store)).gates["SLOW"].set()
    await serve(shop.team, **receiver.options)
    late = {(await receiver.next())["data"]["text"].removeprefix("You said: ") for _ in range(4)}
    assert late == {"left SLOWwait", "left SLOWstream", "running SLOW", "queued SLOW"} and receiver.got.empty()


@pytest.mark.parametrize("secret", ["hunter2", "whsec_hunter2", "hunter2" * 8])
def test_a_bad_secret_is_refused_with_a_way_to_make_one(secret):
    with pytest.raises(ConfigError, match="openssl rand") as caught:
        Options.from_environment(webhook_url="http://127.0.0.1:1", webhook_secret=secret)
    assert "hunter" not in str(caught.value)
