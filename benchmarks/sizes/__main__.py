"""The CPU time of what users call, at its usual size and ten times that. A command's includes its start."""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from benchmarks.peers.report import shown, table
from benchmarks.sizes import Case, Clock, commands, library

CASES: dict[str, tuple[Case, int, str]] = {  # each with its usual size
    "help": (commands.usage, 0, ""),
    "team": (commands.team_file, 100, "workers in a team file"),
    "suite": (commands.suite, 100, "scenario files"),
    "conversation": (commands.conversation, 50, "turns of a conversation"),
    "reports": (library.reports, 100, "trials"),
    "console": (library.console, 1000, "conversations"),
    "memory": (library.memory, 100, "memories"),
    "router": (library.router, 500, "examples"),
    "fan-out": (library.fan_out, 6, "handoffs at once"),
    "result": (library.large_result, 1, "MB from a tool"),
    "protocols": (library.protocols, 20, "turns at once"),
}


def timed(case: Case, size: int) -> dict[str, float]:
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(case(Path(folder), size, clock))
    return clock.times


def row(name: str, short: bool) -> list[str]:
    case, size, unit = CASES[name]
    timed(case, min(size, 10))  # so that modules are compiled and imported, and models loaded
    usual, large = timed(case, size), timed(case, 10 * size) if size and not short else {}
    cells = [" / ".join(shown(1000 * seconds) for seconds in times.values()) for times in (usual, large)]
    growth = f"{max(large[step] / usual[step] for step in large):.1f}" if large else ""
    return [f"{size:,} {unit}" if size else "", " / ".join(usual), *cells, growth]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sizes", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--short", action="store_true", help="only the usual sizes")
    chosen = parser.parse_args()
    os.environ["NO_PROXY"] = "127.0.0.1"
    head = ["Usual size", "Calls", "CPU ms", "At ten times the size", "Worst growth"]
    with tempfile.TemporaryDirectory() as cache:  # for the router's vectors; models stay where they are
        os.environ |= {"HF_HUB_CACHE": HF_HUB_CACHE, "XDG_CACHE_HOME": cache}
        print(table(head, [row(name, chosen.short) for name in chosen.only]))


if __name__ == "__main__":
    main()
