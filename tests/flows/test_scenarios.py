"""The scenario for each shape can pass and can fail. The model is a scripted test double; all else is real."""

import json
from pathlib import Path

import pytest

from multiagent import ScriptedModel
from multiagent.simulation import run_scenario

SCENARIOS = Path(__file__).parents[2] / "scenarios"
call = ScriptedModel.call


def echo(request):
    """Repeat what the tools said, so that a reply is right only if they are."""
    return " ".join(message.text for message in request.messages if message.role == "tool")


def facts(request):
    return str(next(fact for fact in request.scene.handoff.facts if fact.name == "customers"))


def to(worker):
    return call("delegate", worker=worker, goal="Help the customer")


def verdict(passed):
    return json.dumps({"passed": passed, "reason": "Give the figures."})


def ticket(urgent):
    return json.dumps({"category": "product fault", "urgent": urgent, "summary": "A kettle sparks."})


ORDER = call("get_order", order_id="A1003")
SEARCH = call("search_help", question="warranty")
# Each with a script that passes and one that fails.
SCRIPTS = {
    "weekly-report/large-orders": (
        {"draft": ["It went well.", facts], "verdict": [verdict(False), verdict(True)]},
        {"draft": [facts] * 3, "verdict": [verdict(False)] * 3},
    ),
    "triage/urgent-fault": ([ticket(True)], [ticket(False), SEARCH, echo]),
    "nested/cancel-order": (
        [to("after_sales"), to("orders"), call("cancel_order", order_id="A1002"), echo],
        [to("after_sales"), to("orders"), "Cancelled!"],
    ),
    "review/order-total": ([ORDER, "It was $94.", "It was $49."], [ORDER, *["It was $49, less $7."] * 3]),
    "cache/asked-twice": ([SEARCH, echo], [SEARCH, "I do not know."]),
    "analyst/own-orders": (
        [call("list_tables"), call("run_sql", query="SELECT sum(total) FROM my_orders"), echo],
        [call("run_sql", query="SELECT sum(total) FROM orders"), echo],
    ),
    "router/check-stock": ({"inventory": [call("check_stock", product="headphones"), echo]}, ["We have plenty."]),
}
# The router needs the embedding model.
CASES = [pytest.param(name, marks=[pytest.mark.integration] * name.startswith("router")) for name in SCRIPTS]


@pytest.mark.parametrize("name", CASES)
async def test_it_can_pass(name):
    model = ScriptedModel(SCRIPTS[name][0])
    trial = await run_scenario(SCENARIOS / f"{name}.yaml", model=model)
    assert trial.passed, "\n".join(map(str, trial.failures))
    model.assert_done()


@pytest.mark.parametrize("name", CASES)
async def test_it_can_fail(name):
    assert not (await run_scenario(SCENARIOS / f"{name}.yaml", model=ScriptedModel(SCRIPTS[name][1]))).passed
