"""`interrupted` is derived from the journal. The scripted model is a test double."""

import asyncio

import pytest

from multiagent import tool
from tests.conversations.cuts import at, cut

C = {"conversation": "c", "user": "ann"}


async def cancel_at_event(event_type, request):
    task = asyncio.create_task(request(lambda event: event.type == event_type and task.cancel()))
    await asyncio.wait([task])
    assert task.cancelled()


async def test_a_write_whose_result_could_not_be_stored_is_listed_and_outlasts_retention(start, desk, clock):
    team = start(retention_days=1)
    await cut(team, lambda team: team.run("refund A1 20", **C), at("tool_end"), stored=False)
    await cut(team, lambda team: team.run("look A1", conversation="read"), at("tool_end"), stored=False)
    assert await team.interrupted() == ["c", "read"]
    clock.skip(days=2)
    await team.purge()
    assert await team.interrupted() == ["c"]
    assert len((await team.resume("c")).doubts) == 1 and await team.interrupted() == []


async def test_a_running_turn_is_not_listed(start):
    listed = []

    @tool.read
    async def look(order_id: str):
        listed.append(await team.interrupted())

    team = start(look)
    await team.run("look A1", **C)
    assert listed == [[]]


async def test_a_cancelled_approve_call_is_listed_and_its_write_still_runs(start, desk):
    team = start(tool.write(desk.refund, check=lambda order_id: asyncio.sleep(0.01)))
    (approval,) = (await team.run("refund A1 500", **C)).approvals
    await cancel_at_event("decided", lambda listener: team.approve(approval.id, on_event=listener))
    assert (await team.interrupted(), desk.writes) == (["c"], [])
    assert "Done: Refund" in (await team.run("hello", **C)).reply and desk.writes == ["refund A1 500"]


async def test_a_yes_that_its_sender_cancelled_is_reported_as_not_done(start, desk):
    team = start(tool.write(desk.cancel, approval="customer", check=lambda order_id: asyncio.sleep(0.01)))
    await team.run("cancel A1", **C)
    await cancel_at_event("decided", lambda listener: team.run("yes", **C, on_event=listener))
    assert await team.interrupted() == ["c"]
    assert "Not done: Cancel" in (await team.run("hello", **C)).reply and desk.writes == []


@pytest.mark.parametrize(("text", "expected"), [("look A1", []), ("refund A1 20", ["c"])])
async def test_a_cancelled_message_is_listed_only_if_it_wrote(start, desk, text, expected):
    team, desk.latency = start(), 0.01
    await cancel_at_event("tool_start", lambda listener: team.run(text, **C, on_event=listener))
    assert await team.interrupted() == expected
