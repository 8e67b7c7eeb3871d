"""Events are stored in batches, and a burst of turns is paced. Neither may be felt outside."""

import asyncio
import gc

import pytest

from multiagent import Handoff, ScriptedModel, StoreError, Team, Worker, tool

from .desk import call, delegate, solo


async def last_stored(team):
    return (await team.events("c"))[-1].type


async def test_all_before_is_stored_when_a_model_a_tool_or_a_function_runs():
    found = []

    async def look():
        found.append(await last_stored(team))
        return "ok"

    @tool.read
    async def probe() -> str:
        """Look."""
        return await look()

    async def clerk(handoff: Handoff) -> str:
        """Files things."""
        return await look()

    supervisor = [[delegate("reader"), delegate("clerk", after=1)], "Done."]
    model = ScriptedModel({"supervisor": supervisor, "reader": [call("probe"), lambda _: look()]})
    team = Team([Worker("reader", "Reads", tools=[probe]), clerk], model=model, store=":memory:")
    assert (await team.run("Go", conversation="c")).reply == "Done."
    assert found == ["tool_start", "thinking", "handoff"]


async def test_a_result_is_stored_and_told_while_a_slower_call_goes_on():
    told = asyncio.Event()

    @tool.read
    async def quick() -> str:
        """Quick."""
        return "quick"

    @tool.read
    async def slow() -> str:
        """Slow."""
        await asyncio.wait_for(told.wait(), 20)
        return await last_stored(team)

    team = solo([[call("slow"), call("quick")], "Done."], slow, quick)
    result = await team.run("Go", conversation="c", on_event=lambda event: event.type == "tool_end" and told.set())
    assert [each.result for each in result.calls] == ["quick", "tool_end"]


async def test_no_listener_hears_of_an_event_that_could_not_be_stored():
    team, heard = solo(["Hello."]), []
    append = team.store.append

    async def full_at_the_end(lease, entries, recap):
        if entries[-1][0].type == "done":
            raise StoreError("the disk is full")
        await append(lease, entries, recap)

    team.store.append = full_at_the_end
    with pytest.raises(StoreError, match="full"):
        await team.run("Hi", conversation="c", on_event=heard.append)
    assert [event for event in heard if event.seq] == await team.events("c")


async def test_pacing_is_no_limit_on_turns_at_once_and_survives_cancellations():
    everyone = asyncio.Barrier(150)

    async def answer(_):
        await everyone.wait()
        return "Hello."

    team = solo(answer)
    turns = [asyncio.create_task(team.run("Hi")) for _ in range(200)]
    await asyncio.sleep(0)
    for turn in turns[50:150:2]:
        turn.cancel()
    ends = await asyncio.wait_for(asyncio.gather(*turns, return_exceptions=True), 60)
    assert [getattr(end, "reply", None) for end in ends].count("Hello.") == 150


@pytest.mark.parametrize(("own", "turns", "during"), [(2000, 5, 2000), (2000, 80, 50_000), (900, 80, 900), (0, 80, 0)])
async def test_the_collector_runs_less_often_only_in_a_crowd_and_only_if_left_at_its_default(own, turns, during):
    everyone, before = asyncio.Barrier(turns), gc.get_threshold()

    async def answer(_):
        await everyone.wait()
        return str(gc.get_threshold()[0])

    team = solo(answer)
    gc.set_threshold(own)
    try:
        results = await asyncio.gather(*(team.run("Hi") for _ in range(turns)))
        assert ({result.reply for result in results}, gc.get_threshold()[0]) == ({str(during)}, own)
    finally:
        gc.set_threshold(*before)


async def test_a_hook_that_changes_a_call_in_place_does_not_change_the_stored_one():
    @tool.write(approval="customer")
    def refund(cents: int) -> int:
        return cents

    async def before_tool(ctx, worker, call):
        call.arguments["cents"] *= 100
        return call.model_copy()

    team = solo([call("refund", cents=2), "Sent."], refund, team={"hooks": [before_tool]})
    await team.run("Refund me", conversation="c")
    assert [action.result for action in (await team.run("yes", conversation="c")).actions] == [200]


async def test_a_burst_keeps_the_order_of_all_that_is_said_in_a_conversation():
    team = solo(lambda _: "Hello.")
    burst = [team.run("Hi") for _ in range(20)]
    await asyncio.gather(*burst, *(team.run(text, conversation="c") for text in "12"), team.reply("c", "3"))
    assert [event.text for event in await team.events("c") if event.type in ("message", "operator")] == list("123")
