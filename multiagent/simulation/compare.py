"""Whether a suite did worse than a saved run of it."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from multiagent.files.reader import read_text
from multiagent.records.base import Record
from multiagent.records.errors import ConfigError
from multiagent.simulation.results import ScenarioResult, SuiteResult

MAX_BYTES = 2_000_000_000


class Baseline(Record, extra="ignore"):
    """The part of a JSON report that is compared. Its trials are not read, so that their events may be of any age."""

    interrupted: bool
    scenarios: list[ScenarioResult]


def load_baseline(path: Path) -> Baseline:
    try:
        baseline = Baseline.model_validate_json(read_text(path, MAX_BYTES))
    except ValidationError:
        raise ConfigError(f"{path} is not a suite's report. Make one with `multiagent run --report FILE`.") from None
    if baseline.interrupted:
        raise ConfigError(f"{path} is of a run that was interrupted, so it cannot be a baseline.")
    return baseline


def regressions(baseline: Baseline, now: SuiteResult, *, rate_drop: float, token_growth: float) -> Iterator[str]:
    """Each scenario is held to its own rate, so that a gain in one cannot hide a loss in another."""
    earlier = {scenario.name: scenario.metrics for scenario in baseline.scenarios}
    old_tokens = new_tokens = 0.0
    for scenario in now.scenarios:
        old, new = earlier.pop(scenario.name, None), scenario.metrics
        if old is None:
            if not scenario.ok:
                yield f"{scenario.name} is new, and fails"
            continue
        if (old.success.value or 0) - (new.success.value or 0) > rate_drop + 1e-9:
            yield f"{scenario.name} fell from {old.success} to {new.success}"
        if old.success.hits and old.tokens and new.tokens:  # a scenario that failed may have stopped early
            old_tokens, new_tokens = old_tokens + old.tokens, new_tokens + new.tokens
    yield from (f"{name} is in the baseline, and was not run" for name in earlier)
    if new_tokens > old_tokens * (1 + token_growth):
        yield f"tokens rose by {new_tokens / old_tokens - 1:.0%}"
