"""Runs tau2-bench's retail tasks and prints pass^k. Without --model, it checks the grader and calls no model."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

from benchmarks.tau_retail.tasks import Retail
from benchmarks.tau_retail.verify import REFERENCES, verify
from multiagent import ConfigError
from multiagent.cli.suite import play

NOTICE = "This grades the final database only, with this project's tools and customer: it is not the official score."
SHORT = 5


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tau_retail", description=__doc__, epilog=NOTICE)
    parser.add_argument("data", nargs="?", type=Path, help="the folder that has db.json, policy.md and tasks.json")
    parser.add_argument("--model", help="the team's, as PROVIDER:NAME")
    parser.add_argument("--customer-model", help="by default, the team's")
    parser.add_argument("--trials", type=int, default=1, help="of each task: the k of pass^k")
    parser.add_argument("--parallel", type=int, help="trials at a time")
    parser.add_argument("--tasks", nargs="+", default=[], metavar="ID", help="run only these")
    parser.add_argument("--short", action="store_true", help=f"run only the first {SHORT} tasks")
    parser.add_argument("--report", type=Path, help="write the JSON report here")
    parser.add_argument("--html", type=Path, help="write the HTML report here")
    arguments = parser.parse_args()
    for name in ("customer_model", "trials", "parallel", "tasks", "report", "html"):
        if not arguments.model and getattr(arguments, name) != parser.get_default(name):
            parser.error(f"--{name.replace('_', '-')} needs --model")
    return arguments


def _verify(folder: Path, *, named: bool) -> int:
    if missing := [name for name in REFERENCES if not (folder / name).is_file()]:
        print(f"The grader was not checked: {folder} has no {' or '.join(missing)}.")
        print("See benchmarks/tau_retail/README.md.")
        return 2 if named else 0  # `make bench` goes on where the data is absent
    found = asyncio.run(verify(Retail(folder)))
    passed = sum(found.verdicts)
    print(f"Gold actions: {found.actions} in {found.tasks} tasks, checked for upstream's results and hashes")
    print(f"Recorded conversations: {len(found.verdicts)}, graded {passed} true, {len(found.verdicts) - passed} false")
    print(f"Disagreements with upstream: {len(found.disagreements)}", *found.disagreements, sep="\n  ")
    return 1 if found.disagreements else 0


def main() -> int:
    arguments = _arguments()
    default = Path(__file__).parents[2] / os.environ.get("MULTIAGENT_TEST_DATA", "../shared/data") / "tau-retail"
    folder = arguments.data or default.resolve()
    if not arguments.model:
        return _verify(folder, named=bool(arguments.data))
    scenarios = list(Retail(folder).scenarios(arguments.model, arguments.tasks).values())
    code = play(
        scenarios[: SHORT if arguments.short else None],
        customer_model=arguments.customer_model,
        trials=arguments.trials,
        parallel=arguments.parallel,
        report=arguments.report,
        html=arguments.html,
    )
    print(NOTICE)
    return code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ConfigError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
