"""Whether conversations stay apart when many run at once, and stay quick as they and their store grow.

The model is scripted and takes no time. Small and large are timed in turn, so that a busy machine slows both alike.
"""

import argparse
import asyncio
import re
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.desk import Desk
from multiagent import Budget, Team
from multiagent.store.database import Sql

MARK = re.compile(r"X(\d+)X")


async def crossings(store: str, ledger: Path, count: int) -> list[str]:
    """Each conversation carries its own mark in every value. No prompt, event or write may show another's."""
    desk, faults = Desk(ledger, latency=0.005), []

    async def talk(team: Team, number: int) -> None:
        mark = f"X{number}X"
        for text in (f"I prefer {mark}", f"look A{mark}; cancel B{mark}", "yes"):
            result = await team.run(text, conversation=mark, user=mark, facts={"page": mark})
        if result.status != "answered" or [action.text for action in result.actions] != [f"Cancel order B{mark}"]:
            faults.append(f"{mark} ended {result.status}: {result.reason}")
        if set(MARK.findall(str(await team.events(mark)))) != {str(number)}:
            faults.append(f"{mark} holds another's value")

    async with desk.team(store, deps=lambda user: f"client of {user}", budget=Budget(seconds=3600)) as team:
        await asyncio.gather(*(talk(team, number) for number in range(count)))
    texts = [*(str(request.shown()) for request in desk.model.requests), *map(str, desk.entries)]
    faults += [f"mixed: {text:.200}" for text in texts if len(set(MARK.findall(text))) != 1]
    return faults + [f"{len(desk.entries)} writes"] * (len(desk.entries) != count)


async def fill(team: Team, count: int) -> None:
    """One real conversation with a memory, and copies of its rows for other users."""
    await team.run("refund A1001 20", conversation="seed", user="seed")

    def copy(sql: Sql) -> None:
        numbers = f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
        sql(
            f"{numbers} INSERT INTO conversations (id, team, name, person, recap, updated)"
            " SELECT i, team, hex(randomblob(8)), 'u' || i, recap, updated FROM n, conversations WHERE id = 1"
        )
        sql(f"{numbers} INSERT INTO events SELECT i, seq, turn, type, data FROM n, events WHERE conversation = 1")
        sql(
            f"{numbers} INSERT INTO memories (team, person, kind, conversation, at, text, fact, terms) SELECT team,"
            " 'u' || i, kind, conversation, at, text, fact, hex(randomblob(8)) FROM n, memories WHERE id = 1"
        )

    await team.store.database.transaction(copy)
    await team.aclose()  # which empties the log of that one huge transaction


async def timed(team: Team, text: str, conversation: str, user: str) -> float:
    start = time.perf_counter()
    result = await team.run(text, conversation=conversation, user=user)
    if result.status != "answered":
        raise RuntimeError(f"{text!r} ended {result.status}: {result.reason}")
    return 1000 * (time.perf_counter() - start)


async def by_store_size(folder: Path, sizes: list[int]) -> None:
    desk, times = Desk(folder / "unused"), defaultdict(list)
    teams = {size: desk.team(folder / f"{size}.db") for size in sizes}
    for size, team in teams.items():
        await fill(team, size)
    for number in range(300):
        for size, team in teams.items():
            user = f"u{2 + number * 7919 % (size - 1)}"
            times[size].append(await timed(team, "look A1001", f"new {number}", user))
    for size, team in teams.items():
        print(f"{size:>7,} stored conversations: {statistics.median(times[size]):.2f} ms a turn (median of 300)")
        await team.aclose()


async def by_length(folder: Path, repeats: int) -> None:
    desk, times, tokens = Desk(folder / "unused"), defaultdict(list), defaultdict(list)
    async with desk.team(folder / "long.db") as team:
        for repeat in range(repeats):
            for before in range(-199, 1):  # both end together, and their last five turns hold one summary
                for length in (20, 200):
                    if length + before > 0:
                        desk.model.requests.clear()
                        name = f"{repeat} {length}"
                        took = await timed(team, f"look A{1000 + length + before}", name, name)
                        if before > -5:
                            times[length].append(took)
                            tokens[length].append(max(map(desk.model.input_bound, desk.model.requests)))
    for length, taken in times.items():
        print(
            f"turns {length - 4} to {length}: {statistics.median(taken):.2f} ms a turn (median of {len(taken)}),"
            f" largest prompt {max(tokens[length])} tokens"
        )


async def measure(folder: Path, short: bool) -> bool:
    count = 200 if short else 1000
    faults = await crossings(str(folder / "crowd.db"), folder / "ledger", count)
    print(f"{count:,} concurrent conversations of 3 messages: {len(faults)} faults", *faults[:20], sep="\n")
    await by_store_size(folder, [100, 10_000 if short else 100_000])
    await by_length(folder, 2 if short else 10)
    return bool(faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="smaller sizes; the full run needs 2 GB of disk")
    with tempfile.TemporaryDirectory() as folder:
        raise SystemExit(asyncio.run(measure(Path(folder), parser.parse_args().short)))


if __name__ == "__main__":
    main()
