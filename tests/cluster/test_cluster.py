"""Replicas and workers, with real Postgres and Temporal."""

import asyncio
import signal
import time
from contextlib import AsyncExitStack

import httpx
import pytest
from httpx_sse import aconnect_sse
from temporalio.client import Client

from benchmarks.cluster import trial
from benchmarks.cluster.load import count_actions
from benchmarks.cluster.nodes import cluster
from benchmarks.cluster.servers import free_port
from multiagent import ConfigError, MultiagentError, StoreError, Team, Worker, tool
from multiagent.cluster import create_replica, run_worker, workflow
from multiagent.cluster.relay import Sender
from multiagent.cluster.temporal import Temporal
from multiagent.records.events import Delta
from multiagent.service import Options
from multiagent.service.jobs import Jobs
from multiagent.service.work import Message, Request
from multiagent.store.postgres import database as pool
from tests.cluster.conftest import until

pytestmark = pytest.mark.integration
OPTIONS = Options(token="t" * 16, grace=0)


@pytest.fixture
async def here(start, temporal):
    """Runs replicas and workers in the test's own loop."""
    async with AsyncExitStack() as stack:

        class Here:
            async def replica(self, address=temporal.address, team=None, **options):
                app = create_replica(team or start(), Options(**vars(OPTIONS) | options), temporal=address)
                await stack.enter_async_context(app.state.lifespan())
                client = httpx.AsyncClient(
                    transport=httpx.ASGITransport(app),
                    base_url="http://localhost",
                    headers={"Authorization": f"Bearer {OPTIONS.token}"},
                )
                client.service = app.state.service
                return await stack.enter_async_context(client)

            def worker(self, team=None, **overrides):
                stop, options = asyncio.Event(), Options(**vars(OPTIONS) | overrides)
                task = asyncio.create_task(run_worker(team or start(), options, temporal=temporal.address, stop=stop))
                stack.push_async_callback(lambda: task)
                stack.callback(stop.set)
                return stop

        yield Here()


async def say(replica, text, mode="wait", **body):
    return await replica.post("/v1/messages", params={"mode": mode}, json={"text": text, "conversation": "c", **body})


async def histories(temporal, team, conversation):
    """Of each run of the conversation's workflow, newest first, once it has ended."""
    client, runs = await Client.connect(temporal.address), []
    id = f"{await Temporal(temporal.address, team.store).queue()}-{await team.store.row(conversation)}"
    await client.get_workflow_handle(id).result()
    run = None
    while run != "":
        runs.append(await client.get_workflow_handle(id, run_id=run).fetch_history())
        run = runs[-1].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return runs


async def test_messages_keep_their_order_across_replicas(here, desk, start, temporal):
    replicas, orders = [await here.replica(), await here.replica()], [f"A{number}" for number in range(8)]
    for number, order in enumerate(orders):
        answer = await say(replicas[number % 2], f"look {order}", "submit", conversation="ann@example.com")
        assert answer.status_code == 202
    here.worker()
    here.worker()
    runs = await histories(temporal, start(), "ann@example.com")
    await until(lambda: len(desk.reads) >= len(orders))
    assert desk.reads == orders
    sent = b"".join(event.SerializeToString() for run in runs for event in run.events)
    assert b'"row"' in sent and b"ann@" not in sent and b"look" not in sent


async def test_an_approval_ends_the_workflow_and_a_later_one_carries_on(here, desk, start, temporal):
    replica = await here.replica()
    here.worker()
    [approval] = (await say(replica, "refund A1 500")).json()["result"]["approvals"]
    await histories(temporal, start(), "c")
    job = (await replica.post(f"/v1/approvals/{approval['id']}/approve", json={})).json()
    assert job["result"]["status"] == "answered" and desk.writes == ["refund A1 500"]


async def test_a_turn_that_outlasts_the_grace_moves_to_another_worker(here, desk, start):
    entered = asyncio.Event()

    async def look(order_id: str):
        """An order's status."""
        entered.set()
        await asyncio.Event().wait()

    replica, stop = await here.replica(), here.worker(start(tool.read(look)))
    asking = asyncio.create_task(say(replica, "refund A1 20; look B2"))
    await until(lambda: entered.is_set() and desk.writes)
    stop.set()
    here.worker()
    assert (await asking).json()["result"]["status"] == "answered"
    assert desk.writes == ["refund A1 20"] and desk.reads == ["B2"]


class BlockingWrite:
    """A `refund` tool that returns once `released` is set."""

    def __init__(self):
        self.orders, self.released = [], asyncio.Event()
        self.tool = tool.write(self.refund, approval=False, confirm="Refund {order_id}")

    async def refund(self, order_id: str):
        """Refund an order."""
        self.orders.append(order_id)
        await self.released.wait()
        return "refunded"


