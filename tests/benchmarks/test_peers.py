"""multiagent on the benchmark's jobs and faults, against its scripted model on loopback."""

from dataclasses import replace

import pytest

from benchmarks.peers import report
from benchmarks.peers.contenders import OURS
from benchmarks.peers.jobs import GAVE_UP
from benchmarks.peers.jobs.support import JOB
from benchmarks.peers.mock.player import Player, Prompt
from benchmarks.peers.stages import PROBES, STAGES, Stage, measure, mock


@pytest.fixture(scope="module")
def run():
    def run(stage, contender=OURS):
        result = measure(contender, stage, port)
        assert "failed" not in result, result["failed"]
        return result

    with mock() as port:
        yield run


def spent(result):
    return result["input_tokens"] + result["output_tokens"]


def test_the_desk_job_finishes_on_8000_tokens(run):
    result = run(PROBES["budget"])
    assert result["correct"]
    assert len(result["calls"]) == 6


def test_a_looping_worker_is_stopped_and_its_tool_runs_once(run):
    result = run(PROBES["loop"])
    assert len(result["calls"]) <= 8
    assert sorted(result["ran"]) == ["get_order_status", "get_refund_status"]


def test_sixteen_looping_workers_do_some_work_within_the_budget(run):
    result = run(PROBES["limit16"])
    assert spent(result) <= 3000
    assert result["ran"]
    assert "limit" in result["reply"]


@pytest.mark.parametrize("fault", ["malformed", "rate_limit"])
def test_a_fault_costs_one_more_call(run, fault):
    result = run(PROBES[fault])
    assert result["correct"]
    assert len(result["calls"]) == 7
    assert len(result["ran"]) == 2
    if fault == "rate_limit":
        refused, retried, _ = (call["at"] for call in result["calls"] if call["role"] == "orders")
        assert retried - refused >= 2  # its Retry-After


@pytest.mark.parametrize("protocol", ["responses", "anthropic", "chat"])
@pytest.mark.parametrize("stream", [False, True])
def test_the_desk_job_over_each_protocol(run, protocol, stream):
    result = run(Stage("once", setup={"stream": stream}, scenario={"logged": True}), replace(OURS, variant=protocol))
    assert len(result["calls"]) == 6


def test_the_support_job_reaches_its_outcome(run):
    result = run(replace(STAGES["support"], scenario={"job": "support", "logged": True}))
    assert any("Coffee Club" in text for call in result["calls"] if call["turn"] == 6 for _, _, text in call["prompt"])


@pytest.mark.parametrize(
    ("turn", "tool", "messages"),
    [
        (1, "track_order", [("user", "Will someone have to sign for it?")]),
        (6, "list_transactions", [("user", "14.90"), ("assistant", "list_transactions{}"), ("tool", "[cut]")]),
    ],
)
def test_the_scripted_model_cannot_use_what_its_prompt_lacks(turn, tool, messages):
    assert Player(JOB, JOB.turns[turn]).reply(Prompt({tool: {}}, messages, "")) == GAVE_UP


@pytest.mark.parametrize(
    ("ours", "verdict"), [({"cpu_ms": 5}, "met"), ({"cpu_ms": 5.1}, "MISSED"), ({"failed": "timeout"}, "MISSED")]
)
def test_a_target_is_judged_against_the_best_peer(ours, verdict):
    others = {"Agno": [{"cpu_ms": 20}], "LangGraph": [{"cpu_ms": 10}], "bare loop": [{"cpu_ms": 1}]}
    assert report.targets({"cpu": {OURS.name: [ours], **others}}).endswith(f"| {verdict} |")
