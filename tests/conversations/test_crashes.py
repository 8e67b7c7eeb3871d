import asyncio
import itertools
import random
from collections import Counter
from decimal import Decimal

import pytest

from benchmarks import kills
from multiagent import Budget, ConfigError, Context, StateError, ToolError, tool
from tests.conversations.cuts import at, cut

C = {"conversation": "c", "user": "ann"}


def says(text, **options):
    return lambda team: team.run(text, **C, **options)


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(
    "messages",
    [
        ["refund A1 20; ship B2; look C3"],
        ["refund A1 20; refund A1 20.0; ship B2; ship B2"],
        ["cancel A1; refund B2 500; ship C3", "yes"],
        ["cancel", "A1", "yes"],
        ["credit A1; human; ship B2"],
    ],
    ids=" / ".join,
)
async def test_a_cut_at_any_event_repeats_nothing_and_loses_nothing(start, desk, messages, stored):
    team, expected = start(), None
    for number in itertools.count():
        random.seed(number)
        name, count = f"c{number}", itertools.count(1)
        desk.ledger.unlink(missing_ok=True)
        desk.model.requests.clear()

        def serve(team, name=name):
            return kills.serve(team, desk, name, messages)

        was_cut = await cut(team, serve, lambda _, n=number, count=count: next(count) == n, stored=stored)
        await serve(team)
        expected = expected or desk.writes  # the first round is not cut
        assert desk.writes == expected == sorted(set(expected)), number
        assert await kills.faults(team, name, desk.entries) == [], number
        attempts = [event for event in await team.events(name) if event.type == "thinking"]
        assert len(desk.model.requests) <= len(attempts)
        assert await team.inbox() == []
        if number and not was_cut:
            break
    assert expected and number > 15


async def test_real_kills(store, tmp_path):
    report = await kills.trial(store, tmp_path / "ledger", kills=8)
    assert report.faults == []
    assert report.mid_turn.total() == 8


async def test_resume_repeats_no_finished_call_and_keeps_the_budget(start, desk):
    await cut(start(), says("look A1"), at("tool_end"))
    result = await start().resume("c")
    assert (result.status, result.usage.rounds, len(desk.model.requests), desk.reads) == ("answered", 3, 3, ["A1"])
    assert await start().resume("c") == result


async def test_a_call_lost_in_a_crash_stays_charged(start):
    await cut(start(), says("look A1"), at("thought"), stored=False)
    result = await start(budget=Budget(rounds=3)).resume("c")
    assert (result.status, result.usage.rounds) == ("out_of_budget", 3)


async def test_the_next_message_finishes_the_turn_and_tells_its_outcome(start, desk):
    await cut(start(), says("refund A1 20"), at("tool_end"))
    result = await start().run("look B2", **C)
    assert "Done: Refund 20 for A1" in result.reply and "packed" in result.reply
    assert desk.writes == ["refund A1 20"]


async def test_asking_again_after_no_reply_pays_once(start, desk):
    await cut(start(), says("refund A1 20", message_id="1"), at("tool_end"))
    result = await start().run("refund A1 20", **C, message_id="2")
    assert desk.writes == ["refund A1 20"] and result.reply.count("Done:") == 1


async def test_a_double_click_pays_once_but_a_second_request_pays_again(start, desk):
    team = start()
    await asyncio.gather(*(team.run("refund A1 20", **C) for _ in range(3)))
    assert desk.writes == ["refund A1 20"]
    await team.run("refund A1 20", **C)
    assert len({entry["key"] for entry in desk.entries}) == 2


async def test_another_write_in_between_does_not_hide_a_repeat(start, desk):
    team = start()
    await asyncio.gather(*(team.run(text, **C) for text in ("refund A1 20", "ship B2", "refund A1 20")))
    assert desk.writes == ["refund A1 20", "ship B2"]


async def test_giving_up_needs_no_model_and_no_deps_and_hides_no_write(start, desk):
    await cut(start(), says("refund A1 20"), at("tool_start"))
    calls = len(desk.model.requests)
    await start(deps=lambda user: 1 / 0).give_up("c")
    assert ((await start().resume("c")).status, len(desk.model.requests)) == ("escalated", calls)


async def test_quick_corrections_all_take_effect(start, desk):
    team = start()
    await asyncio.gather(*(team.run(f"ship {order}", **C) for order in ("A1", "B2", "A1")))
    assert [entry["what"] for entry in desk.entries] == ["ship A1", "ship B2", "ship A1"]


async def test_one_amount_spelt_two_ways_is_one_write(start, desk):
    @tool.write(approval=False)
    async def refund(ctx: Context, order_id: str, amount: Decimal):
        return await desk.record(ctx, "refund")

    await start(refund).run('refund A1 "20"; refund A1 "20.00"', **C)
    assert desk.writes == ["refund"]


