"""What can go wrong on Postgres and not on SQLite."""

import asyncio
import subprocess
import sys
import time

import psycopg
import pytest

from multiagent import Budget, StoreError, Team, Worker, tool
from multiagent.cluster.fencing import FencedConversations
from multiagent.cluster.limits import SharedLimiter, share_limits
from multiagent.records.errors import ModelError
from multiagent.records.events import Said
from multiagent.service import Options
from multiagent.service.runner import Runner, current_job
from multiagent.service.work import Request, Say
from multiagent.store.conversations import entry
from multiagent.store.database import Uncertain
from multiagent.store.postgres import database as pool
from multiagent.store.postgres import presence
from tests.cluster.conftest import until

pytestmark = pytest.mark.integration


def connect(store, **options):
    return psycopg.connect(store, options="-c search_path=multiagent", **{"autocommit": True, **options})


def waiting_for_a_lock(store):
    with connect(store) as connection:
        return connection.execute("SELECT pid FROM pg_locks WHERE NOT granted").fetchall()


async def test_processes_that_start_together_make_the_tables_once(start):
    results = await asyncio.gather(*(start().run("look A1", conversation="c", user="u") for _ in range(4)))
    assert [result.status for result in results] == ["answered"] * 4


async def test_a_wrong_password_is_said_and_not_shown(desk, store, postgres):
    async with desk.team(store.replace(postgres.password, "hunter2")) as team:
        with pytest.raises(StoreError, match="password authentication failed") as caught:
            await team.inbox()
    assert "hunter2" not in str(caught.value)


async def test_a_newer_format_and_a_foreign_schema_are_refused(start, store):
    await start().inbox()
    with connect(store) as connection:
        connection.execute("UPDATE format SET version = version + 1")
        with pytest.raises(StoreError, match="Upgrade multiagent"):
            await start().inbox()
        connection.execute("DROP TABLE format")
        with pytest.raises(StoreError, match="another program"):
            await start().inbox()


async def test_nul_large_numbers_and_exact_times_survive(start):
    team = start(daily_budget=Budget(tokens=2**40))
    await team.remember("u", "I prefer\0 blue")
    await team.run("look A1 \0?%s", conversation="c", user="u")
    events, database = await team.events("c"), team.store.database
    assert events[0].text == "look A1 \0?%s"
    assert [fact.value for fact in await team.recall("u", "blue\0")] == ["I prefer\0 blue"]
    assert await database.execute("SELECT updated FROM conversations") == [(events[-1].at,)]
    await database.execute("UPDATE spending SET tokens = ?", 2**40)
    assert (await team.run("look A1", user="u")).status == "out_of_budget"


async def test_an_append_that_races_a_takeover_is_fenced(start, store):
    conversations = start().store
    async with conversations.lease("c", "u", 60, create=True) as lease:
        with connect(store, autocommit=False) as thief:
            thief.execute("DELETE FROM tickets")
            append = asyncio.create_task(conversations.append(lease, [entry(Said(seq=1, text="late"))]))
            await until(lambda: append.done() or waiting_for_a_lock(store))
        with pytest.raises(StoreError, match="lost its lease"):
            await append
    assert await conversations.events(lease.row) == []


async def test_a_fast_clock_steals_no_lease(start, monkeypatch):
    first, second, true_time = start().store, start().store, time.time
    async with first.lease("c", "u", 60, create=True) as lease:
        monkeypatch.setattr(time, "time", lambda: true_time() + 3600)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.5), second.lease("c", "u", 60, create=True):
                pass
        await first.append(lease, [entry(Said(seq=1, text="still mine"))])


async def test_one_conversation_holds_up_no_other(start):
    team, release = start(), asyncio.Event()
    loop = asyncio.get_running_loop()
    slow = asyncio.create_task(
        team.store.database.transaction(
            lambda sql: asyncio.run_coroutine_threadsafe(release.wait(), loop).result(), about=team.store.about("a")
        )
    )
    behind = [asyncio.create_task(team.run("look A1", conversation="a")) for _ in range(2 * pool.CONNECTIONS)]
    assert (await team.run("look B1", conversation="b")).status == "answered"
    assert not any(task.done() for task in behind)
    release.set()
    await asyncio.gather(slow, *behind)


