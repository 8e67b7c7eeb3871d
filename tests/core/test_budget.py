import asyncio
import itertools
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from multiagent import Budget, ConfigError, Model, ModelError, ScriptedModel, Team, Worker, tool
from multiagent.budget import Ledger, Limits, Need
from multiagent.records.calls import Completion, Usage
from multiagent.records.errors import OutOfBudget
from multiagent.records.results import Spend
from tests.core.desk import agent_of, call, delegate, desk, solo

CALLS = st.lists(st.tuples(st.integers(1, 900), st.integers(1, 900), st.floats(0, 1), st.integers(0, 5)), max_size=30)


@given(CALLS, st.integers(1, 8000), st.integers(1, 30), st.none() | st.floats(0.01, 20))
def test_the_ledger_never_passes_a_limit_and_refuses_only_what_cannot_fit(calls, tokens, rounds, cost):
    def price(read, written):
        return read / 1000 + written / 250

    async def main():
        ledger, billed, refused = Ledger(Limits("budget", tokens, rounds, cost)), [], []

        async def one(name, size, wanted, part, wait):
            need = Need(size, wanted, min(wanted, 50), price)
            try:
                hold = await ledger.reserve(str(name), need, time.monotonic() + 60)
            except OutOfBudget:
                refused.append(need)
                return
            assert need.floor <= hold.tokens - size <= wanted
            assert ledger.used.tokens <= tokens
            for _ in range(wait):
                await asyncio.sleep(0)
            read, written = int(size * part), int((hold.tokens - size) * part)
            billed.append(Spend(tokens=read + written, rounds=1, cost=price(read, written)))
            await ledger.settle(str(name), billed[-1])

        await asyncio.gather(*(one(name, *each) for name, each in enumerate(calls)))
        total = sum(billed, Spend(cost=0))
        assert (ledger.used.tokens, ledger.used.rounds) == (total.tokens, total.rounds)
        assert total.tokens <= tokens
        assert total.rounds <= rounds
        assert total.cost <= (cost or total.cost) + 1e-9
        for need in refused:
            too_dear = cost and total.cost + price(need.input_tokens, need.floor) > cost - 1e-6
            assert total.rounds == rounds or total.tokens + need.input_tokens + need.floor > tokens or too_dear

    asyncio.run(main())


@tool.read
async def search(page: int) -> str:
    """Search."""
    return "nothing yet"


@pytest.mark.parametrize("budget", [Budget(tokens=8000, rounds=500), Budget(rounds=25), Budget(cost=0.04), Budget()])
async def test_sixteen_looping_workers_stay_within_the_budget(budget):
    pages = itertools.count()

    def play(request):
        if agent_of(request) == "supervisor":
            return [delegate("a", f"part {n}") for n in range(16)]
        return call("search", page=next(pages))

    model = ScriptedModel(play, price={"input": 5, "output": 5})
    team = Team([Worker("a", "A", tools=[search]), Worker("b", "B")], model=model, budget=budget, store=":memory:")
    result = await team.run("Search")
    assert result.status == "out_of_budget"
    assert sum(map(model.input_bound, model.requests)) < result.usage.tokens <= budget.tokens
    assert len(model.requests) == result.usage.rounds <= budget.rounds
    assert result.usage.cost <= (budget.cost or 1)
    assert len(result.calls) >= 16
    assert "raise" in result.reason


async def test_the_turn_ends_with_what_is_known():
    script = {"supervisor": [[delegate("orders"), delegate("parcels")]], "orders": ["Shipped."], "parcels": ["Leeds."]}
    result = await desk(script, budget=Budget(rounds=3)).run("Two things")
    assert result.status == "out_of_budget"
    assert result.reply == "Shipped.\n\nLeeds.\n\nSorry, I reached my limit before I could finish."


async def test_the_output_cap_shrinks_to_fit():
    team = solo(["Hello."], team={"budget": Budget(tokens=700)})
    assert (await team.run("Hi")).status == "answered"
    (request,) = team.model.requests
    assert request.max_tokens == 700 - team.model.input_bound(request)


async def test_a_rejected_request_releases_its_tokens_and_lost_usage_stays_charged():
    answer = Completion(text="Hello.", usage=Usage(input_tokens=10, output_tokens=5))
    rejected = await solo([ModelError("429", "transient", usage=Usage()), answer]).run("Hi")
    assert (rejected.usage.tokens, rejected.usage.rounds) == (15, 2)
    team = solo([ModelError("cut", "transient"), answer])
    lost = await team.run("Hi")
    first = team.model.requests[0]
    assert lost.usage.tokens == 15 + team.model.input_bound(first) + first.max_tokens


async def test_a_server_that_passes_its_cap_is_charged_in_full_and_stops_the_turn():
    team = desk([delegate("orders"), Completion(text="Long.", usage=Usage(output_tokens=9000)), "unused"])
    result = await team.run("Hi")
    assert (result.status, result.usage.rounds) == ("out_of_budget", 2)
    assert result.usage.tokens > 9000
    assert "past its cap" in result.reason


@pytest.mark.parametrize("stuck_in", ["model", "tool"])
async def test_seconds_end_the_turn_and_cancel_what_is_running(stuck_in):
    cancelled = asyncio.Event()

    async def hang(request: str = ""):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    script = [hang] if stuck_in == "model" else [call("hang")]
    result = await solo(script, tool.read(hang), team={"budget": Budget(seconds=0.5)}).run("Hi")
    assert result.status == "out_of_budget"
    assert cancelled.is_set()


def test_a_cost_limit_needs_a_price():
    model = Model("openai-chat:mystery", base_url="http://127.0.0.1:1/v1")
    with pytest.raises(ConfigError, match="no known price"):
        Team([Worker("a", "A", model=model)], budget=Budget(cost=1))