@pytest.mark.parametrize("happened", [True, False])
async def test_an_intent_without_a_result_waits_for_an_operator(start, desk, happened):
    await cut(start(), says("refund A1 20"), at("tool_end" if happened else "tool_start"), stored=not happened)
    result = await start().resume("c")
    assert (result.status, result.actions, len(desk.writes)) == ("escalated", [], happened)
    assert "being checked: Refund 20 for A1" in result.reply
    assert (await start().run("refund A1 20", **C)).status == "escalated"
    with pytest.raises(StateError, match="settle"):
        await start().hand_back("c")

    (doubt,) = await start().inbox()
    result = await start().settle(doubt.id, happened=happened, by="kim")
    assert (result.status, desk.writes) == ("answered", ["refund A1 20"]) and "Done: Refund 20 for A1" in result.reply
    assert [call.outcome for call in result.calls] == (["ok"] if happened else ["error", "ok"])  # the model tried again
    with pytest.raises(StateError):
        await start().settle(doubt.id, happened=not happened)


@pytest.mark.parametrize("idempotent", [True, False])
@pytest.mark.parametrize("fault", ["raises", "hangs"])
async def test_a_failing_write_is_retried_only_if_idempotent(start, fault, idempotent):
    keys = []

    @tool.write(approval=False, idempotent=idempotent, timeout=0.5)
    async def ship(ctx: Context, order_id: str):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            await asyncio.sleep(60 if fault == "hangs" else 0)
            raise OSError("host replica7 is down")

    result = await start(ship).run("ship A1", **C)
    assert (result.status, len(keys)) == (("answered", 2) if idempotent else ("escalated", 1))
    assert len(set(keys)) == 1 and "replica7" not in result.model_dump_json()


async def test_a_tool_error_means_nothing_happened_except_on_a_retry(start):
    result = await start().run("refund A1 0", **C)
    assert (result.status, result.doubts) == ("answered", []) and "Not done: Refund 0 for A1" in result.reply
    errors = [OSError(), ToolError("already shipped")]

    @tool.write(approval=False, idempotent=True)
    def ship(order_id: str):
        raise errors.pop(0)

    assert (await start(ship).run("ship A1", **C)).doubts


@pytest.mark.parametrize("change", ["edited", "removed"])
async def test_an_intent_is_not_retried_with_another_tool(start, desk, change):
    @tool.write(approval=False, idempotent=True)
    async def ship(ctx: Context, order_id: str):
        return await desk.record(ctx, "the new way")

    await cut(start(), says("ship A1"), at("tool_start"))
    result = await (start(ship) if change == "edited" else start(without="ship")).resume("c")
    assert (result.status, len(result.doubts), desk.writes) == ("escalated", 1, [])


async def test_a_cancelled_turn_records_its_write_and_goes_no_further(start, desk):
    started, team = asyncio.Event(), start()
    desk.latency = 0.02
    task = asyncio.create_task(
        team.run("refund A1 20", **C, on_event=lambda e: e.type == "tool_start" and started.set())
    )
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert "Done: Refund 20 for A1" in (await team.run("hello", **C)).reply
    assert desk.writes == ["refund A1 20"]


async def test_a_failing_deps_factory_uses_up_no_approval(start, desk):
    (approval,) = (await start().run("refund A1 500", **C)).approvals
    with pytest.raises(ZeroDivisionError):
        await start(deps=lambda user: 1 / 0).approve(approval.id)
    assert (await start().approve(approval.id)).actions


async def test_a_resent_message_is_answered_once(start, desk):
    first, second = await asyncio.gather(*(start().run("refund A1 20", **C, message_id="m") for _ in range(2)))
    await start().run("look B2", **C)
    assert first == second == await start().run("refund A1 20", **C, message_id="m")
    assert desk.writes == ["refund A1 20"]
    assert Counter(event.type for event in await start().events("c"))["message"] == 2


async def test_a_message_id_finds_only_its_own_conversation(start):
    team = start()
    ann, again, bob = [await team.run("hello", user=user, message_id="1") for user in ("ann", "ann", "bob")]
    assert ann.conversation == again.conversation != bob.conversation
    with pytest.raises(ConfigError, match="another visitor"):
        await team.run("hello", message_id="1")


async def test_a_write_that_twice_did_not_happen_can_be_tried_a_third_time(start, desk):
    await cut(start(), says("refund A1 20"), at("tool_start"))
    (first,) = (await start().resume("c")).doubts
    await cut(start(), lambda team: team.settle(first.id, happened=False), at("tool_start"))
    (second,) = (await start().resume("c")).doubts
    result = await start().settle(second.id, happened=False)
    assert desk.writes == ["refund A1 20"], result.reply
