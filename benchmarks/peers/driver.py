"""Takes one measurement inside a framework's own environment, and prints it as a line of JSON."""

import asyncio
import json
import os
import resource
import sys
import time
from collections import Counter
from importlib import import_module
from itertools import count
from typing import Any

from benchmarks.peers.jobs import Job, Json, Say, Setup

BATCHES = 5


def loopback_only(event: str, args: tuple[Any, ...]) -> None:
    """An audit hook for the untimed runs, which ends a framework that reaches for another host."""
    connects = event == "socket.connect" and isinstance(args[1], tuple)
    host = args[0] if event == "socket.getaddrinfo" else args[1][0] if connects else "127.0.0.1"
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print(f"only the mock may be contacted, not {host!r}", file=sys.stderr, flush=True)
        os._exit(1)


class Driver:
    def __init__(self, job: Job, say: Say, port: int) -> None:
        self.job, self.say, self.port = job, say, port
        self.names = (f"c{number}" for number in count())

    async def _turn(self) -> None:
        turn = self.job.turns[0]
        if turn.reply not in (reply := await self.say(next(self.names), turn.message)):
            raise AssertionError(f"wrong reply: {reply[:200]!r}")

    def _check_tools(self, turns: int) -> None:
        expected = {step.tool: turns for part in self.job.turns[0].parts for step in part.steps}
        if (ran := Counter(self.job.ran)) != expected:
            raise AssertionError(f"in {turns} turns, the tools that ran were {dict(ran)}")

    async def once(self) -> Json:
        await self._turn()
        self._check_tools(1)
        return {}

    async def probe(self) -> Json:
        reply = await self.say("probe", self.job.turns[0].message)
        await asyncio.sleep(0.2)  # so that a call which outlives the turn is counted
        return {"reply": reply, "correct": self.job.turns[0].reply in reply, "ran": self.job.ran}

    async def conversation(self) -> Json:
        """Every reply is right, and the one write happens in the turn after it was shown for confirmation."""
        from benchmarks.peers.mock import tell

        confirmed = False
        for number, turn in enumerate(self.job.turns):
            tell(self.port, "/turn", turn=number)
            self.job.ran.clear()
            reply = await self.say("chat", turn.message)
            due = [s.tool for part in turn.parts for s in part.steps if s.tool in self.job.writes and confirmed]
            writes = [name for name in self.job.ran if name in self.job.writes]
            if ("confirm" if turn.pauses else turn.reply) not in reply or writes != due:
                raise AssertionError(f"turn {number + 1} wrote {writes} and replied {reply[:200]!r}")
            confirmed = turn.pauses
        return {}

    async def sequential(self, seconds: float) -> Json:
        """The process's CPU for a turn, on all its threads: the median of batches, after two to warm up."""
        samples, turns = [], 0
        for _ in range(2 + BATCHES):
            done, cpu, start = 0, time.process_time(), time.perf_counter()
            while done < 3 or time.perf_counter() - start < seconds / BATCHES:
                await self._turn()
                done += 1
            samples.append((time.process_time() - cpu) * 1e3 / done)
            turns += done
        self._check_tools(turns)
        return {"cpu_ms": sorted(samples[2:])[BATCHES // 2]}

    async def load(self, users: int, seconds: float, deadline: float) -> Json:
        """Each user starts turn after turn for `seconds`; then those in flight finish."""
        await self._turn()
        turns, start = 0, time.perf_counter()

        async def user() -> None:
            nonlocal turns
            while True:
                await self._turn()
                turns += 1
                if time.perf_counter() - start >= seconds:
                    return

        finished, late = await asyncio.wait([asyncio.create_task(user()) for _ in range(users)], timeout=deadline)
        if late:
            return {"failed": f"{len(late)} turns unfinished after {deadline:g} s"}
        for task in finished:
            task.result()
        self._check_tools(turns + 1)
        return {"turns_per_s": turns / (time.perf_counter() - start)}


async def main(order: Json) -> None:
    if order["guarded"]:
        sys.addaudithook(loopback_only)
    job = import_module(f"benchmarks.peers.jobs.{order['job']}").JOB
    setup = Setup(f"http://127.0.0.1:{order['port']}/v1", **order["setup"])
    say = await import_module(f"benchmarks.peers.frameworks.{order['framework']}").build(job, setup)
    result = await getattr(Driver(job, say, order["port"]), order["mode"])(**order["arguments"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print("\nRESULT", json.dumps(result | {"rss_mb": peak}), flush=True)


async def leave(order: Json) -> None:
    """The interpreter's shutdown is no part of any measurement, and some frameworks' threads would hold it up."""
    try:
        await main(order)
    except Exception:
        sys.excepthook(*sys.exc_info())
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(leave(json.loads(sys.argv[1])))
