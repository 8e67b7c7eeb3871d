"""How fast the shipped scenarios replay, and whether a trial costs more in a larger suite."""

import argparse
import asyncio
import logging
import math
import time
from pathlib import Path

from multiagent.simulation import JsonWorld, load_scenarios, run_suite

FOLDERS = [Path(__file__).parent.parent / "scenarios" / name for name in ("shop", "hotel")]
WORLDS = 200


async def replay(count: int) -> None:
    started, cpu = time.perf_counter(), time.process_time()
    scenarios = [scenario for scenario in load_scenarios(*FOLDERS) if scenario.recording.exists()]
    result = await run_suite(scenarios, mode="replay", trials=math.ceil(count / len(scenarios)))
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    if not result.ok:
        raise SystemExit("The recordings do not replay. Run `make record`.")
    done = len(result.trials)
    print(f"{done:,} trials of {len(scenarios)} scenarios: {seconds:.1f} s, {1000 * cpu / done:.1f} ms of CPU a trial")


def fresh_worlds() -> None:
    world = JsonWorld({"orders": {str(n): {"lines": [{"name": "x" * 80, "price": n}] * 30} for n in range(1000)}})
    started = time.process_time()
    for _ in range(WORLDS):
        with world.fresh() as db:
            db["orders"]["7"]["lines"].clear()
            world.snapshot(db)
    print(
        f"A fresh 3 MB JSON world, one write and a snapshot: {1000 * (time.process_time() - started) / WORLDS:.2f} ms"
    )


if __name__ == "__main__":
    logging.getLogger("multiagent").addHandler(logging.NullHandler())  # injected faults are logged in every trial
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="the size for CI")
    for size in (100,) if parser.parse_args().short else (1000, 10_000):
        asyncio.run(replay(size))
    fresh_worlds()
