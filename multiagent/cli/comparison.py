"""The `compare` command."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from multiagent.cli.output import FAILED, Output, one_line
from multiagent.cli.suite import INTERRUPTED, watch
from multiagent.cli.tables import show_metrics, show_scenarios
from multiagent.records.errors import ConfigError
from multiagent.simulation import Scenario, SuiteResult
from multiagent.simulation.compare import load_baseline, regressions
from multiagent.simulation.subject import Subject
from multiagent.simulation.suite import Options, Suite

Side = tuple[list[Scenario], Options]


def sides(
    load: Callable[[str | None], list[Scenario]], models: list[str], teams: list[str], flat: bool, options: Options
) -> list[tuple[str, Side]]:
    """Each thing to compare, under its title. All are checked before any is paid for."""
    found: list[tuple[str, Side]] = []
    for team in teams or [""]:
        scenarios = load(team or None)
        for model in models or [""]:
            title = model if len(models) > 1 else team or "team"
            # Else each side would also be played by a customer of its own.
            customer = options.get("customer_model") or (models[0] if len(models) > 1 else None)
            found.append((title, (scenarios, options | Options(model=model or None, customer_model=customer))))
    if flat:
        flatten, (scenarios, same) = cache(Subject.flattened), found[0][1]
        found.append(("one agent", ([replace(s, subject=flatten(s.subject)) for s in scenarios], same)))
    if len(dict(found)) < len(found):
        raise ConfigError("the same model or team is given twice.")
    for _, (scenarios, own) in found:
        Suite(scenarios, **own)
    return found


def side_by_side(sides: list[tuple[str, Side]], as_json: bool) -> int:
    out = Output(as_json)
    results: dict[str, SuiteResult] = {}
    for title, (scenarios, options) in sides:
        results[title] = result = watch(scenarios, out, options, quiet=True)
        if result.interrupted:
            break
    if as_json:
        out.json(results)
    else:
        show_scenarios(out, {title: result.scenarios for title, result in results.items()})
        show_metrics(out, {title: result.metrics for title, result in results.items()})
    return INTERRUPTED if result.interrupted else 0


def against(path: Path, side: Side, rate_drop: float, token_growth: float, as_json: bool) -> int:
    out, baseline = Output(as_json), load_baseline(path)
    result = watch(side[0], out, side[1], quiet=as_json)
    found = list(regressions(baseline, result, rate_drop=rate_drop, token_growth=token_growth))
    if as_json:
        out.json({"regressions": found, "result": result})
    else:
        show_scenarios(out, {"baseline": baseline.scenarios, "now": result.scenarios})
        for text in found:
            out.print(("regression: ", "bold red"), one_line(text))
        out.print((f"Regressions: {len(found) or 'none'}", "bold"))
    return INTERRUPTED if result.interrupted else FAILED if found else 0
