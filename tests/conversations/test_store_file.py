"""The SQLite file itself: full, damaged, newer, or made by an earlier release."""

import gzip
import multiprocessing
import resource
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from benchmarks.desk import Desk
from multiagent import StoreError
from tests.conversations import fixture

C = {"conversation": "c", "user": "ann"}


def fill_the_disk(file, ledger, room, errors):
    team = Desk(ledger).team(file)
    team.run_sync("hello", **C)
    size = file.with_name(f"{file.name}-wal").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + room, resource.RLIM_INFINITY))
    try:
        for number in range(100):
            team.run_sync(f"refund A{number} 20", **C)
    except StoreError as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        team.run_sync("hello", **C)  # the same process goes on once there is room
        errors.put(str(error))


async def test_a_full_disk_gives_a_clear_error_and_no_write_runs_unrecorded(tmp_path, sqlite_file):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.desk", "pytest"])
    errors, doubts = context.SimpleQueue(), 0
    for room in range(20_000, 130_000, 10_000):
        file, desk = sqlite_file.with_name(f"{room}.db"), Desk(tmp_path / f"ledger{room}")
        process = context.Process(target=fill_the_disk, args=(file, desk.ledger, room, errors))
        process.start()
        process.join()
        assert process.exitcode == 0 and not errors.empty()
        message = errors.get()
        assert str(file) in message and "space" in message
        async with desk.team(file) as team:
            recorded = [record.call.key for record in await team.audit("c") if record.call.outcome == "ok"]
            in_doubt = [item.key for item in await team.inbox()]
        assert sorted(entry["key"] for entry in desk.entries) == sorted(recorded + in_doubt)
        doubts += len(in_doubt)
    assert doubts  # the disk did fill between a write and its record


def execute(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize(
    ("damage", "advice"),
    [
        (lambda file: file.write_bytes(b"not a database" * 100), "backup"),
        (lambda file: file.write_bytes(file.read_bytes()[:9000]), "backup"),
        (lambda file: file.write_bytes(file.read_bytes()[:8192].ljust(file.stat().st_size, b"\xff")), "backup"),
        (lambda file: execute(file, "UPDATE events SET data = '{'"), "backup"),
        (lambda file: execute(file, "UPDATE conversations SET recap = '[1'"), "backup"),
        (lambda file: execute(file, "PRAGMA application_id = 7"), "another program"),
        (lambda file: execute(file, "PRAGMA user_version = 99"), "version 99.*Upgrade"),
    ],
)
async def test_a_store_that_cannot_be_read_is_refused(start, desk, sqlite_file, damage, advice):
    async with start() as team:
        await team.run("cancel A1", **C)
    damage(sqlite_file)
    with pytest.raises(StoreError, match=advice):
        await start().run("yes", **C)
    assert desk.writes == []


async def test_the_first_formats_store_opens_and_each_conversation_carries_on(start, desk, sqlite_file, clock):
    sqlite_file.parent.mkdir()
    sqlite_file.write_bytes(gzip.decompress(fixture.FILE.read_bytes()))
    team = start()
    clock.ahead = datetime.fromtimestamp((await team.events("crashed"))[-1].at) - datetime.now()
    items = {item.conversation: item for item in await team.inbox()}

    results = [await team.approve(items["approval"].id), await team.run("yes", conversation="confirm", user="ann")]
    if results[0].approvals:  # under another Python, the tools' code differs, and so they are approved afresh
        results = [
            await team.approve(results[0].approvals[0].id),
            await team.run("yes", conversation="confirm", user="ann"),
        ]
    results.append(await team.settle(items["doubt"].id, happened=True))
    await team.hand_back("escalation")
    results.append(await team.run("look E5", conversation="escalation", user="ann"))
    results.append(await team.run("F6", conversation="question", user="ann"))
    results.append(await team.resume("crashed"))
    results.append(await team.run("refund H8008 30", conversation="memories", user="ann", message_id="1"))
    assert {result.status for result in results} == {"answered"} and await team.inbox() == []
    assert (desk.writes, desk.reads) == (["cancel B2", "refund A1 500"], ["E5", "F6"])
    assert "Done: Refund 20 for G7" in results[5].reply
    assert [fact.value for fact in await team.recall("ann", "H8008")] == ["I prefer email", {"order_id": "H8008"}]
