"""The retail replay benchmark on a seeded sample. Its provider is a test double that plays recorded decisions."""

import random
from dataclasses import replace

import pytest

from benchmarks.retail_replay.__main__ import MAX_COST_RATIO, MAX_REQUEST_RATIO, SHORT_RUN_COUNT, print_report
from benchmarks.retail_replay.cost import InputMeter, build_single_agent_bodies, count_tokens, split_segments
from benchmarks.retail_replay.runner import Rules, replay_runs
from benchmarks.retail_replay.script import CustomerMessage, Decision, build_script, load_successful_runs
from benchmarks.tau_retail.tasks import Retail
from multiagent import Budget


@pytest.fixture(scope="module")
def retail(outside_data):
    return Retail(outside_data / "tau-retail")


@pytest.fixture(scope="module")
def runs(retail):
    return random.Random(0).sample(load_successful_runs(retail.folder), SHORT_RUN_COUNT)


async def test_the_sample_replays_with_default_settings(retail, runs):
    measurements = await replay_runs(retail, runs, Rules())
    team, single_agent = measurements.team, measurements.single_agent
    assert (measurements.conversation_count, measurements.write_count) == (30, 55)
    assert measurements.missing_values == measurements.stopped == measurements.ungrounded == []
    assert measurements.database_mismatches == measurements.rewritten_prompts == []
    assert measurements.counts["hand-backs"] > 0
    assert team.request_count <= MAX_REQUEST_RATIO * single_agent.request_count
    assert team.shared_cost <= MAX_COST_RATIO * single_agent.shared_cost


async def test_a_small_budget_is_reported(retail, runs, capsys):
    measurements = await replay_runs(retail, runs[:2], Rules(), budget=Budget(rounds=2))
    assert ["out_of_budget" in line for line in measurements.stopped] == [True, True]
    assert measurements.database_mismatches
    assert not print_report(measurements)
    assert "Conversations stopped: 2 (target 0: MISSED)" in capsys.readouterr().out


async def test_lost_context_is_reported(retail, runs):
    class KeepLastResult:
        def before_model(self, ctx, agent, request):
            *earlier, last = request.messages
            earlier = [replace(message, text="omitted") if message.role != "system" else message for message in earlier]
            return replace(request, messages=[*earlier, last])

    measurements = await replay_runs(retail, runs[:3], Rules(), hooks=[KeepLastResult()])
    assert measurements.missing_values
    assert measurements.rewritten_prompts


async def test_a_grounding_refusal_is_reported(retail, runs):
    lookup = {"id": "guess", "name": "get_product_details", "arguments": {"product_id": "6817146515"}}
    guess = [{"role": "assistant", "tool_calls": [lookup]}, {"role": "tool", "id": "guess", "content": "{}"}]
    messages = runs[0]["messages"]
    measurements = await replay_runs(retail, [runs[0] | {"messages": [*messages[:2], *guess, *messages[2:]]}], Rules())
    assert ["6817146515" in line for line in measurements.ungrounded] == [True]


async def test_only_the_team_hook_refuses_an_unauthenticated_conversation(retail):
    runs = [
        run
        for run in load_successful_runs(retail.folder)
        if (run["model"], run["task_id"], run["trial"]) == ("o4-mini-2025-04-16", "35", 0)
    ]
    enforced = await replay_runs(retail, runs, Rules())
    assert ["Authenticate" in line for line in enforced.diverged] == [True]
    relaxed = await replay_runs(retail, runs, Rules(enforces_authentication=False))
    assert relaxed.diverged == relaxed.ungrounded == relaxed.missing_values == relaxed.database_mismatches == []


@pytest.mark.parametrize(("answer", "is_mapped"), [("Yes, please.", True), ("Yes, ordered by mistake.", False)])
def test_a_question_maps_to_a_confirmation_only_if_its_answer_supplies_no_value(answer, is_mapped):
    def make_write(order_id):
        arguments = {"order_id": order_id, "reason": "ordered by mistake"}
        call = {"id": order_id, "name": "cancel_pending_order", "arguments": arguments}
        return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "id": order_id, "content": "{}"}]

    texts = ["Hi", "Cancel #W1 and #W2.", "Do you confirm?", answer]
    messages = [{"role": role, "content": text} for role, text in zip(["assistant", "user"] * 2, texts, strict=True)]
    messages += [*make_write("#W1"), *make_write("#W2"), {"role": "user", "content": "###STOP###"}]
    script = build_script(messages, map_confirmations=True)
    assert [call.id for item in script if isinstance(item, Decision) for call in item.calls] == ["#W1", "#W2"]
    assert script[2] == CustomerMessage(answer, is_mapped)
    assert (script[1].text, bool(script[1].calls)) == ("Do you confirm?", is_mapped)


def test_a_cached_prefix_costs_a_tenth():
    system, user = {"role": "system", "content": "word " * 2000}, {"role": "user", "content": "Hello"}
    prefix_tokens = sum(map(count_tokens, split_segments({"messages": [system]})))
    user_tokens = count_tokens("user\nHello")
    meter = InputMeter()
    for _ in range(2):
        meter.add_conversation([{"messages": [system, user]}, {"messages": [system, user, user]}])
    conversation_cost = 1.1 * (prefix_tokens + user_tokens) + user_tokens
    assert meter.cold_cost == pytest.approx(2 * conversation_cost)
    assert meter.shared_cost == pytest.approx(2 * conversation_cost - 0.9 * prefix_tokens)


def test_the_token_counter_follows_the_growth_of_reported_usage(retail, runs):
    counted = reported = 0
    for run in (run for run in runs if run["model"].startswith("gpt-4.1")):
        first, *_, last = build_single_agent_bodies(run["messages"], retail.policy, [])
        usage = [m["usage"]["prompt_tokens"] for m in run["messages"][1:] if m["role"] == "assistant"]
        counted += sum(map(count_tokens, split_segments(last))) - sum(map(count_tokens, split_segments(first)))
        reported += usage[-1] - usage[0]
    assert 0.7 < counted / reported < 1  # below 1, because the recorded results have spaces after separators
