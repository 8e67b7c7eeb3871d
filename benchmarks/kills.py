"""Kills a real process with SIGKILL at random points, and checks the store against the back end's own record.

Each process serves three conversations at once, with parallel workers, writes and approvals. The next process takes
over what the last one left, so kills also land in recovery.
"""

import argparse
import asyncio
import logging
import multiprocessing
import random
import signal
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.desk import Desk
from multiagent import StateError, Team
from multiagent.records.events import Event, Said, Thought, ToolEnd, ToolStart

AT_ONCE = 3
LATENCY = 0.01  # the most seconds that a model call, or either half of a write, takes


async def serve(team: Team, desk: Desk, name: str, messages: list[str]) -> None:
    """A customer who resends what was not answered, and an operator who checks the back end. Safe to run again."""
    for number, text in enumerate(messages):
        await team.run(text, conversation=name, user=name, message_id=str(number))
        await team.resume(name)
        while items := [item for item in await team.inbox() if item.conversation == name]:
            item = min(items, key=lambda item: (item.kind != "doubt", getattr(item, "approver", "") == "customer"))
            if item.kind == "doubt":
                await team.settle(item.id, happened=any(entry["key"] == item.key for entry in desk.entries))
            elif item.kind == "escalation":
                await team.hand_back(name)
            elif item.approver == "operator":
                await team.approve(item.id)
            elif number + 1 < len(messages):
                break
            else:  # a write that had not happened is asked for again
                await team.run("yes", conversation=name, user=name, message_id=item.id)


async def faults(team: Team, name: str, entries: list[dict[str, Any]]) -> list[str]:
    """Where a finished conversation's journal, its replies and the back end disagree."""
    events = await team.events(name)
    made = Counter(entry["key"] for entry in entries if entry["user"] == name)
    calls = [e.call for e in events if isinstance(e, ToolEnd) and e.call.writes and e.call.outcome == "ok"]
    replies = "\n".join(event.result.reply for event in events if event.type == "done")
    finished = Counter(
        (e.type, e.path) for e in events if isinstance(e, ToolEnd) or (isinstance(e, Thought) and e.completion)
    )
    checks = {
        "a write was repeated": any(count > 1 for count in made.values()),
        "the journal and the back end differ": made != Counter(call.key for call in calls),
        "a write was not reported": any(f"Done: {call.text}" not in replies for call in calls),
        "a finished step was repeated": any(count > 1 for count in finished.values()),
        "a message was heard twice": max(Counter(e.message_id for e in events if isinstance(e, Said)).values()) > 1,
        "a turn is unfinished": _running(events),
        "a turn failed": any(e.type == "done" and e.result.status in ("failed", "out_of_budget") for e in events),
    }
    return [f"{name}: {fault}" for fault, found in checks.items() if found]


def _running(events: list[Event]) -> bool:
    marks = [event.type for event in events if event.type in ("message", "resumed", "done")]
    return bool(marks) and marks[-1] != "done"


def _script(name: str) -> tuple[list[str], list[str]]:
    """The customer's messages, and the writes that they ask for."""
    writes = [f"refund A{name} 20", f"ship B{name}", f"refund C{name} 500", f"cancel D{name}"]
    return [f"{writes[0]}; {writes[1]}; look E{name}", f"{writes[2]}; {writes[3]}", "yes"], writes


def _victim(store: str, ledger: Path, names: list[str], pipe: Connection) -> None:
    async def main() -> None:
        desk = Desk(ledger, LATENCY)
        team = desk.team(store)
        team.subscribers.append(lambda lease, event: pipe.send_bytes(b""))
        await asyncio.gather(*(serve(team, desk, name, _script(name)[0]) for name in names))

    logging.disable()
    asyncio.run(main())


def _kill(store: str, ledger: Path, names: list[str], chance: random.Random) -> bool:
    """Let a process store a random number of events, wait a random moment, and kill it. False if it finished first."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.desk", "anyio", "filelock"])
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_victim, args=(store, ledger, names, theirs))
    process.start()
    theirs.close()
    with ours:
        try:
            for _ in range(chance.randint(1, 90)):
                ours.recv_bytes()
            time.sleep(chance.random() * LATENCY)
            process.kill()
        except EOFError:
            pass
        process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        raise RuntimeError(f"the process failed by itself, with exit code {process.exitcode}")
    return process.exitcode != 0


@dataclass
class Report:
    mid_turn: Counter[str] = field(default_factory=Counter)  # kills, by the most delicate thing that was under way
    between_turns: int = 0
    conversations: int = 0
    writes: int = 0
    doubts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)


async def _under_way(team: Team, desk: Desk, names: list[str]) -> str | None:
    places, keys = set(), {entry["key"] for entry in desk.entries}
    for name in names:
        try:
            events = await team.events(name)
        except StateError:
            continue
        if _running(events):
            start = max(event.seq for event in events if event.type in ("message", "resumed"))
            places.add("4. between steps")
            for event in {event.path: event for event in events[start:]}.values():
                if isinstance(event, ToolStart) and event.key:
                    places.add("1. in a write, after its effect" if event.key in keys else "2. in a write, before it")
                elif event.type in ("thinking", "tool_start"):
                    places.add("3. in a model call or a read")
    return min(places, default=None)


async def trial(store: str, ledger: Path, kills: int, seed: int = 4) -> Report:
    report, chance, desk = Report(), random.Random(seed), Desk(ledger)
    async with desk.team(store) as team:
        await team.inbox()
        while report.mid_turn.total() < kills:
            names = [str(report.conversations + number) for number in range(AT_ONCE)]
            report.conversations += AT_ONCE
            while report.mid_turn.total() < kills and await asyncio.to_thread(_kill, store, ledger, names, chance):
                if place := await _under_way(team, desk, names):
                    report.mid_turn[place] += 1
                else:
                    report.between_turns += 1
            for name in names:
                await serve(team, desk, name, _script(name)[0])
                await _judge(team, desk, name, report)
        report.faults += [f"{item.conversation}: a {item.kind} is left" for item in await team.inbox()]
    report.writes = len(desk.entries)
    return report


async def _judge(team: Team, desk: Desk, name: str, report: Report) -> None:
    report.faults += await faults(team, name, desk.entries)
    events = await team.events(name)
    doubts = {event.item.id for event in events if event.type == "waiting" and event.item.kind == "doubt"}
    report.doubts.update(event.verdict for event in events if event.type == "decided" and event.id in doubts)
    made = sorted(entry["what"] for entry in desk.entries if entry["user"] == name)
    if made != sorted(_script(name)[1]):
        report.faults.append(f"{name}: the back end has {made}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="20 kills instead of 200")
    parser.add_argument("--store", help="an empty store; by default a scratch SQLite file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = options.store or f"{folder}/desk.db"
        report = asyncio.run(trial(store, Path(folder, "ledger"), 20 if options.short else 200))
    print(f"{report.mid_turn.total()} kills in mid-turn, and {report.between_turns} more between turns")
    for place, count in sorted(report.mid_turn.items()):
        print(f"{count:5} {place[3:]}")
    print(f"{report.conversations} conversations, {report.writes} writes")
    print(f"in doubt: {report.doubts['approved']} had happened, {report.doubts['rejected']} had not")
    print(f"{len(report.faults)} faults", *report.faults, sep="\n")
    raise SystemExit(bool(report.faults))


if __name__ == "__main__":
    main()
