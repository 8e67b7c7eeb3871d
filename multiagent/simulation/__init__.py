"""Scenarios: conversations with a team, and what must come of them."""

from multiagent.simulation.grading import Observed
from multiagent.simulation.results import Played, SuiteResult, Trial
from multiagent.simulation.scenario import Scenario, load_scenario, load_scenarios, make_scenario
from multiagent.simulation.suite import run_scenario, run_suite
from multiagent.simulation.worlds import JsonWorld

__all__ = [
    "JsonWorld",
    "Observed",
    "Played",
    "Scenario",
    "SuiteResult",
    "Trial",
    "load_scenario",
    "load_scenarios",
    "make_scenario",
    "run_scenario",
    "run_suite",
]
