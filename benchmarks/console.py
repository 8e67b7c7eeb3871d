"""How quickly the console answers with a large store and a long conversation, and what a large report costs.

The model is scripted. CPU is the process's own, with the HTTP client's; "stall" is the most CPU that a request used
without letting other work run.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from httpx import ASGITransport, AsyncClient

from benchmarks.desk import Desk
from multiagent import Team
from multiagent.service import Options, create_app
from multiagent.simulation import make_scenario, run_suite
from multiagent.store.database import Sql
from multiagent.views.report import render

REQUESTS = {
    "list": "conversations",
    "search, found everywhere": "conversations?q=a1001",
    "search, found nowhere": "conversations?q=zebra",
    "overview of all": "overview?period=month",
    "inbox": "inbox",
    "long conversation": "conversations/long",
}


async def fill(team: Team, count: int) -> None:
    """One conversation of two messages, and copies of it over 29 days. One in a hundred has an escalation open."""
    await team.run("look A1001", conversation="seed", facts={"page": "a few sentences' worth of words " * 10})
    await team.run("human", conversation="seed")

    def copy(sql: Sql) -> None:
        sql(
            f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
            " INSERT INTO conversations (id, team, name, person, recap, updated)"
            f" SELECT i, team, hex(randomblob(8)), 'u' || i, recap, updated - ({count} - i) * {29 * 86_400 / count}"
            " FROM n, conversations WHERE id = 1"
        )
        sql(
            "INSERT INTO events SELECT id, seq, turn, type, json_set(data, '$.at', updated)"
            " FROM conversations CROSS JOIN events WHERE id > 1 AND conversation = 1"
        )
        sql(  # as in real traffic, few messages cost the same
            "UPDATE events SET data = json_set(data, '$.result.usage.tokens', 500 + abs(random()) % 5000)"
            " WHERE type = 'done'"
        )
        sql(
            "INSERT INTO inbox SELECT c.id, c.id, kind, json_set(data, '$.id', name, '$.conversation', name)"
            " FROM conversations c CROSS JOIN inbox WHERE c.id % 100 = 0 AND conversation = 1"
        )

    await team.store.database.transaction(copy)


async def timed(client: AsyncClient, path: str) -> tuple[float, float, float, bool]:
    """Seconds, CPU seconds, the longest stall, and whether the index is still behind."""
    began, cpu, stall = time.perf_counter(), time.process_time(), 0.0
    request = asyncio.create_task(client.get(path))
    while not request.done():
        before = time.process_time()
        await asyncio.sleep(0)
        stall = max(stall, time.process_time() - before)
    behind = request.result().raise_for_status().json()["facts"].get("behind", False)
    return time.perf_counter() - began, time.process_time() - cpu, stall, behind


async def console(folder: Path, count: int) -> None:
    async with Desk(folder / "ledger").team(folder / "desk.db", keep_prompts=True) as team:
        await fill(team, count)
        for number in range(200):
            await team.run(f"look B{number}", conversation="long")
        app = create_app(team, Options())
        headers = {"Authorization": f"Bearer {app.state.token}"}
        client = AsyncClient(transport=ASGITransport(app), base_url="http://localhost/v1/console/", headers=headers)
        async with app.state.lifespan(), client:
            calls = [await timed(client, "conversations")]
            while calls[-1][3]:
                calls.append(await timed(client, "conversations"))
            wall, cpu, stalls, _ = zip(*calls, strict=True)
            print(f"{count:,} conversations, and one of 200 turns")
            print(
                f"  first reading: a page in {wall[0]:.1f} s, all in {sum(wall):.1f} s (CPU {sum(cpu):.1f} s),"
                f" stall {statistics.median(stalls) * 1000:.0f} ms"
            )
            for name, path in REQUESTS.items():
                runs = [(await timed(client, path))[:3] for _ in range(7)]
                took, used, stall = (statistics.median(column) * 1000 for column in zip(*runs, strict=True))
                first = runs[0][1] * 1000
                print(f"  {name}: {took:.0f} ms (CPU {used:.0f} ms, at first {first:.0f}), stall {stall:.0f} ms")


async def report(folder: Path, trials: int) -> None:
    turns = ["hello", {"say": "look A1001; look A1002", "expect": {"status": "escalated"}}]
    team = Desk(folder / "ledger").team(":memory:")
    suite = await run_suite([make_scenario(f"s{n}", team=team, turns=turns) for n in range(trials // 10)], trials=10)
    began = time.process_time()
    size = len(render(suite).encode())
    print(f"report of {suite.failed:,} failing trials: CPU {time.process_time() - began:.1f} s, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--conversations", type=int)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(console(Path(scratch), given.conversations or (2_000 if given.short else 100_000)))
        asyncio.run(report(Path(scratch), 100 if given.short else 1000))
