"""Recordings of format 1, made at commit cfabfd0, replay on this runtime. pytest also collects each scenario file."""

import json
import shutil
from pathlib import Path

import pytest

from multiagent.simulation import load_scenarios, run_scenario, run_suite

FIXTURES = Path(__file__).parent / "format1"


@pytest.fixture
def directory(tmp_path):
    return Path(shutil.copytree(FIXTURES, tmp_path / "format1"))


def replace_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


async def test_every_fixture_has_format_1_and_passes():
    scenarios = load_scenarios(FIXTURES)
    assert [json.loads(scenario.recording.read_text())["version"] for scenario in scenarios] == [1] * 8
    result = await run_suite(scenarios, mode="replay", trials=3)
    assert [trial.story() for trial in result.trials if not trial.passed] == []
    assert result.models == ["scripted"]


async def test_lines_are_compared_as_format_1_masked_them(directory):
    replace_text(directory / "teams.py", "in dollars", "to a@x.com, b@x.com or 4820193756")
    replace_text(directory / "recordings/follow-ups.json", "in dollars", "to [email], [email] or [phone]")
    assert (await run_scenario(directory / "follow-ups.yaml", mode="replay")).failures == []


async def test_confirmations_get_the_recorded_decisions():
    trial = await run_scenario(FIXTURES / "confirmations.yaml", mode="replay")
    statuses = [turn.result.status for turn in trial.turns]
    assert statuses == ["needs_approval", "answered", "needs_approval", "needs_approval", "answered"]


@pytest.mark.parametrize(
    ("scenario_name", "file_name", "old", "new", "expected_line"),
    [
        ("follow-ups", "teams.py", "in dollars", "in euros", "+Give the balance in euros."),
        ("follow-ups", "teams.py", "Be polite", "Be terse", "+Be terse."),
        ("follow-ups", "teams.py", "Get an account's", "Read the", "+tool get_balance: Read the balance."),
        ("follow-ups", "accounts.json", "20", "21", '+tool: {"balance":21}'),
        ("follow-ups", "accounts.json", "A2", "A3", '-tool: {"balance":20}'),
        ("follow-ups", "follow-ups.yaml", "And in A2?", "Is A2 open?", "+Is A2 open?"),
        ("follow-ups", "follow-ups.yaml", "[welcome]}", "[welcome]}\n  - Bye", "no further call by supervisor"),
        ("simulated-customer", "simulated-customer.yaml", "Close your", "Keep your", "+Keep your account."),
    ],
)
async def test_a_user_change_fails_with_advice(directory, scenario_name, file_name, old, new, expected_line):
    replace_text(directory / file_name, old, new)
    (failure,) = (await run_scenario(directory / f"{scenario_name}.yaml", mode="replay")).failures
    assert failure.key == "recording"
    assert "record again" in failure.expected
    assert expected_line in failure.actual
