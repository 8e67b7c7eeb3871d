"""Conversations with writes and approvals, while workers are killed and frozen and both servers are restarted."""

import asyncio
import signal
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from benchmarks.cluster.nodes import Cluster, Node, cluster
from benchmarks.cluster.servers import Postgres, Temporal
from benchmarks.kills import faults
from multiagent.store.database import Row
from multiagent.store.postgres.presence import HELD
from multiagent.store.postgres.server import lock_key

AT_ONCE = 24  # conversations
MODEL_CALLS = 12  # at once, over all workers
DAILY_ROUNDS = 30
GREEDY = 24  # conversations of one user, which together ask for more than twice that
FREEZE = 8  # seconds at least: longer than the heartbeat timeout
MAX_FREEZE_SECONDS = 30


@dataclass
class Report:
    conversations: int
    seconds: float = 0
    upsets: Counter[str] = field(default_factory=Counter)
    replies: Counter[str] = field(default_factory=Counter)
    takeovers: dict[str, list[float]] = field(default_factory=dict)  # seconds for each interrupted turn, by fault
    rerun: int = 0
    writes: int = 0
    doubts: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    peak_calls: int = 0
    greedy_rounds: int = 0
    faults: list[str] = field(default_factory=list)


class Trial:
    def __init__(self, nodes: Cluster, postgres: Postgres, temporal: Temporal, report: Report) -> None:
        self.nodes, self.postgres, self.temporal, self.report = nodes, postgres, temporal, report
        self.database = nodes.team.store.database
        self.frozen = asyncio.Lock()
        self.begun = self.allowed = 0  # conversations

    async def converse(self, number: int) -> None:
        """A customer, and an operator who approves and checks the back end. Every other one cancels, with a yes."""
        name = f"c{number}"
        for text in _script(number):
            result = self.count(await self.nodes.say(text, name))
            while items := [item for item in await self.nodes.team.inbox() if item.conversation == name]:
                item = min(items, key=lambda item: item.kind != "doubt")
                result = self.count(await self.attend(item))
            if result != "answered":
                self.report.faults.append(f"{name}: {text!r} ended as {result}")

    async def attend(self, item: Any) -> dict[str, Any]:
        nodes = self.nodes
        if item.kind == "doubt":
            async with self.frozen:  # a frozen worker may yet make the write, so the operator looks once it has woken
                happened = any(entry["key"] == item.key for entry in nodes.desk.entries)
            self.report.doubts["had happened" if happened else "had not"] += 1
            return await nodes.ended(await nodes.submit(f"/v1/doubts/{item.id}/settle", {"happened": happened}))
        if item.kind == "escalation":
            return await nodes.ended(await nodes.submit(f"/v1/conversations/{item.conversation}/hand-back", {}))
        if item.approver == "customer":
            return await nodes.say("yes", item.conversation)
        return await nodes.ended(await nodes.submit(f"/v1/approvals/{item.id}/approve", {}))

    def count(self, job: dict[str, Any]) -> str:
        status = job["result"]["status"] if job.get("result") else job["state"]
        self.report.replies[status] += 1
        if job["state"] != "done":
            self.report.faults.append(f"{job['conversation']}: a job ended as {job['state']}: {job['error']}")
        return status

    async def greedy(self) -> None:
        await self.nodes.say("look G0", "g0", "greedy")
        jobs = await asyncio.gather(*(self.nodes.say(f"look G{n}", f"g{n}", "greedy") for n in range(1, GREEDY)))
        if "out_of_budget" not in [self.count(job) for job in jobs]:
            self.report.faults.append("the daily cap was never reached")

    async def measure_takeovers(self, fault: str, fault_time: float, lock_timeout: float) -> None:
        """Record when each job restarts whose owner loses its liveness lock within `lock_timeout` seconds."""
        statement = "SELECT number, attempts, owner FROM jobs WHERE state = 'running'"
        orphans: set[Row] = set()
        while not orphans and time.monotonic() - fault_time < lock_timeout:
            await asyncio.sleep(0.1)
            jobs = await self.database.execute(statement)
            held = {key for (key,) in await self.database.execute(HELD)}
            orphans = {job for job in jobs if lock_key(job[2]) not in held}
        while orphans:
            await asyncio.sleep(0.1)
            remaining = orphans & set(await self.database.execute(statement))
            seconds = [time.monotonic() - fault_time] * len(orphans - remaining)
            self.report.takeovers.setdefault(fault, []).extend(seconds)
            orphans = remaining

    async def kill(self, worker: Node) -> None:
        kill_time = time.monotonic()
        worker.stop()
        await self.measure_takeovers("kill", kill_time, 1)
        await worker.start()

    async def freeze(self, worker: Node) -> None:
        async with self.frozen:
            worker.process.send_signal(signal.SIGSTOP)
            async with asyncio.timeout(MAX_FREEZE_SECONDS):
                await asyncio.gather(self.measure_takeovers("freeze", time.monotonic(), FREEZE), asyncio.sleep(FREEZE))
            worker.process.send_signal(signal.SIGCONT)
            await asyncio.sleep(2)

    async def restart(self, server: Postgres | Temporal) -> None:
        await asyncio.to_thread(server.stop)
        await asyncio.sleep(2)
        await asyncio.to_thread(server.start)

    def get_busiest_worker(self) -> Node:
        """Return the worker with the most open model calls, since killing an idle one interrupts no turn."""
        return max(self.nodes.workers, key=lambda worker: self.nodes.provider.open_calls[worker.api_key])

    async def upset(self, plan: list[str]) -> None:
        """Each lets in its own share of the conversations, so that it meets work however fast the machine is."""
        for place, what in enumerate(plan):
            earlier, self.allowed = self.allowed, (place + 1) * self.report.conversations // len(plan)
            while self.begun <= earlier or not self.nodes.provider.open_calls.total():
                await asyncio.sleep(0.05)
            self.report.upsets[what] += 1
            if what in ("kill", "freeze"):
                await getattr(self, what)(self.get_busiest_worker())
            else:
                await self.restart(getattr(self, what))

    async def run(self, plan: list[str]) -> None:
        numbers = iter(range(self.report.conversations))

        async def customers() -> None:
            for number in numbers:
                while number >= self.allowed:
                    await asyncio.sleep(0.1)
                self.begun += 1
                await self.converse(number)

        await asyncio.gather(self.upset(plan), self.greedy(), *(customers() for _ in range(AT_ONCE)))

    async def judge(self) -> None:
        report, nodes, entries = self.report, self.nodes, self.nodes.desk.entries
        for number in range(report.conversations):
            report.faults += await faults(nodes.team, name := f"c{number}", entries)
            made = sorted(entry["what"] for entry in entries if entry["user"] == name)
            if made != sorted(_script(number)):
                report.faults.append(f"{name}: the back end has {made}")
        [(unfinished, report.rerun)] = await self.database.execute(
            "SELECT count(*) FILTER (WHERE state != 'done'), count(*) FILTER (WHERE attempts > 1) FROM jobs"
        )
        report.writes, report.refusals = len(entries), nodes.refusals
        report.peak_calls, report.greedy_rounds = nodes.provider.peak, nodes.provider.calls["G"]
        checks = {
            f"{unfinished} accepted jobs are not done": unfinished,
            "the model's limit of calls at once was passed": report.peak_calls > MODEL_CALLS,
            "the daily cap was passed": report.greedy_rounds > DAILY_ROUNDS,
        }
        report.faults += [fault for fault, found in checks.items() if found]


def _script(number: int) -> list[str]:
    return [f"refund A{number + 1000} 20", f"cancel B{number + 1000}" if number % 2 else f"refund B{number + 1000} 500"]


async def trial(postgres: Postgres, temporal: Temporal, conversations: int, plan: list[str]) -> Report:
    """`plan` lists the upsets: kill, freeze, postgres and temporal."""
    report = Report(conversations)
    async with cluster(postgres, temporal, 0.2, at_once=MODEL_CALLS, daily_rounds=DAILY_ROUNDS) as nodes:
        await nodes.add(replicas=2, workers=3)
        running, started = Trial(nodes, postgres, temporal, report), time.monotonic()
        async with asyncio.timeout(240 + 2 * conversations):
            await running.run(plan)
        report.seconds = time.monotonic() - started
        await running.judge()
    return report
