"""Models under a real Team."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from multiagent import Budget, Team, Worker, tool
from multiagent.records.errors import ConfigError

from .loopback import KEY, anthropic, chat, chat_stream, delta, events, function, plain

TRIAL = Path(__file__).parents[2] / "benchmarks" / "faults.py"


@pytest.fixture
def looked_up():
    return []


@pytest.fixture
def team(looked_up, own_cache):
    @tool.read
    def get_order(order_id: str) -> str:
        """Look an order up."""
        looked_up.append(order_id)
        return "shipped"

    return lambda model, **options: Team([Worker("orders", "Orders", tools=[get_order])], model=model, **options)


def test_turns_survive_when_three_attempts_in_ten_fail():
    report = json.loads(subprocess.run([sys.executable, TRIAL, "--short"], stdout=subprocess.PIPE).stdout)
    assert report.pop("answered") >= 49
    assert len(report.pop("faults")) == 7
    assert report.pop("attempts") > 6 * report.pop("turns")
    assert set(report.values()) == {0}


async def test_a_retry_after_partial_output_resets_the_reader(server, team):
    model = server.play(events(delta(content="Wrong")), chat_stream("Right", ".")).model(retries=1)
    async with team(model) as desk:
        seen = [(event.type, event.text) async for event in desk.stream("Hi") if event.type in ("delta", "reset")]
    reset = seen.index(("reset", ""))
    assert ["".join(text for _, text in part) for part in (seen[:reset], seen[reset:])] == ["Wrong", "Right."]


async def test_a_cut_off_or_written_out_call_never_runs(server, team, looked_up):
    written = '<tool_call>{"name": "get_order", "arguments": {"order_id": "A1"}}</tool_call>'
    server.play(
        chat(None, "length", tool_calls=[function()]), chat(written), chat(None, tool_calls=[function()]), chat()
    )
    async with team(server.model()) as desk:
        result = await desk.run("Where is A1?")
    assert (result.reply, looked_up, len(server.seen)) == ("Hello.", ["A1"], 4)


async def test_signed_thinking_goes_back_within_a_handoff(server, team):
    thinking = {"type": "thinking", "thinking": "", "signature": "signed"}
    call = {"type": "tool_use", "id": "toolu_1", "name": "get_order", "input": {"order_id": "A1"}}
    server.play(anthropic(thinking, call), anthropic({"type": "text", "text": "Shipped."}))
    async with team(server.model("anthropic:claude-sonnet-5-5")) as desk:
        assert (await desk.run("Where is A1?")).reply == "Shipped."
    assert server.seen[1].body["messages"][-2]["content"] == [thinking, call]


async def test_an_overrun_is_charged_in_full_and_ends_the_turn(server, team, looked_up):
    server.play(chat(None, tool_calls=[function()], usage={"prompt_tokens": 100, "completion_tokens": 5000}))
    async with team(server.model(retries=3)) as desk:
        result = await desk.run("Where is A1?")
    assert (result.usage.tokens, len(server.seen), looked_up) == (5100, 1, [])
    assert result.status != "answered"


async def test_a_cost_limit_needs_a_price_and_shrinks_the_cap(server, team):
    with pytest.raises(ConfigError, match="price"):
        team(server.model(), budget=Budget(cost=1))
    async with team(server.model(price={"input": 0, "output": 1000}), budget=Budget(cost=0.5)) as desk:
        result = await desk.run("Hi")
    assert server.seen[0].body["max_tokens"] in (499, 500)
    assert result.usage.cost == pytest.approx(0.005)


async def test_a_key_reaches_neither_the_journal_nor_the_log(server, team, tmp_path, caplog):
    caplog.set_level(1)
    server.play(plain({"error": {"message": f"Incorrect API key provided: {KEY}"}}, 401))
    async with team(server.model(), store=tmp_path / "desk.db") as desk:
        await desk.run("Hi")
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("desk.db*") if file.is_file())
    assert b"Incorrect API key provided" in stored
    assert KEY not in stored.decode(errors="replace") + caplog.text