async def test_a_write_keeps_its_result_while_temporal_is_paused(here, start, temporal):
    write, replica, team = BlockingWrite(), await here.replica(), start()
    here.worker(start(write.tool))
    request = asyncio.create_task(say(replica, "refund A1"))
    await until(lambda: write.orders)
    client = Temporal(temporal.address, team.store)
    workflow_id = f"{await client.queue()}-{await team.store.row('c')}"
    async with asyncio.timeout(10):  # the workflow ends while the write is still running
        assert await count_actions(await client.client(), workflow_id) == 2
    temporal.process.send_signal(signal.SIGSTOP)
    try:
        write.released.set()
        assert (await request).json()["result"]["status"] == "answered"
    finally:
        temporal.process.send_signal(signal.SIGCONT)
    assert write.orders == ["A1"] and await team.inbox() == []


async def test_a_full_worker_leaves_jobs_to_another(here, start, temporal):
    write, replica, team = BlockingWrite(), await here.replica(), start()
    here.worker(start(write.tool), concurrency=1)
    await say(replica, "refund A1", "submit")
    await until(lambda: write.orders)
    await say(replica, "refund B2", "submit", conversation="d")
    await asyncio.sleep(0.5)
    here.worker(start(write.tool), concurrency=1)
    await until(lambda: len(write.orders) == 2)
    write.released.set()
    [run] = await histories(temporal, team, "d")
    assert sum(event.HasField("activity_task_started_event_attributes") for event in run.events) == 1


async def test_a_dispatch_moves_on_if_a_takeover_filled_the_worker(here, desk, start, temporal, monkeypatch):
    monkeypatch.setattr("multiagent.service.service.SWEEP", 600)
    monkeypatch.setattr(workflow, "TURNS_PER_RUN", 1)
    write, replica, dead = BlockingWrite(), await here.replica(), start()
    here.worker(start(write.tool), concurrency=1)
    jobs, work = Jobs(dead.store, 10), Message(text="refund A1", user=None, sent_at=time.time())
    await jobs.start((await jobs.add("d", "j", Request(work=work, mode="submit", hold=False, trace={}), None))[0])
    await dead.aclose()
    await until(lambda: write.orders)
    await say(replica, "look B2", "submit")  # received by the poll that was open before the takeover
    await asyncio.sleep(1)
    here.worker()
    await until(lambda: desk.reads)
    write.released.set()
    assert len(await histories(temporal, start(), "c")) == 2


async def test_a_stopping_worker_dispatches_its_queued_jobs_again(here, desk, start, temporal, monkeypatch):
    monkeypatch.setattr("multiagent.service.service.SWEEP", 600)
    write, replica = BlockingWrite(), await here.replica()
    stop = here.worker(start(write.tool), grace=60)
    await say(replica, "refund A1", "submit")
    await say(replica, "look B2", "submit")
    await histories(temporal, start(), "c")
    stop.set()
    await asyncio.sleep(0)
    write.released.set()
    here.worker()
    await until(lambda: desk.reads)


async def test_a_worker_retries_its_job_after_a_store_error(here, start, monkeypatch):
    team, replica = start(), await here.replica()
    transaction, errors = team.store.database.transaction, [StoreError("the connection was lost")]

    async def fail_once(*arguments, **options):
        if errors:
            raise errors.pop()
        return await transaction(*arguments, **options)

    monkeypatch.setattr(team.store.database, "transaction", fail_once)
    here.worker(team)
    assert (await say(replica, "look A1")).json()["result"]["status"] == "answered"
    assert await team.store.database.execute("SELECT attempts FROM jobs") == [(2,)]


async def test_a_replica_keeps_a_partial_reply_from_the_names_next_owner(here, start):
    replica, team = await here.replica(), start()
    hub, sender = replica.service.hub, Sender(team.store)
    await say(replica, "look A1", "submit", user="ann")
    forgotten_row = await team.store.row("c")

    async def relay_text(row, text):
        sender.send_event("c", row, Delta(text=text))
        await sender.flush()
        return hub.get_partial_reply(row)

    await until(lambda: relay_text(forgotten_row, "5 Oak Road"))
    await team.forget("ann")
    await say(replica, "look B2", "submit", user="bob")
    row = await team.store.row("c")
    sender.send_event("c", forgotten_row, Delta(text="5 Oak Road"))  # in the same batch as Bob's text
    await until(lambda: relay_text(row, "Hello"))
    assert "Oak Road" not in hub.get_partial_reply(row)


async def test_a_worker_refuses_a_skewed_clock(start, temporal, monkeypatch):
    get_true_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_true_time() + 60)
    with pytest.raises(ConfigError, match=r"clock differs .* by 60 s"):
        await run_worker(start(), temporal=temporal.address, stop=asyncio.Event())


