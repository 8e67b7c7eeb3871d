"""The shop's and the hotel's scenarios, on recordings of the embedded model. After a prompt changes: `make record`."""

from dataclasses import replace
from pathlib import Path

import pytest

from multiagent import Tool
from multiagent.records.results import Status
from multiagent.simulation import load_scenarios, run_scenario, run_suite
from multiagent.simulation.format import Query

ROOT = Path(__file__).parents[2]
SCENARIOS = load_scenarios(ROOT / "scenarios/shop", ROOT / "scenarios/hotel")
PASSING = [scenario for scenario in SCENARIOS if not scenario.file.known_failure]


def each(scenarios):
    return pytest.mark.parametrize(
        "scenario", scenarios, ids=lambda s: f"{s.document.path.parent.name}/{s.recording.stem}"
    )


@each(SCENARIOS)
async def test_it_ends_as_its_file_says(scenario):
    result = await run_suite([scenario], mode="replay", trials=3)
    assert result.ok, result.trials[0].story()
    assert result.passed == (0 if scenario.file.known_failure else 3), "known_failure is out of date"
    assert result.models == ["local"]


@each(PASSING)
async def test_it_fails_when_its_tools_are_broken(scenario, monkeypatch):
    reached = []

    async def broken(tool, ctx, values):
        reached.append(tool)

    for method in ("run", "check", "approver"):
        monkeypatch.setattr(Tool, method, broken)
    trial = await run_scenario(scenario, mode="replay")
    # A tool whose result a fault throws away cannot show that it is broken.
    assert not trial.passed or not reached or any("timeout" in fault for fault in trial.faults)


def spoil(key, value):
    """An expectation that cannot hold where the given one does. None if there is no such thing."""
    absent = [{"no_such_tool": {}}]
    match key:
        case "status":
            return [status for status in Status if status not in value]
        case "handoffs":
            return [*value, "no_such_worker"]
        case "calls" | "calls_in_order" | "failed_calls" | "approvals" | "actions":
            return value + absent
        case "reply_has":
            return [["no such text"]]
        case "reply_lacks":
            return [""]
        case "database":
            return [Query(query=check.query, rows=[*check.rows, {}]) for check in value]
        case "database_changed":
            return not value
        case "changes":
            return dict(list(value.items())[1:]) if value else {"no_such_table": 1}
        case "check":
            return [lambda seen: False]
        case "max_rounds":
            return -1
    assert key in ("no_calls", "judge")
    return None


@each(PASSING)
async def test_it_fails_when_any_expectation_is_broken(scenario):
    for place, (_, expect) in enumerate(scenario.expectations()):
        for key in expect.model_fields_set:
            if (wrong := spoil(key, getattr(expect, key))) is not None:
                file = scenario.file.model_copy(update={"turns": [turn.model_copy() for turn in scenario.file.turns]})
                [*file.turns, file][place].expect = expect.model_copy(update={key: wrong})
                trial = await run_scenario(replace(scenario, file=file), mode="replay")
                assert {failure.key for failure in trial.failures} == {key}
