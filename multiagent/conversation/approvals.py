"""What the customer's latest message, and the passing of time, do to pending approvals."""

from multiagent.conversation.confirmation import classify_confirmation
from multiagent.records.events import Briefed, Decided, Verdict, Waits
from multiagent.records.handoffs import Report
from multiagent.records.results import Approval
from multiagent.runtime.context import Turn

VERDICTS: dict[str, Verdict] = {"approve": "approved", "reject": "rejected", "change": "cancelled"}


async def apply_message(turn: Turn) -> Report | None:
    """A report means that the message needs no more than this, and the team is not called."""
    state, journal = turn.bus.recap, turn.journal
    message, is_new_turn = journal.messages[-1], not journal.find(Briefed, f"t{journal.turn}")
    for approval in state.approvals:
        if turn.crew.clock().timestamp() >= approval.expires:
            await turn.bus.publish(Decided(turn=approval.turn, id=approval.id, verdict="expired", by="runtime"))
    is_answered = False
    if message.seq > journal.told and state.approvals:
        verdicts = await _classify_answer(turn)
        for approval in state.approvals:
            asked = journal.find(Waits, approval.id)
            if asked and asked.seq > message.seq:  # requested after this message, by a run that crashed
                continue
            if approval.approver == "customer":
                verdict = verdicts.get(approval.id, "cancelled")
            else:
                # After a later reply, a "no" could mean anything. A model can still withdraw the request.
                is_latest = approval.turn == state.replied_in
                answer = turn.crew.phrases.classify_short_answer(message.text, approval.text) if is_latest else None
                is_refusal = answer == "no" and message.saw_reply and not asked
                verdict = "rejected" if is_refusal or answer == "retract" else None
                if answer and is_new_turn and message.saw_reply:
                    is_answered = True
                    turn.reached.add(approval.id)
            if verdict:
                note = message.text if verdict == "cancelled" else ""
                decision = Decided(turn=approval.turn, id=approval.id, verdict=verdict, by="customer", note=note)
                await turn.bus.publish(decision)
    if is_new_turn and state.with_person:
        return Report(status="in_doubt", text=turn.phrase("with_person"), reason="a person has the conversation")
    return Report(status="done") if is_answered else None


async def _classify_answer(turn: Turn) -> dict[str, Verdict | None]:
    """The verdict on each confirmation that the message answers. None leaves that approval pending."""
    journal = turn.journal
    message = journal.messages[-1]
    if not message.saw_reply or turn.bus.recap.replied_in != journal.turn:  # the customer has not seen the question
        return {}
    # This includes those that a crashed run has decided, so that the stored response still lines up.
    approvals = sorted(
        (approval for approval in journal.approvals.values() if _was_open_at(turn, approval, message.seq)),
        key=lambda approval: approval.text,
    )
    if not any(approval.id in turn.bus.recap.waiting for approval in approvals):
        return {}
    decisions = await classify_confirmation(turn, approvals)
    return {approval.id: VERDICTS.get(decision) for approval, decision in zip(approvals, decisions, strict=True)}


def _was_open_at(turn: Turn, approval: Approval, seq: int) -> bool:
    asked, decision = turn.journal.find(Waits, approval.id), turn.journal.decisions.get(approval.id)
    is_open = asked is not None and asked.seq < seq and (decision is None or decision.seq > seq)
    return is_open and approval.approver == "customer"
