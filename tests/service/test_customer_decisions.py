"""A customer confirms or declines a write by its approval id."""

import asyncio

import pytest

from multiagent import ScriptedModel, StoreError
from multiagent.service import jobs, service
from tests.service.shop import PROMPT, RESULT, Shop


async def request_approval(client, text="cancel A1", **body):
    [approval] = (await client.say(text, **body))["reply"]["approvals"]
    return approval


async def test_a_reply_carries_the_id_that_confirms_its_write(served, shop):
    ann = served.customer("ann")
    reply = (await ann.say("cancel A1"))["reply"]
    [approval] = reply["approvals"]
    assert reply["confirm"] == ["Cancel A1"]
    assert approval.keys() == {"id", "text", "approver", "expires"}
    assert (await ann.read("/v1/conversations/c1"))["messages"][-1]["approvals"] == [approval]

    job = await ann.act(f"/v1/approvals/{approval['id']}/confirm")
    assert (job["kind"], job["state"], job["result"]) == ("confirm", "done", None)
    assert (job["reply"]["status"], job["reply"]["approvals"], shop.writes) == ("answered", [], ["cancel A1"])
    assert await ann.read(f"/v1/conversations/c1/jobs/{job['id']}") == job
    assert [end.call.approved_by for end in await shop.team.audit("c1")] == ["customer"]


@pytest.mark.parametrize("text", ["cancel A1", "refund A1"])
async def test_declining_closes_the_approval_without_the_write(served, shop, text):
    ann = served.customer("ann")
    approval = await request_approval(ann, text)
    job = await ann.act(f"/v1/approvals/{approval['id']}/decline")
    assert (job["state"], shop.writes, await shop.team.inbox()) == ("done", [], [])


async def test_a_customer_cannot_confirm_for_an_operator(served, shop):
    ann = served.customer("ann")
    approval = await request_approval(ann, "refund A1")
    response = await ann.post(f"/v1/approvals/{approval['id']}/confirm")
    assert (approval["approver"], response.status_code, shop.writes) == ("operator", 409, [])


async def test_the_id_of_a_replaced_question_confirms_nothing(serve, shop):
    calls = [ScriptedModel.call("cancel_order", order_id=order_id) for order_id in ("A1", "A2")]
    ann = (await serve(shop.team.copy(model=ScriptedModel([*calls, "Cancelled."])))).customer("ann")
    stale, current = await request_approval(ann), await request_approval(ann, "Wait, make it A2 instead")
    assert (await ann.post(f"/v1/approvals/{stale['id']}/confirm")).status_code == 404
    await ann.act(f"/v1/approvals/{current['id']}/confirm")
    assert shop.writes == ["cancel A2"]


@pytest.mark.parametrize("action", ["confirm", "decline"])
async def test_another_customer_gets_the_response_for_an_unknown_id(served, shop, action):
    ann, bob, headers = served.customer("ann"), served.customer("bob"), {"Idempotency-Key": "key-1"}
    path = f"/v1/approvals/{(await request_approval(ann))['id']}/{action}"
    expected = await bob.post(f"/v1/approvals/unknown/{action}")
    while_pending = await bob.post(path, headers=headers)
    assert (await bob.post(path, json={"user": "ann"})).status_code == 403
    assert len(await shop.team.inbox()) == 1
    (await ann.post(path, headers=headers)).raise_for_status()
    for response in (while_pending, await bob.post(path, headers=headers)):
        assert (response.status_code, response.json()) == (404, expected.json())


@pytest.mark.parametrize(("user", "other_user"), [("ann", "bob"), ("ann", None), (None, "bob")])
async def test_a_back_end_names_the_conversations_user(served, shop, user, other_user):
    path = f"/v1/approvals/{(await request_approval(served.operator, user=user))['id']}/confirm"
    assert (await served.operator.post(path, json={"user": other_user})).status_code == 404
    await served.operator.act(path, user=user)
    assert shop.writes == ["cancel A1"]


async def test_a_resend_and_a_double_click_write_once(served, shop):
    ann, headers = served.customer("ann"), {"Idempotency-Key": "key-1"}
    path = f"/v1/approvals/{(await request_approval(ann))['id']}/confirm"
    assert (await ann.post(path, headers=headers)).json() == (await ann.post(path, headers=headers)).json()

    path = f"/v1/approvals/{(await request_approval(ann, 'cancel A2', conversation='c2'))['id']}/confirm"
    statuses = sorted(response.status_code for response in await asyncio.gather(ann.post(path), ann.post(path)))
    assert statuses in ([200, 404], [200, 409])
    assert shop.writes == ["cancel A1", "cancel A2"]


async def test_a_decision_streams_only_the_customers_view(served, shop):
    ann = served.customer("ann")
    path = f"/v1/approvals/{(await request_approval(ann))['id']}/confirm?mode=stream"
    events = [event async for event in ann.events(path, "POST")]
    assert {"reply", "job"} <= {event["type"] for event in events} <= {"job", "progress", "delta", "reset", "reply"}
    assert (events[-1]["state"], shop.writes) == ("done", ["cancel A1"])
    assert PROMPT not in str(events) and RESULT not in str(events)


async def test_draft_mode_holds_the_id_and_then_the_decisions_reply(serve, shop):
    served = await serve(shop.team, draft=True)
    ann = served.customer("ann")
    job = await ann.say("cancel A1")
    assert job["reply"] is None
    [draft] = [item for item in await served.operator.read("/v1/inbox") if item["kind"] == "draft"]
    await served.operator.act(f"/v1/drafts/{draft['id']}/send")
    [approval] = (await ann.read(f"/v1/conversations/c1/jobs/{job['id']}"))["reply"]["approvals"]
    job = await ann.act(f"/v1/approvals/{approval['id']}/confirm")
    assert (job["held"], job["reply"], shop.writes) == (True, None, ["cancel A1"])


async def test_decisions_count_against_the_message_rate(serve, shop):
    ann = (await serve(shop.team, rate=1)).customer("ann")
    path = f"/v1/approvals/{(await request_approval(ann))['id']}/confirm"
    response = await ann.post(path)
    if response.status_code == 200:  # the clock's minute changed between the two requests
        response = await ann.post("/v1/messages", json={"text": "hello"})
    assert response.status_code == 429


async def test_an_expired_approval_is_refused_without_internal_detail(serve, store):
    shop = Shop(store, approval_days=1 / 86_400)
    ann = (await serve(shop.team)).customer("ann")
    approval = await request_approval(ann)
    await asyncio.sleep(1.1)
    response = await ann.post(f"/v1/approvals/{approval['id']}/confirm")
    assert (response.status_code, shop.writes) == (409, [])
    assert "was not applied" in response.json()["error"]["message"]


async def test_a_decision_job_that_runs_twice_writes_once(serve, shop, monkeypatch):
    finish_job = jobs.Jobs.finish

    async def fail_first_attempt(self, job, *arguments):
        if job.kind == "confirm" and job.attempts == 1:
            raise StoreError("the disk is full")
        await finish_job(self, job, *arguments)

    monkeypatch.setattr(jobs.Jobs, "finish", fail_first_attempt)
    monkeypatch.setattr(service, "SWEEP", 0.01)
    ann = (await serve(shop.team)).customer("ann")
    job = await ann.act(f"/v1/approvals/{(await request_approval(ann))['id']}/confirm")
    assert (job["state"], job["reply"]["status"], shop.writes) == ("done", "answered", ["cancel A1"])