async def test_a_commit_of_unknown_outcome_is_not_repeated_and_leaves_no_lease(start, monkeypatch):
    team, query = start(), pool._query
    await team.inbox()

    def lose_the_answer(connection, statement, *parameters):
        rows = query(connection, statement, *parameters)
        if statement == "COMMIT":
            monkeypatch.setattr(pool, "_query", query)
            connection.close()
            raise psycopg.OperationalError("the connection is lost")
        return rows

    monkeypatch.setattr(pool, "_query", lose_the_answer)
    with pytest.raises(Uncertain, match="may have been stored"):
        await team.run("look A1", conversation="c")
    assert await team.store.database.execute("SELECT count(*) FROM tickets") == [(0,)]
    assert await team.store.database.execute("SELECT name FROM conversations") == [("c",)]


async def test_a_lease_outlives_a_restart_and_is_handed_in_after_an_outage(start, postgres, monkeypatch):
    holder = start().store
    async with holder.lease("c", "u", 600, create=True) as lease:
        postgres.stop()
        await asyncio.to_thread(postgres.start)
        await holder.append(lease, [entry(Said(seq=1, text="hello"))])
        monkeypatch.setattr(pool, "RECONNECT_TIMEOUT_SECONDS", 0.2)
        postgres.stop()
    await asyncio.to_thread(postgres.start)
    async with asyncio.timeout(60), start().store.lease("c", "u", 600, create=True):
        pass


async def test_a_new_process_finds_the_unfinished_turns_of_dead_ones(start):
    entered_orders = set()

    async def look(order_id: str):
        """An order's status."""
        entered_orders.add(order_id)
        await asyncio.Event().wait()

    dead, live = start(tool.read(look)), start(tool.read(look))
    turns = [
        asyncio.create_task(dead.run("look A1", conversation="left")),
        asyncio.create_task(live.run("look B2", conversation="held")),
    ]
    try:
        await until(lambda: len(entered_orders) == 2)
        await dead.store.database.aclose()
        assert await start().interrupted() == ["left"]
    finally:
        for turn in turns:
            turn.cancel()
        await asyncio.wait(turns)


