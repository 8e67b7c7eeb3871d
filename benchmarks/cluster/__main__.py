"""Runs a cluster on this machine: a trial under faults, throughput against workers, and the cost of a turn."""

import argparse
import asyncio
import os
from collections import Counter
from statistics import median

from benchmarks.cluster import load, trial
from benchmarks.cluster.servers import Postgres, Temporal

PARTS = ("trial", "scaling", "costs")
TAKEOVER = 10  # seconds


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "none"


def _trial(postgres: Postgres, temporal: Temporal, short: bool) -> bool:
    plan = ["kill", "freeze", "postgres", "temporal"]
    plan = plan if short else ["kill", "freeze", "kill", *plan[:3], "kill", "freeze", "kill", "temporal", *plan[:2]]
    report = asyncio.run(trial.trial(postgres, temporal, 40 if short else 500, plan))
    print(f"{report.conversations} conversations in {report.seconds:.0f} s; upsets: {_listed(report.upsets)}")
    print(f"replies: {_listed(report.replies)}; {report.rerun} jobs ran more than once")
    print(f"requests sent again: {_listed(report.refusals)}")
    print(f"{report.writes} writes; in doubt: {_listed(report.doubts)}")
    print(f"model calls at once: {report.peak_calls}, with a limit of {trial.MODEL_CALLS}")
    print(f"one user's rounds: {report.greedy_rounds}, with a daily cap of {trial.DAILY_ROUNDS}")
    for fault, times in report.takeovers.items():
        print(f"takeover of {len(times)} turns after a {fault}: median {median(times):.1f} s, most {max(times):.1f} s")
        if max(times) > TAKEOVER:
            report.faults.append(f"a takeover after a {fault} took more than {TAKEOVER} s")
    print(f"{len(report.faults)} faults", *report.faults, sep="\n")
    return not report.faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="40 conversations instead of 500, and less load")
    parser.add_argument("--only", choices=PARTS)
    options, passed = parser.parse_args(), True
    for part in [options.only] if options.only else PARTS:
        with Postgres() as postgres, Temporal() as temporal:
            if part == "trial":
                passed = _trial(postgres, temporal, options.short)
            elif part == "scaling":
                sizes, waves = ((1, 2), 2) if options.short else ((1, 2, 3, 4), 5)
                for size, rate in asyncio.run(load.scaling(postgres, temporal, sizes, waves)).items():
                    print(f"{size} workers of {load.SLOTS} slots: {rate:.2f} turns a second")
            else:
                for name, value in asyncio.run(load.costs(postgres, temporal, 48 if options.short else 600)).items():
                    print(f"{value:8.1f} {name}")
        print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores\n", flush=True)
    raise SystemExit(not passed)


main()
