"""Statistics over trials."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import ceil, sqrt
from statistics import NormalDist, fmean

from multiagent.simulation.results import Metrics, Rate, Trial

Z = NormalDist().inv_cdf(0.975)
MAX_K = 16


def rate(outcomes: Iterable[bool | None]) -> Rate:
    counted = [outcome for outcome in outcomes if outcome is not None]
    hits, total = sum(counted), len(counted)
    if not total:
        return Rate(hits=0, total=0, value=None, low=None, high=None)
    centre, spread = hits + Z**2 / 2, Z * sqrt(hits * (total - hits) / total + Z**2 / 4)
    low, high = ((centre + sign * spread) / (total + Z**2) for sign in (-1, 1))
    return Rate(hits=hits, total=total, value=hits / total, low=low if hits else 0, high=high if hits < total else 1)


def pass_k(scenarios: Sequence[Sequence[bool]]) -> dict[int, float]:
    """The unbiased estimate C(passes, k) / C(trials, k), for each k that every scenario has trials for."""
    counts = [(sum(outcomes), len(outcomes)) for outcomes in scenarios]
    chances, found = [1.0] * len(counts), {}
    for k in range(min(MAX_K, min((total for _, total in counts), default=0))):
        chances = [
            chance * max(hits - k, 0) / (total - k) for chance, (hits, total) in zip(chances, counts, strict=True)
        ]
        found[k + 1] = fmean(chances)
    return found


def percentile(values: Sequence[float], share: float) -> float | None:
    """By nearest rank, so that it is a value that occurred."""
    return sorted(values)[ceil(share * len(values)) - 1] if values else None


def measure(everything: Sequence[Trial]) -> Metrics:
    trials = [trial for trial in everything if not trial.customer_failed]
    outcomes = defaultdict(list)
    for trial in trials:
        outcomes[trial.scenario].append(trial.passed)
    turns = [turn for trial in trials for turn in trial.turns]
    seconds = [turn.seconds for turn in turns]
    costs = [trial.usage.cost for trial in trials if trial.usage.cost is not None]
    return Metrics(
        success=rate(trial.passed for trial in trials),
        pass_k=pass_k(list(outcomes.values())),
        worker_accuracy=rate(trial.right_workers for trial in trials),
        tool_accuracy=rate(trial.right_tools for trial in trials),
        judged=rate(judgement.passed for trial in trials for judgement in trial.judgements),
        rounds=fmean(trial.usage.rounds for trial in trials) if trials else None,
        tokens=fmean(trial.usage.tokens for trial in trials) if trials else None,
        cost=fmean(costs) if costs and len(costs) == len(trials) else None,
        first_token=percentile([turn.first_token for turn in turns], 0.5),
        p50_seconds=percentile(seconds, 0.5),
        p95_seconds=percentile(seconds, 0.95),
        customer_failures=len(everything) - len(trials),
        customer_tokens=sum(trial.customer_usage.tokens for trial in everything),
        judge_tokens=sum(trial.judge_usage.tokens for trial in everything),
    )
