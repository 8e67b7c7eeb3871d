"""Escalation, isolation and order."""

import asyncio
import multiprocessing

import pytest

from benchmarks import scale
from benchmarks.desk import Desk, call
from multiagent import AccessError, Escalate, StateError, tool
from multiagent.models import ScriptedModel

C = {"conversation": "c", "user": "ann"}


@pytest.mark.parametrize("source", ["customer", "worker", "tool"])
async def test_an_escalation_hands_over_the_goal_the_facts_and_what_was_tried(start, source):
    @tool.write(approval=False)
    def cancel(order_id: str):
        raise Escalate("flagged for fraud")

    last = {
        "customer": "It is packed.",
        "worker": call("cannot_finish", why="need_human", message="beyond my powers"),
        "tool": call("cancel", order_id="A1"),
    }
    supervisor = [call("delegate", worker="orders", goal="sort out A1", review=True)]
    supervisor += [call("delegate", worker="human", goal="wants a person")]
    model = ScriptedModel({"supervisor": supervisor, "orders": [call("look", order_id="A1"), last[source]]})
    result = await start(cancel, model=model).run("Sort out A1", **C, facts={"tier": "gold"})
    assert result.status == "escalated" and "colleague" in result.reply and "fraud" not in result.reply
    (item,) = await start().inbox()
    assert (item, item.goal, item.user) == (result.escalation, "Sort out A1", "ann")
    assert {"customer": "wants a person", "worker": "beyond my powers", "tool": "fraud"}[source] in item.reason
    assert [fact.source for fact in item.facts] == ["caller", "tool"]
    assert any("look" in line and "packed" in line for line in item.tried)


async def test_the_team_is_silent_until_the_person_hands_back(start, desk):
    await start().run("human", **C)
    calls = len(desk.model.requests)
    await start().reply("c", "Kim here. Your case number is K77.", by="kim")
    assert (await start().run("refund A1 20", **C)).status == "escalated"
    assert (len(desk.model.requests), desk.writes) == (calls, [])
    await start().hand_back("c", by="kim")
    assert (await start().run("hello", **C)).status == "answered"
    assert "K77" in str(desk.model.requests[-1].shown())
    with pytest.raises(StateError, match="not with a person"):
        await start().hand_back("c")


async def test_settling_a_doubt_does_not_drop_a_call_for_a_person(start):
    (doubt,) = (await start().run("credit A1; human", **C)).doubts
    await start().settle(doubt.id, happened=True)
    assert [item.kind for item in await start().inbox()] == ["escalation"]


@pytest.mark.parametrize(("owner", "other"), [("ann", "bob"), ("ann", "Ann"), ("ann", None), (None, "bob")])
async def test_another_users_conversation_is_refused(start, desk, owner, other):
    team = start()
    await team.run("cancel A1", conversation="c", user=owner, message_id="1")
    attempts = [team.run("yes", conversation="c", user=other, message_id=id) for id in ("1", None)]
    attempts += [team.events("c", user=other), team.resume("c", user=other)] if other else []
    for attempt in attempts:
        with pytest.raises(AccessError):
            await attempt
    assert desk.writes == []


async def test_teams_that_share_a_store_share_nothing_else(start):
    (approval,) = (await start().run("refund A1 500", **C)).approvals
    await start().remember("ann", "I prefer email")
    other = start(name="other")
    assert await other.inbox() == await other.recall("ann", "email") == []
    with pytest.raises(StateError):
        await other.approve(approval.id)
    assert await other.forget("ann") == 0 and await start().inbox() == [approval]


async def test_messages_at_once_are_served_in_order(start, desk):
    desk.latency, team = 0.003, start()
    orders = [f"A{number}" for number in range(8)]
    results = await asyncio.gather(*(team.run(f"look {order}", **C) for order in orders))
    assert desk.reads == orders
    assert all(order in result.reply for order, result in zip(orders, results, strict=True))


def send(store, ledger, letter, barrier):
    team = Desk(ledger, 0.005).team(store)
    barrier.wait(60)
    for number in range(8):
        team.run_sync(f"refund {letter}{number} 20", **C)


async def test_two_processes_take_turns_on_one_conversation(start, store, desk):
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    processes = [context.Process(target=send, args=(store, desk.ledger, letter, barrier)) for letter in "AB"]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    events = await start().events("c")
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [event.type for event in events if event.type in ("message", "done")] == ["message", "done"] * 16
    senders = "".join(event.text[7] for event in events if event.type == "message")
    assert "AB" in senders and "BA" in senders and len(set(desk.writes)) == len(desk.writes) == 16


async def test_no_value_crosses_between_concurrent_conversations(store, tmp_path):
    assert await scale.crossings(store, tmp_path / "ledger", 50) == []
