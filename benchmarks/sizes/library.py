"""Calls in Python, and the console's requests."""

import asyncio
import itertools
from contextlib import chdir
from pathlib import Path
from typing import Any

from httpx import ASGITransport, AsyncClient

from benchmarks.console import REQUESTS, fill, timed
from benchmarks.desk import Desk
from benchmarks.peers.frameworks.multiagent import build
from benchmarks.peers.jobs import Setup, desk
from benchmarks.peers.stages import mock
from benchmarks.sizes import Clock, expect
from multiagent import Budget, ScriptedModel, Team, Worker, tool
from multiagent.service import Options, create_app
from multiagent.simulation import make_scenario, run_suite
from multiagent.simulation.junit import to_junit
from multiagent.views.report import render

call = ScriptedModel.call
PROTOCOLS = {"chat": "Chat", "responses": "Responses", "anthropic": "Anthropic"}
TOPICS = ("order", "refund", "invoice", "password", "parcel", "warranty", "booking", "voucher", "plan", "repair")


def _sentences(topic: str, count: int) -> list[str]:
    openings = ("I need help with", "What happened to", "Please look at", "Can you change", "I want to cancel")
    return [f"{opening} my {topic} number {n}" for n, opening in zip(range(count), itertools.cycle(openings))]


async def reports(folder: Path, size: int, clock: Clock) -> None:
    """One trial in ten fails."""
    team = Desk(folder / "ledger").team(":memory:")
    turns = [{"say": "look A1; look A2", "expect": {"reply_has": ["A2" if n % 10 else "lost"]}} for n in range(size)]
    suite = await run_suite([make_scenario(f"s{n}", team=team, turns=[turn]) for n, turn in enumerate(turns)])
    expect(suite.failed, size // 10)
    writers: dict[str, Any] = {"Report: JSON": type(suite).model_dump_json, "JUnit": to_junit, "HTML": render}
    for name, write in writers.items():
        with clock(name):
            (folder / "report").write_text(write(suite), encoding="utf-8")


async def console(folder: Path, size: int, clock: Clock) -> None:
    async with Desk(folder / "ledger").team(folder / "desk.db") as team:
        await fill(team, size)
        await team.run("look B1", conversation="long")
        app = create_app(team, Options())
        headers = {"Authorization": f"Bearer {app.state.token}"}
        client = AsyncClient(transport=ASGITransport(app), base_url="http://localhost/v1/console/", headers=headers)
        async with app.state.lifespan(), client:
            with clock("Console: first index"):
                while (await timed(client, "conversations"))[-1]:
                    pass
            for name in ("list", "search, found nowhere", "overview of all", "inbox"):
                with clock(name.split()[0].rstrip(",")):
                    (await client.get(REQUESTS[name])).raise_for_status()


async def memory(folder: Path, size: int, clock: Clock) -> None:
    async with Desk(folder / "ledger").team(folder / "desk.db") as team:
        await team.remember("u1", "I prefer decaffeinated coffee")
        for topic in TOPICS:
            for sentence in _sentences(topic, size // len(TOPICS)):
                await team.remember("u1", sentence)
        for step in ("First recall", "next"):
            with clock(step):
                facts = await team.recall("u1", "Which coffee should I order?")
            expect(any("coffee" in fact.value for fact in facts), True)


async def router(folder: Path, size: int, clock: Clock) -> None:
    """The examples differ each time, so that no kept vector is used."""
    each = size // len(TOPICS)
    workers = [Worker(topic, f"Every {topic}", examples=_sentences(f"{folder.name} {topic}", each)) for topic in TOPICS]
    with clock("Router: start"):
        team = Team(workers, model=ScriptedModel([]), store=":memory:", router=True)
        await team.ready()
    with clock("one message"):
        await team.route("Where has my parcel got to?")


async def fan_out(folder: Path, size: int, clock: Clock) -> None:
    async with Desk(folder / "ledger").team(folder / "desk.db", budget=Budget(rounds=200, tokens=10**6)) as team:
        await team.run("look B1; look B2")
        with clock("A turn"):
            result = await team.run("; ".join(f"look A{n}" for n in range(size)))
    expect((result.status, len(result.calls)), ("answered", size))


async def large_result(folder: Path, size: int, clock: Clock) -> None:
    """A turn reads it, searches it and uses an identifier from it. The next turn uses another."""
    rows = [
        {"order_id": f"A{n:07}", "status": "delivered", "note": "Left with a neighbour at number 12, as agreed"}
        for n in range(size * 10_000)
    ]

    @tool.read
    def export() -> list[dict[str, str]]:
        """Every order."""
        return rows

    middle, last = rows[len(rows) // 2]["order_id"], rows[-1]["order_id"]
    steps: list[Any] = [
        call("export"),
        call("read_more", result="r1.0", find=middle),
        call("look", order_id=middle),
        "Done.",
    ]
    model = ScriptedModel([*steps, call("look", order_id=last), "Done."])
    worker = Worker("orders", "Orders", tools=[export, Desk(folder / "ledger").tools["look"]])
    async with Team([worker], model=model, store=folder / "desk.db") as team:
        for step, calls in {"A turn": 3, "the next": 1}.items():
            with clock(step):
                result = await team.run("Where are my orders?", conversation="c1")
            expect([each.outcome for each in result.calls], ["ok"] * calls)


async def protocols(folder: Path, size: int, clock: Clock) -> None:
    """The peer benchmark's desk job, over loopback HTTP."""
    with mock() as port, chdir(folder):
        for protocol, stream in itertools.product(PROTOCOLS, (False, True)):
            say = await build(desk.JOB, Setup(f"http://127.0.0.1:{port}/v1", protocol, stream=stream))
            name, turn = PROTOCOLS[protocol] + " streamed" * stream, desk.JOB.turns[0]
            await say(name, turn.message)
            with clock(name):
                replies = await asyncio.gather(*(say(f"{name} {n}", turn.message) for n in range(size)))
            expect(set(replies), {turn.reply})
