import asyncio

from multiagent import Budget
from tests.conversations.cuts import at, cut


async def test_a_conversations_budget_holds_across_restarts(start, desk):
    def team():
        return start(conversation_budget=Budget(rounds=6))

    results = [await team().run("look A1", conversation="c") for _ in range(4)]
    assert [result.status for result in results] == ["answered"] * 2 + ["out_of_budget"] * 2
    assert len(desk.model.requests) == 6 and "conversation budget" in results[-1].reason
    assert (await team().run("look A1", conversation="other")).status == "answered"


async def test_a_users_day_holds_under_concurrency_and_starts_afresh(start, desk, clock):
    desk.latency = 0.005
    teams = [start(daily_budget=Budget(tokens=6000), settings={"max_tokens": 200}) for _ in range(3)]
    results = await asyncio.gather(*(team.run("look A1; look B2", user="ann") for team in teams * 8))
    assert 5000 < sum(result.usage.tokens for result in results) <= 6000
    assert (await teams[0].run("look A1", user="ann")).status == "out_of_budget"
    assert (await teams[0].run("look A1", user="bob")).status == "answered"
    clock.skip(days=1)
    assert (await teams[0].run("look A1", user="ann")).status == "answered"


async def test_a_call_lost_in_a_crash_counts_against_the_day(start, desk):
    limit = {"daily_budget": Budget(rounds=3)}
    await cut(start(**limit), lambda team: team.run("look A1", conversation="c"), at("thought"), stored=False)
    assert (await start(**limit).resume("c")).status == "out_of_budget"
    assert len(desk.model.requests) == 3


async def test_a_confirmed_write_is_reported_even_with_no_budget_left(start):
    team = start(conversation_budget=Budget(rounds=2))
    await team.run("cancel A1", conversation="c")
    result = await team.run("yes", conversation="c")
    assert result.status == "out_of_budget" and "Done: Cancel order A1" in result.reply