async def test_only_a_process_that_sends_heartbeats_is_dead_when_blocked(start, monkeypatch):
    monkeypatch.setattr(presence, "HEARTBEAT_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(presence, "MAX_EVENT_LOOP_DELAY_SECONDS", 0.5)
    worker, library, observer = databases = [start().store.database for _ in range(3)]
    heartbeats = asyncio.create_task(worker.send_heartbeats())
    for database in databases:
        await database.execute("SELECT 1")
    deadline = time.monotonic() + 10
    while all([observer.alive(worker.owner), observer.alive(library.owner)]) and time.monotonic() < deadline:
        time.sleep(0.05)  # blocks the event loop
    assert not observer.alive(worker.owner) and observer.alive(library.owner)
    await until(lambda: observer.alive(worker.owner))
    heartbeats.cancel()


async def test_commits_are_synchronous_whatever_the_default(desk, store):
    async with desk.team(f"{store}?options=-c%20synchronous_commit%3Doff") as team:
        assert await team.store.database.execute("SHOW synchronous_commit") == [("on",)]


async def test_a_daily_cap_holds_across_processes(start, desk):
    teams = [start(daily_budget=Budget(rounds=10)) for _ in range(3)]
    await asyncio.gather(*(team.run("look A1", user="u") for team in teams for _ in range(5)))
    assert len(desk.model.requests) == 10


async def test_a_superseded_attempt_loses_its_lease_and_gets_no_other(start):
    frozen, successor = start(), start()
    frozen.store = FencedConversations(frozen.store.database, frozen.name)
    await frozen.run("look A1", conversation="c")
    jobs, runner = Runner(frozen, Options()).jobs, Runner(successor, Options())
    request = Request(work=Say(text="Hello", by="operator"), mode="submit", hold=False, trace={})
    job = await jobs.start((await jobs.add("c", "j", request, None))[0])
    with current_job.set(job):
        async with frozen.store.lease("c", None, 600, create=False) as lease:
            assert not await runner.work_next("c")
            await frozen.store.database.aclose()
            await until(lambda: runner.work_next("c"))
            with pytest.raises(StoreError, match="lost its lease"):
                await frozen.store.append(lease, [entry(Said(seq=99, text="late"))])
        with pytest.raises(StoreError, match="lost its lease"):
            await frozen.reply("c", "Hello")
    assert [event.type for event in await successor.events("c")].count("operator") == 1


def soon():
    return time.monotonic() + 0.5


def later():
    return time.monotonic() + 50


async def test_requests_and_tokens_are_counted_across_processes(start):
    databases = [start().store.database for _ in range(3)]
    limiters = [SharedLimiter(database, "requests", None, 5, None, timeout=600) for database in databases]
    asked = await asyncio.gather(*(each.acquire(1, later()) for each in limiters * 4), return_exceptions=True)
    assert sum(isinstance(answer, ModelError) for answer in asked) == 7

    first, second = (SharedLimiter(database, "tokens", None, None, 1000, timeout=600) for database in databases[:2])
    release = await first.acquire(900, later())
    with pytest.raises(ModelError):
        await second.acquire(200, soon())
    await release(100)
    await second.acquire(900, later())

    brief = SharedLimiter(databases[0], "brief", None, 1, None, timeout=600, window=1)
    for _ in range(2):
        await brief.acquire(0, later())


async def test_a_dead_process_gives_up_its_place(start):
    databases = [start().store.database for _ in range(2)]
    first, second = (SharedLimiter(database, "model", 1, None, None, timeout=600) for database in databases)
    await first.acquire(0, later())
    with pytest.raises(ModelError):
        await second.acquire(0, soon())
    await databases[0].aclose()
    await second.acquire(0, later())


async def test_a_tool_limit_is_shared(start, desk):
    teams = [start(tool.read(desk.look, per_minute=3)) for _ in range(2)]
    for team in teams:
        share_limits(team)
    await asyncio.gather(*(team.run("look A1") for team in teams * 3))
    assert len(desk.reads) == 3


async def test_the_limit_of_a_tool_that_is_listed_later_is_shared(desk, store):
    class LazyToolset:
        async def tools(self):
            return [tool.read(desk.look, per_minute=3)]

        async def aclose(self):
            pass

    team = Team([Worker("orders", "Orders", tools=[LazyToolset()])], model=desk.model, store=store)
    share_limits(team)
    async with team:
        await asyncio.gather(*(team.run("look A1") for _ in range(6)))
    assert len(desk.reads) == 3


def copy(source, target):
    command = [sys.executable, "-m", "multiagent", "copy-store", source, target]
    return subprocess.run(command, capture_output=True, text=True)


async def test_a_copied_store_carries_on(start, desk, store, postgres):
    async with desk.team("old.db", daily_budget=Budget(rounds=100)) as old:
        await old.remember("u", "I prefer\0 parcels left with the neighbour 邻居")
        waiting = await old.run("refund A1 500", conversation="c", user="u", message_id="m")
        await old.run("look B2", conversation="gone", user="v")
        gone = await old.store.row("gone")
        await old.forget("v")
        events, spending = await old.events("c"), await old.store.database.execute("SELECT * FROM spending")
        assert "another process has it open" in copy("old.db", store).stderr
    await start().inbox()
    with connect(store) as connection:  # a table that only earlier releases create
        connection.execute("CREATE TABLE claims (conversation BIGINT REFERENCES conversations ON DELETE CASCADE)")
    copied = copy("old.db", store)
    assert copied.returncode == 0 and postgres.password not in copied.stdout, copied.stderr

    new = start()
    assert await new.events("c") == events
    assert await new.store.database.execute("SELECT * FROM spending") == spending
    assert len(await new.recall("u", "neighbour")) == 1
    assert await new.run("refund A1 500", conversation="c", user="u", message_id="m") == waiting
    assert (await new.approve(waiting.approvals[0].id)).status == "answered"
    assert desk.writes == ["refund A1 500"]
    await new.run("look C3", conversation="next")
    assert await new.store.row("next") > gone
    assert "not empty" in copy("old.db", store).stderr
    assert "there is no store" in copy("missing.db", store).stderr
