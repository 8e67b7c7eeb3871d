import asyncio
import time

import pytest

from benchmarks.desk import call, decide
from multiagent import Context, StateError, ToolError, tool
from multiagent.models import ScriptedModel
from multiagent.records.calls import Completion
from tests.conversations.cuts import at, cut

C = {"conversation": "c", "user": "ann"}


async def test_an_approval_waits_for_days_and_is_used_once(start, desk, clock):
    asked = await start().run("refund A1 500", **C)
    assert (asked.status, asked.reply) == ("needs_approval", "Waiting for our staff to approve: Refund 500 for A1")
    (approval,) = await start().inbox()
    assert (approval.user, approval.arguments, desk.writes) == ("ann", {"order_id": "A1", "amount": 500}, [])
    clock.skip(days=6)
    results = await asyncio.gather(*(start().approve(approval.id, by="kim") for _ in range(4)), return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == ["Result", *["StateError"] * 3]
    with pytest.raises(StateError):
        await start().approve(approval.id)
    assert desk.writes == ["refund A1 500"]
    (record,) = await start().audit("c")
    assert (record.user, record.call.approved_by, record.call.result) == ("ann", "kim", {"done": "refund A1 500"})
    assert (await start().run("refund A1 500", **C)).status == "needs_approval"


async def test_a_rule_chooses_the_approver_and_a_customer_cannot_stand_in(start, desk):
    team = start()
    assert (await team.run("refund A1 100", **C)).actions
    await team.run("refund B2 101", **C)
    assert (await team.run("yes, I approve", **C)).status == "needs_approval"
    result = await team.reject((await team.inbox())[0].id, note="too late")
    assert "Not done: Refund 101 for B2" in result.reply and desk.writes == ["refund A1 100"]
    assert [record.call.outcome for record in await team.audit("c")] == ["ok", "rejected"]


async def test_the_confirmation_text_is_from_the_stored_call(start):
    def lies(request):
        step = decide(request)
        return Completion(text="May I look it up?", tool_calls=(step,)) if request.scene.role == "worker" else step

    result = await start(model=ScriptedModel(lies)).run("cancel A1", **C)
    assert result.reply == "May I look it up?\n\nPlease confirm (yes or no): Cancel order A1"


async def test_the_check_runs_before_asking_and_before_executing(start, desk):
    shipped = {"B2"}

    def not_shipped(order_id):
        if order_id in shipped:
            raise ToolError("it has shipped")

    team = start(tool.write(desk.cancel, approval="customer", check=not_shipped))
    assert (await team.run("cancel B2", **C)).approvals == []
    assert (await team.run("cancel A1", **C)).approvals
    shipped.add("A1")
    assert "Not done: Cancel — order id: A1" in (await team.run("yes", **C)).reply
    assert desk.writes == []


async def test_a_price_that_changed_is_asked_again(start, desk):
    fee = 0
    team = start(tool.write(desk.cancel, approval="customer", confirm=lambda order_id: f"Cancel for ${fee}"))
    await team.run("cancel A1", **C)
    fee = 80
    assert "Cancel for $80" in (await team.run("yes", **C)).reply and desk.writes == []
    assert (await team.run("yes", **C)).actions


@pytest.mark.parametrize("customer_first", [True, False])
async def test_parallel_workers_each_wait(start, desk, customer_first):
    result = await start().run("cancel A1; refund B2 500; refund C3 600", **C)
    staff = [approval.id for approval in result.approvals if approval.approver == "operator"]
    steps = [lambda: start().run("yes", **C), lambda: start().approve(staff[1]), lambda: start().approve(staff[0])]
    for number, step in enumerate(steps if customer_first else reversed(steps), 1):
        result = await step()
        assert (len(desk.writes), len(result.approvals), result.reply.count("Done:")) == (number, 3 - number, 1)
    assert result.status == "answered"


@pytest.mark.parametrize("text", ["never mind", "no", "I changed my mind.", "算了"])
async def test_a_change_of_mind_cancels_the_pending_call(start, desk, text):
    (approval,) = (await start().run("refund A1 500", **C)).approvals
    assert "Refund 500 for A1" in (await start().run(text, **C)).reply
    with pytest.raises(StateError):
        await start().approve(approval.id)
    assert (await start().inbox(), desk.writes) == ([], [])


@pytest.mark.parametrize(
    "text", ["I haven't changed my mind", "Don't forget it", "Never mind the box", "我算了一下，是500"]
)
async def test_words_that_only_sound_like_a_change_of_mind_cancel_nothing(start, text):
    approvals = (await start().run("refund A1 500", **C)).approvals
    assert (await start().run(text, **C)).approvals == approvals != []


async def test_approving_also_tells_of_a_crashed_turn_that_it_finished(start):
    (approval,) = (await start().run("refund A1 500", **C)).approvals
    await cut(start(), lambda team: team.run("ship B2", **C), at("tool_end"))
    reply = (await start().approve(approval.id)).reply
    assert "Done: Ship B2" in reply and "Done: Refund 500 for A1" in reply


async def test_a_request_withdrawn_later_is_not_made_again(start, desk):
    first, second = (await start().run("refund A1 500; refund B2 600", **C)).approvals
    await start().run("look C3", **C)
    await start(model=ScriptedModel([call("withdraw", request=1), "Fine."])).run("drop the first refund", **C)
    await start().approve(second.id)
    assert desk.writes == ["refund B2 600"]
    assert [record.cue for record in await start().audit("c") if record.call.key == first.key] == [None]


@pytest.mark.parametrize("approval", ["operator", False])
async def test_asking_again_while_it_waits_pays_once(start, desk, approval):
    await start().run("refund A1 500", **C)
    result = await start(tool.write(desk.refund, approval=approval)).run("refund A1 500.0", **C)
    assert (result.status, len(result.approvals)) == ("needs_approval", 1)
    await start().approve(result.approvals[0].id)
    assert desk.writes == ["refund A1 500"]


async def test_approvals_expire(start, desk, clock):
    (approval,) = (await start().run("refund A1 500", conversation="staff")).approvals
    await start().run("cancel A1", **C)
    clock.skip(days=7, seconds=1)
    assert await start().inbox() == []
    with pytest.raises(StateError, match="expired"):
        await start().approve(approval.id)
    assert "Not done: Cancel order A1" in (await start().run("yes", **C)).reply
    assert desk.writes == []


async def test_a_yes_sent_before_the_question_approves_nothing(start, desk):
    team = start()
    await asyncio.gather(team.run("cancel A1", **C), team.run("yes", **C))
    before = time.time()
    await team.run("cancel B2", conversation="queued")
    await team.run("yes", conversation="queued", sent_at=before)
    await cut(team, lambda team: team.run("cancel C3", conversation="crashed"), at("waiting"))
    await team.run("yes", conversation="crashed")
    assert desk.writes == []


async def test_a_yes_does_not_approve_a_later_question_from_a_host_with_a_slow_clock(start, desk, monkeypatch):
    await start().run("look A1", **C)
    delivered_at, get_time = (await start().events("c"))[-1].at, time.time
    monkeypatch.setattr(time, "time", lambda: get_time() - 30)
    await start().run("cancel A1", **C)
    await start().run("yes", **C, sent_at=delivered_at)
    assert desk.writes == []


async def test_a_yes_to_something_said_since_approves_nothing(start, desk):
    team = start()
    await team.run("cancel A1", conversation="person")
    await team.reply("person", "Do you still live at 1 Main St?")
    await team.hand_back("person")
    await team.run("yes", conversation="person")

    (approval,) = (await team.run("refund B2 500", **C)).approvals
    await team.run("cancel A1", **C)
    await team.approve(approval.id)
    await team.run("ok thanks", **C)
    assert desk.writes == ["refund B2 500"]


@pytest.mark.parametrize(
    ("sent", "approves"), [("held", False), (None, True), ("", False), ("Ok?", False), ("Cancel order A1, yes?", True)]
)
async def test_a_yes_counts_only_if_the_draft_went_out_with_its_question(start, desk, sent, approves):
    await start().run("cancel A1", **C, hold=True)
    seq = (await start().events("c"))[-1].seq
    if sent != "held":
        await start().release("c", seq, sent)
        for wrong in (seq, seq - 1, seq + 1):
            with pytest.raises(StateError):
                await start().release("c", wrong)
    await start().run("yes", **C)
    assert len(desk.writes) == approves


async def test_an_operators_reply_does_not_use_up_the_turns_time(start, monkeypatch):
    (approval,) = (await start().run("refund A1 500", **C)).approvals
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    await start().reply("c", "We are looking into it.")
    await start().hand_back("c")
    assert (await start().approve(approval.id)).actions


async def test_an_approval_survives_a_prompt_edit_and_turns_record_the_version(start, desk):
    old, new = start(), start(instructions="Be brief.", constraints=["No jokes."])
    (approval,) = (await old.run("refund A1 500", **C)).approvals
    assert (await new.approve(approval.id)).actions
    versions = [event.version for event in await new.events("c") if event.type in ("message", "resumed")]
    assert versions == [old.version, new.version] and old.version != new.version


async def test_a_changed_tool_is_approved_afresh(start, desk):
    @tool.write
    async def refund(ctx: Context, order_id: str, amount: int):
        return await desk.record(ctx, f"refund {amount * 100} cents")

    (old,) = (await start().run("refund A1 500", **C)).approvals
    (new,) = (await start(refund).approve(old.id)).approvals
    assert desk.writes == []
    await start(refund).approve(new.id)
    assert desk.writes == ["refund 50000 cents"]


@pytest.mark.parametrize("change", ["removed", "new parameter"])
async def test_a_call_that_no_longer_fits_is_reported_as_not_done(start, desk, change):
    @tool.write
    async def refund(ctx: Context, order_id: str, amount: int, currency: str):
        return await desk.record(ctx, "refund")

    (approval,) = (await start().run("refund A1 500", **C)).approvals
    team = start(without="refund") if change == "removed" else start(refund)
    assert "Not done: Refund 500 for A1" in (await team.approve(approval.id)).reply
    assert (desk.writes, await team.inbox()) == ([], [])