async def test_work_whose_signal_was_lost_is_found(here, desk):
    replica = await here.replica()
    here.worker()
    work = Message(text="look A1", user=None, sent_at=time.time())
    await replica.service.jobs.add("c", "j", Request(work=work, mode="submit", hold=False, trace={}), None)
    await until(lambda: desk.reads)


async def test_a_replica_needs_no_model(here, store):
    team = Team([Worker("desk", "Answers")], model="local:missing.gguf", store=store)
    with pytest.raises(MultiagentError):
        await team.ready()
    assert (await (await here.replica(team=team)).get("/ready")).status_code == 200


async def test_a_worker_stores_webhooks_that_only_the_replica_knows_of(here):
    replica = await here.replica(webhook_url=f"http://127.0.0.1:{free_port()}", webhook_secret="whsec_" + "k" * 32)
    here.worker()
    await say(replica, "refund A1 500")
    [(body,)] = await replica.service.team.store.database.execute("SELECT body FROM deliveries")
    assert "approval.requested" in body


async def test_a_replica_that_is_stopping_answers_those_who_wait(here):
    replica = await here.replica(grace=60)
    asking = asyncio.create_task(say(replica, "look A1"))
    await until(lambda: replica.service.hub.awaiting)
    stopping = asyncio.create_task(replica.service.drain())
    here.worker()
    assert (await asking).json()["state"] == "done"
    await stopping


@pytest.mark.parametrize("name", ["TEMPORAL_NAMESPACE", "TEMPORAL_API_KEY"])
async def test_a_wrong_temporal_setting_is_named(start, temporal, monkeypatch, name):
    monkeypatch.setenv(name, "wrong")
    with pytest.raises(MultiagentError, match=name):
        await run_worker(start(), temporal=temporal.address, stop=asyncio.Event())


async def test_nothing_is_accepted_without_temporal(here, start):
    nowhere = f"127.0.0.1:{free_port()}"
    replica = await here.replica(nowhere)
    assert (await say(replica, "look A1", "submit")).status_code == 503
    assert (await replica.get("/ready")).status_code == 503
    assert await replica.service.jobs.unfinished("c") == []
    with pytest.raises(MultiagentError, match=f"Temporal at {nowhere}"):
        await run_worker(start(), temporal=nowhere, stop=asyncio.Event())


async def test_nothing_is_accepted_without_postgres(here, postgres, monkeypatch):
    monkeypatch.setattr(pool, "RECONNECT_TIMEOUT_SECONDS", 0.2)
    replica = await here.replica()
    postgres.stop()
    try:
        assert (await say(replica, "look A1", "submit")).status_code == 503
        assert (await replica.get("/ready")).status_code == 503
    finally:
        await asyncio.to_thread(postgres.start)
    assert (await say(replica, "look A1", "submit")).status_code == 202


async def test_any_replica_streams_and_a_rolling_restart_loses_nothing(postgres, temporal):
    async with cluster(postgres, temporal, 0.1) as nodes:
        await nodes.add(replicas=2, workers=1)
        accepting, following = (replica.url for replica in nodes.replicas)
        await nodes.say("hello", "c")
        async with aconnect_sse(nodes.http, "GET", f"{following}/v1/conversations/c/events") as source:
            events, pieces = source.aiter_sse(), []
            while (await anext(events)).event != "done":
                pass
            body = {"text": "look A1", "conversation": "c", "user": "c"}
            asking = asyncio.create_task(nodes.http.post(f"{accepting}/v1/messages?mode=stream", json=body))
            while (event := await anext(events)).event != "done":
                pieces += [event.json()["text"]] if event.event == "delta" else []
            await asking
        assert len(pieces) > 1 and "".join(pieces) == event.json()["result"]["reply"]
        assert 'turns_total{status="answered"} 2' in (await nodes.http.get(nodes.workers[0].url)).text

        nodes.provider.gate.clear()
        running = asyncio.create_task(nodes.say("refund A2 20", "d"))
        await until(nodes.provider.open_calls.total)
        stopping = asyncio.create_task(asyncio.to_thread(nodes.workers[0].stop, signal.SIGTERM))
        await nodes.add(workers=1)
        nodes.provider.gate.set()
        after = await nodes.say("refund A3 20", "e")
        assert await stopping == 0
        assert [job["result"]["status"] for job in (await running, after)] == ["answered"] * 2
        assert nodes.desk.writes == ["refund A2 20", "refund A3 20"]
        assert await nodes.team.store.database.execute("SELECT max(attempts) FROM jobs") == [(1,)]


async def test_a_short_trial(postgres, temporal):
    report = await trial.trial(postgres, temporal, 24, ["kill", "freeze", "postgres", "temporal"])
    assert report.faults == []
    assert report.writes == 48 and report.rerun
