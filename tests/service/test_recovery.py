"""Restarts, second processes and failing parts."""

import asyncio

import pytest

from multiagent.records.errors import StoreError
from multiagent.service import runner, service
from multiagent.service.dispatch import Embedded
from multiagent.service.jobs import Jobs
from tests.service.shop import Shop
from tests.service.test_api import stream, text_of, transcript


async def test_shutdown_lets_a_running_turn_end_and_leaves_the_queue_for_the_next_start(serve, shop, store):
    served = await serve(shop.team, grace=60)
    events = stream(served.operator, "first SLOW")
    await anext(events)
    queued = await served.operator.say("second", mode="submit")
    stopping = asyncio.create_task(served.stop())
    while (await served.operator.get("/ready")).status_code == 200:
        pass
    assert (await served.operator.post("/v1/messages", json={"text": "third"})).status_code == 503
    shop.gates["SLOW"].set()
    assert text_of([event async for event in events]) == "You said: first SLOW"
    await stopping
    assert len(shop.model.requests) == 1
    assert (await (await serve(Shop(store).team)).operator.ended(queued))["reply"]["text"] == "You said: second"


async def test_a_turn_that_outlasts_the_grace_is_finished_by_the_next_start(serve, served, shop, store):
    waiting = asyncio.create_task(served.operator.say("hi SLOW"))
    await shop.entered["SLOW"].wait()
    await served.stop()
    assert (await waiting)["state"] == "running"
    (shop := Shop(store)).gates["SLOW"].set()
    again = await serve(shop.team)
    await again.operator.ended(await waiting)
    assert await transcript(again.operator) == [("customer", "hi SLOW"), ("team", "You said: hi SLOW")]


async def test_each_kind_of_job_that_is_run_twice_happens_once(serve, shop, monkeypatch):
    finish, failed = Jobs.finish, set()

    async def fail_first(self, job, *rest):
        if job.number not in failed:
            failed.add(job.number)
            raise StoreError("the disk is full")
        await finish(self, job, *rest)

    monkeypatch.setattr(Jobs, "finish", fail_first)
    monkeypatch.setattr(service, "SWEEP", 0.01)
    operator = (await serve(shop.team, draft=True)).operator
    jobs = [await operator.say("refund A1")]
    ids = {item["kind"]: item["id"] for item in await operator.read("/v1/inbox")}
    jobs += [
        await operator.act(f"/v1/drafts/{ids['draft']}/send"),
        await operator.act(f"/v1/approvals/{ids['approval']}/approve"),
        await operator.act("/v1/conversations/c1/take-over"),
        await operator.act("/v1/conversations/c1/reply", text="Hello"),
        await operator.act("/v1/conversations/c1/hand-back"),
    ]
    assert [job["state"] for job in jobs] == ["done"] * len(failed) and shop.writes == ["refund A1"]
    assert [role for role, _ in await transcript(operator)] == ["customer", "team", "team", "team", "operator"]


async def test_a_message_that_is_always_interrupted_is_given_up(serve, shop, monkeypatch, store):
    monkeypatch.setattr(runner, "MAX_ATTEMPTS", 1)
    served = await serve(shop.team)
    job = await served.operator.say("hi SLOW", mode="submit")
    await shop.entered["SLOW"].wait()
    await served.stop()
    job = await (await serve(Shop(store).team)).operator.ended(job)
    assert (job["state"], job["reply"]["status"]) == ("failed", "failed")


async def test_another_process_queues_follows_and_cancels_but_does_not_take_the_work(serve, shop, store):
    one, other = await serve(shop.team, poll=0.02), await serve((idle := Shop(store)).team, poll=0.02)
    await one.operator.say("first SLOW", mode="submit")
    await shop.entered["SLOW"].wait()
    events = stream(other.operator, "second")
    assert (await anext(events))["state"] == "queued"
    shop.gates["SLOW"].set()
    assert text_of([event async for event in events]) == "You said: second"
    job = await one.operator.say("third SLOW2", mode="submit")
    await shop.entered["SLOW2"].wait()
    await other.operator.act("/v1/conversations/c1/cancel")
    assert (await other.operator.ended(job))["state"] == "cancelled" and idle.model.requests == []


class Unreachable(Embedded):
    async def wake(self, conversation):
        raise OSError("INSIDE")

    remind = wake

    async def check(self):
        raise OSError("INSIDE")


@pytest.mark.parametrize("part", ["dispatcher", "store"])
async def test_work_that_cannot_be_kept_is_refused(serve, shop, part):
    served = await serve(shop.team, dispatcher=Unreachable if part == "dispatcher" else Embedded)
    if part == "store":
        await shop.team.store.database.execute("ALTER TABLE jobs RENAME TO INSIDE")
    ann = served.customer("ann")
    for response in (await ann.post("/v1/messages", json={"text": "hi"}), await ann.get("/ready")):
        assert (response.status_code, response.headers["retry-after"]) == (503, "5")
        assert "INSIDE" not in response.text and "desk.db" not in response.text
    assert part == "store" or await served.service.jobs.backlog() == []
