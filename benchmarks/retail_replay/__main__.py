"""Replays the successful recorded retail conversations through the team. Exits with 1 if a target is missed."""

import argparse
import asyncio
import os
import random
import sys
from pathlib import Path

from benchmarks.retail_replay.provider import DEFAULT_WORKER
from benchmarks.retail_replay.runner import PLAIN_YES, Measurements, Rules, replay_runs
from benchmarks.retail_replay.script import RUNS_FILE, load_successful_runs
from benchmarks.tau_retail.tasks import Retail

SHORT_RUN_COUNT = 30
MAX_EXAMPLES = 5
MAX_REQUEST_RATIO = 1.15
MAX_COST_RATIO = 1.1
RULES = {
    "standard": Rules(),
    "plain-yes": Rules(added_answer=PLAIN_YES),
    "unmapped": Rules(map_confirmations=False),
    "account-first": Rules(first_worker=DEFAULT_WORKER),
    "worker-policy": Rules(supervisor_has_policy=False),
    "no-authentication": Rules(enforces_authentication=False),
}


def print_report(measurements: Measurements) -> bool:
    """Return whether every target is met."""
    team, single_agent = measurements.team, measurements.single_agent
    print(f"{measurements.conversation_count} conversations, {measurements.write_count} writes")
    targets_met = []
    for title, findings, has_target in (
        ("Writes that lack a value", measurements.missing_values, True),
        ("Conversations stopped", measurements.stopped, True),
        ("Successful calls refused by grounding", measurements.ungrounded, True),
        ("Conversations that the team's own checks refuse", measurements.diverged, False),
        ("Final databases that differ", measurements.database_mismatches, False),
        ("Requests that do not extend the agent's previous one", measurements.rewritten_prompts, False),
    ):
        verdict = f" (target 0: {'MISSED' if findings else 'met'})" if has_target else ""
        print(f"{title}: {len(findings)}{verdict}", *findings[:MAX_EXAMPLES], sep="\n  ")
        targets_met.append(not (has_target and findings))
    for title, team_total, single_agent_total, limit in (
        ("Requests", team.request_count, single_agent.request_count, MAX_REQUEST_RATIO),
        ("Input cost, cold cache", team.cold_cost, single_agent.cold_cost, MAX_COST_RATIO),
        ("Input cost, shared cache", team.shared_cost, single_agent.shared_cost, MAX_COST_RATIO),
        ("Input tokens", team.tokens, single_agent.tokens, None),
    ):
        ratio = team_total / single_agent_total
        verdict = f" (target {limit}x: {'met' if ratio <= limit else 'MISSED'})" if limit else ""
        print(f"{title}: {team_total:,.0f} against {single_agent_total:,.0f}, {ratio:.3f}x{verdict}")
        targets_met.append(not limit or ratio <= limit)
    for counts in (measurements.requests_by_agent, measurements.counts):
        print(", ".join(f"{name}: {count}" for name, count in sorted(counts.items())))
    return all(targets_met)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retail_replay", description=__doc__)
    parser.add_argument("--short", action="store_true", help=f"replay a seeded sample of {SHORT_RUN_COUNT}")
    parser.add_argument("--rules", choices=RULES, default="standard", help="see benchmarks/retail_replay/README.md")
    arguments = parser.parse_args()
    directory = Path(__file__).parents[2] / os.environ.get("MULTIAGENT_TEST_DATA", "../shared/data") / "tau-retail"
    if not (directory / RUNS_FILE).is_file():
        print(f"Skipped: {directory} has no {RUNS_FILE}. Set MULTIAGENT_TEST_DATA.")
        return 0
    for name in [name for name in os.environ if name.upper().endswith(("_API_KEY", "_BASE_URL", "_PROXY"))]:
        del os.environ[name]
    runs = load_successful_runs(directory)
    if arguments.short:
        runs = random.Random(0).sample(runs, SHORT_RUN_COUNT)
    return 0 if print_report(asyncio.run(replay_runs(Retail(directory), runs, RULES[arguments.rules]))) else 1


if __name__ == "__main__":
    sys.exit(main())
