"""Replay human-written dialogues through a team on the embedded model, and through one Pydantic AI agent."""

import argparse
import asyncio
from statistics import median

from benchmarks.sgd.baseline import run_baseline
from benchmarks.sgd.cached_model import CachedModel
from benchmarks.sgd.corpus import SERVICES, Json, Split, select_dialogues
from benchmarks.sgd.team import run_team


def print_outcome(agent: str, outcome: Json, *, verbose: bool) -> None:
    print(f"{agent} {outcome['id']}: {'passed' if outcome['passed'] else 'FAILED'}", flush=True)
    if verbose:
        for message, reply in outcome["transcript"]:
            print(f"  > {message}\n  < {reply}")
        print(f"  gold: {outcome['gold']}\n  writes: {outcome['writes']}", flush=True)


def print_summary(agent: str, outcomes: list[Json]) -> None:
    passed_count = sum(outcome["passed"] for outcome in outcomes)
    wrong_write_count = sum(outcome["wrong_write_count"] for outcome in outcomes)
    print(f"{agent}: {passed_count} of {len(outcomes)} passed, with {wrong_write_count} wrong writes")
    if token_counts := [count for outcome in outcomes for count in outcome.get("uncached_token_counts", ())]:
        print(f"{agent}: the median of {len(token_counts)} messages has {median(token_counts):g} uncached tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=list(SERVICES), default="frozen")
    parser.add_argument("--agent", choices=["team", "baseline"], help="default: both")
    parser.add_argument("--model", default="local", help="local or local:NAME")
    parser.add_argument("--ids", nargs="+", help="only these of the split's dialogues")
    parser.add_argument("--verbose", action="store_true", help="print the transcripts")
    parser.add_argument("--short", action="store_true", help="the size for CI: the team on one development dialogue")
    options = parser.parse_args()
    split: Split = "development" if options.short else options.split
    dialogues = [d for d in select_dialogues(split) if not options.ids or d["dialogue_id"] in options.ids]
    if not dialogues:
        parser.error(f"the {split} split has none of the dialogues {options.ids}")
    if options.short:
        dialogues, options.agent = [min(dialogues, key=lambda dialogue: len(dialogue["turns"]))], "team"
    for agent in [options.agent] if options.agent else ["team", "baseline"]:
        outcomes = []
        for dialogue in dialogues:
            if agent == "team":
                outcomes.append(asyncio.run(run_team(dialogue, split, CachedModel(options.model))))
            else:
                outcomes.append(run_baseline(dialogue, split, options.model))
            print_outcome(agent, outcomes[-1], verbose=options.verbose)
        print_summary(agent, outcomes)


if __name__ == "__main__":
    main()
