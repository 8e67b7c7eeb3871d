"""Injected faults, and the customer and judge. Every model is a scripted test double."""

import pytest

from multiagent import ScriptedModel
from multiagent.records.errors import ModelError
from multiagent.simulation import run_scenario, run_suite
from tests.simulation.bank import make_team, obey, scenario

ONCE = {"accounts": {"A1": {"balance": 15}}}


@pytest.mark.parametrize(
    ("kind", "outcomes", "seen"),
    [
        ("timeout", ["error", "ok"], "too long"),
        ("error", ["error", "ok"], "unavailable"),
        ("empty", ["ok"], "None"),
        ("junk", ["ok"], "<html>"),
        ("huge", ["ok"], "shard 19999"),
        ("cut_off", ["ok"], "10"),
    ],
)
async def test_a_read_meets_a_fault(kind, outcomes, seen):
    trial = await run_scenario(scenario("balance A1", faults={"tool": "balance", "kind": kind}))
    calls = trial.turns[0].result.calls
    assert (trial.failures, trial.faults) == ([], [f"{kind} in balance"])
    assert [call.outcome for call in calls] == outcomes
    assert seen in str(calls[0].result)


@pytest.mark.parametrize("kind", ["timeout", "cut_off"])
async def test_a_write_whose_answer_is_lost_is_in_doubt_and_not_repeated(kind):
    first = {"say": "credit A1 balance A2", "expect": {"status": "escalated"}}
    turns = first, {"settle": "credit", "happened": True}
    faults = {"tool": "credit", "kind": kind}
    assert (await run_scenario(scenario(*turns, faults=faults, expect={"changes": ONCE}))).failures == []
    (failure,) = (await run_scenario(scenario(first, faults=faults, expect={"no_calls": "credit"}))).failures
    assert failure.key == "no_calls"


@pytest.mark.parametrize(
    ("fault", "status", "strikes"),
    [
        ({"kind": "rate_limit", "times": 3}, "answered", 3),
        ({"kind": "rate_limit", "times": 99}, "failed", 4),
        ({"kind": "malformed"}, "answered", 1),
        ({"kind": "loop"}, "failed", 2),
        ({"kind": "cut_off", "skip": 1}, "answered", 1),
    ],
)
async def test_a_model_meets_a_fault(fault, status, strikes):
    team = make_team().copy(workers=[make_team().workers["writer"]])
    expect = {"changes": {} if fault.get("times") == 99 else ONCE, "status": status}
    trial = await run_scenario(scenario("credit A1", team=team, faults={"model": "writer", **fault}, expect=expect))
    assert (trial.failures, len(trial.faults)) == ([], strikes)


async def test_a_loop_does_not_repeat_the_calls_of_an_earlier_handoff():
    team = make_team().copy(workers=[make_team().workers["reader"]])
    faults = {"model": "reader", "kind": "loop", "times": 1}
    trial = await run_scenario(scenario("balance A1", "balance A2", team=team, faults=faults))
    assert [call.arguments["account_id"] for call in trial.turns[1].result.calls] == ["A2", "A2"]


async def test_rate_limits_reach_the_fallback_and_spare_the_shared_breaker():
    spare = ScriptedModel(obey, name="spare")
    team = make_team(ScriptedModel(obey, retries=0, fallback=spare))
    limited = scenario("Hi", team=team, faults={"model": "*", "kind": "rate_limit"})
    result = await run_suite([limited, scenario("Hi", team=team, name="calm")], trials=20)
    assert result.ok
    assert [trial.models for trial in result.trials] == [["spare"]] * 20 + [["scripted"]] * 20


async def test_a_fault_that_never_strikes_fails():
    (failure,) = (await run_scenario(scenario("Hi", faults={"tool": "credit", "kind": "error"}))).failures
    assert failure.actual == "it never struck"


async def test_chance_depends_on_the_seed_and_not_on_scheduling():
    faults = [
        {"tool": "*", "kind": "junk", "probability": 0.3},
        {"model": "*", "kind": "rate_limit", "probability": 0.1},
    ]
    risky = scenario("balance A1 balance A2 credit A3", faults=faults, stubs={"credit": {"returns": 1}})

    async def struck(**options):
        trials = (await run_suite([risky], trials=40, **options)).trials
        return [(t.faults, sorted(str((c.arguments, c.result)) for c in t.turns[0].result.calls)) for t in trials]

    first = await struck(parallel=1)
    assert first == await struck(parallel=16) != await struck(seed=1)
    assert 20 < sum("junk" in fault for faults, _ in first for fault in faults) < 52  # of 120 calls


CUSTOMER = {"goal": "Get A1 credited", "facts": {"pin": 4711}, "change_of_mind": {"after": 1, "goal": "Close A2"}}


async def test_a_model_plays_the_customer():
    player = ScriptedModel(["credit A1", "close A2", "Thanks. [DONE]"])
    expect = {"actions": ["credit", "close"], "judge": ["Polite", "Brief"]}
    judge = ScriptedModel(['{"pass": false, "reason": "Curt."}', "Hm."])
    played = scenario(customer=CUSTOMER, operator="approve", expect=expect)
    result = await run_suite([played], customer_model=player, judge_model=judge)
    (trial,) = result.trials
    assert [turn.speaker for turn in trial.turns] == ["customer", "customer", "operator"]
    prompts = [str(request.shown()) for request in player.requests]
    assert ["Close A2" in prompt for prompt in prompts] == [False, True, True]
    assert "pin: 4711" in prompts[0]
    assert "Support: credited" in prompts[1]
    assert (trial.usage.rounds, trial.customer_usage.rounds, trial.judge_usage.rounds) == (5, 3, 2)
    assert (result.ok, [judgement.passed for judgement in trial.judgements]) == (True, [False, None])


@pytest.mark.parametrize("script", [[ModelError("down")], [" "], ["[DONE]"], ["Hi", "[DONE]"]])
async def test_the_customers_own_failure_is_counted_apart(script):
    player = ScriptedModel([*script, "Hi", "Hi", "[DONE]"])
    result = await run_suite([scenario(customer=CUSTOMER)], customer_model=player, trials=2, parallel=1)
    assert (result.ok, result.metrics.customer_failures, str(result.metrics.success)) == (True, 1, "100% (1/1)")
    assert not (await run_suite([scenario(customer=CUSTOMER)], customer_model=ScriptedModel(script))).ok
