"""Ends a turn: a named status, and a reply in which code, not the model, says what was really done."""

from collections.abc import Sequence

from multiagent.agents.handing import joined
from multiagent.agents.writes import close_settled, doubt
from multiagent.records.base import Json, as_text, clip, leaves
from multiagent.records.events import Briefed, Decided, Done, Reported, Waits
from multiagent.records.handoffs import Report
from multiagent.records.results import Approval, Call, Doubt, Escalation, Result, Status
from multiagent.records.shorten import fit
from multiagent.runtime.context import Turn
from multiagent.runtime.reply_checks import has_unsupported_action_claim
from multiagent.state.conversation import path_order
from multiagent.text.receipts import format_name
from multiagent.tools.grounding import names_identifier

STATUS = {"done": Status.ANSWERED, "declined": Status.ANSWERED, "in_doubt": Status.ESCALATED}
NOTICES = {"declined", "escalated", "out_of_budget", "failed", "stopped"}
GIVEN_UP = Report(status="failed", reason="cancelled")
MAX_TRIED = 50
ESCALATION_EXCHANGES = 10


async def finalize_turn(
    turn: Turn, report: Report, waited: Sequence[Approval], preface: str = "", *, held: bool
) -> Done:
    """`waited` holds the approvals that were pending when this run began."""
    journal, recap = turn.journal, turn.bus.recap
    await _close_loose_ends(turn)
    # A doubt outranks a parallel worker's call for a person, and settling the one must not drop the other.
    reports = [report, *(_untold_reports(turn) if report.status == "in_doubt" else ())]
    if (asked := next((r for r in reports if r.status == "escalated"), None)) and not _escalation(turn):
        await _escalate(turn, asked.reason)
    doubts = [item for item in recap.waiting.values() if isinstance(item, Doubt)]
    in_doubt = sorted((item for item in doubts if item.turn == journal.turn), key=lambda item: item.text)
    status = Status.ESCALATED if in_doubt else STATUS.get(report.status) or Status(report.status)
    shown = [
        a for a in recap.approvals if a.id in turn.reached and (status != Status.ESCALATED or a.approver == "operator")
    ]
    if shown and status is Status.ANSWERED:
        status = Status.NEEDS_APPROVAL

    ends = [end for end in journal.calls if end.seq > journal.told and end.call.writes]
    untold = [end.call for end in sorted(ends, key=lambda end: path_order(end.path))]
    lines = _outcomes(turn, untold, waited, status)
    lines += [turn.phrase("in_doubt", action=item.text) for item in in_doubt]
    lines += [_request(turn, approval, waited) for approval in shown]
    if not lines and report.output is None and await has_unsupported_action_claim(turn, report.text):
        lines = [turn.phrase("nothing_done")]
    ending = "escalated" if in_doubt else "stopped" if report is GIVEN_UP else report.status
    reply = joined(
        preface, report.text, turn.phrase(ending) if ending in NOTICES else "", "\n".join(lines)
    ) or turn.phrase("noted" if status is Status.ANSWERED else "more")
    await _remember(turn, untold)

    said = journal.messages[-1]
    calls = [end.call for end in journal.calls if end.seq > said.seq]
    result = Result(
        status=status,
        reply=reply,
        conversation=turn.bus.lease.name,
        output=report.output,
        handoffs=journal.handoffs,
        calls=calls,
        actions=[call for call in calls if call.writes and call.outcome == "ok"],
        approvals=recap.approvals,
        doubts=doubts,
        escalation=_escalation(turn),
        usage=journal.usage,
        reason=in_doubt[0].reason if in_doubt else report.reason,
    )
    asks = None in journal.answers.values() or any(approval.approver == "customer" for approval in shown)
    awaits = asks and report.paused and status is not Status.ESCALATED
    done = Done(
        result=result,
        output_from=report.output_from,
        awaits_customer=awaits,
        answered_by=_get_reply_authors(turn) if report.status == "done" else (),
        message_id=said.message_id,
        held=held,
    )
    await turn.bus.publish(done)
    return done


def _get_reply_authors(turn: Turn) -> tuple[str, ...]:
    """The workers of the finished handoffs whose report is the reply, from the outermost inward."""
    reports = (turn.journal.find(Reported, handoff.id) for handoff in turn.journal.handoffs if handoff.sole)
    return tuple(stored.worker for stored in reports if stored and stored.report.status == "done")


def _request(turn: Turn, approval: Approval, waited: Sequence[Approval]) -> str:
    if approval.approver == "operator":
        return turn.phrase("awaiting_operator", action=approval.text)
    has_answered = turn.journal.messages[-1].seq > turn.journal.told
    again = any(earlier.key == approval.key and (has_answered or earlier.id != approval.id) for earlier in waited)
    return turn.phrase("confirm_again" if again else "confirm", action=approval.text)


def _untold_reports(turn: Turn) -> list[Report]:
    stored = (turn.journal.find(Reported, handoff.id) for handoff in turn.journal.handoffs)
    return [each.report for each in stored if each and each.seq > turn.journal.told]


def _escalation(turn: Turn) -> Escalation | None:
    return next((item for item in turn.bus.recap.waiting.values() if isinstance(item, Escalation)), None)


async def _close_loose_ends(turn: Turn) -> None:
    """If the team changed, or the turn was given up, work may never have come back to these."""
    await close_settled(turn)
    for intent in list(turn.journal.intents.values()):
        await doubt(turn, intent)
    for approval in turn.bus.recap.approvals:
        if approval.turn == turn.journal.turn and approval.id not in turn.reached:
            await turn.bus.publish(Decided(id=approval.id, verdict="cancelled", by="runtime"))


def _outcomes(turn: Turn, writes: Sequence[Call], waited: Sequence[Approval], status: Status) -> list[str]:
    journal, waiting = turn.journal, turn.bus.recap.waiting.values()
    done = [call for call in writes if call.outcome == "ok"]
    open_ = [item for item in waiting if not isinstance(item, Escalation)]
    carried = {*journal.written, *(item.key for item in open_)}
    # A confirmation that the customer corrected is followed by its replacement, which says enough.
    replacements = [(item.tool, _get_identifiers(item.arguments)) for item in open_]
    carried |= {
        call.key
        for call in writes
        if call.outcome == "rejected"
        and _was_cancelled(turn, call, waited)
        and (call.tool, _get_identifiers(call.arguments)) in replacements
    }
    # A call that was refused and then corrected, or that became a question, is no news to the customer.
    corrected = {call.tool for call in done} | {item.tool for item in open_}
    missed = [
        call.text or format_name(call.tool)
        for call in writes
        if call.outcome not in ("ok", "repeated")
        and call.key not in carried
        and (call.text or (call.tool not in corrected and status is not Status.NEEDS_INPUT))
    ]
    # An earlier run may have decided an approval, and then stopped before its call.
    decided = [
        approval
        for approval in journal.approvals.values()
        if (decision := journal.decisions.get(approval.id)) and decision.seq > journal.told and decision.by != "runtime"
    ]
    missed += [approval.text for approval in (*waited, *decided) if approval.key not in carried]
    lines = [turn.phrase("done", action=call.text) for call in done]
    return lines + [turn.phrase("not_done", action=text) for text in dict.fromkeys(missed)]


def _was_cancelled(turn: Turn, call: Call, waited: Sequence[Approval]) -> bool:
    decisions = (turn.journal.decisions.get(approval.id) for approval in waited if approval.key == call.key)
    return any(decision and decision.verdict == "cancelled" for decision in decisions)


async def _escalate(turn: Turn, reason: str) -> None:
    journal = turn.journal
    briefed = journal.find(Briefed, f"t{journal.turn}")
    end_index = briefed.exchange_index if briefed else 0
    transcript = turn.bus.recap.get_transcript_facts(max(end_index - ESCALATION_EXCHANGES, 0), end_index)
    found = [end.call.fact for end in journal.calls if end.call.informs][-MAX_TRIED:]
    tried = [
        f"{handoff.worker}: {handoff.goal} -> {stored.report.status}: {stored.report.reason or stored.report.text}"
        for handoff in journal.handoffs
        if (stored := journal.find(Reported, handoff.id))
    ]
    tried += [f"{end.call.fact.name} -> {end.call.outcome}: {as_text(end.call.result)}" for end in journal.calls]
    item = Escalation(
        **turn.waiting(),
        reason=reason,
        goal="\n".join(said.text for said in journal.messages),
        facts=(
            *(briefed.handoff.facts if briefed else ()),
            *(fact.model_copy(update={"value": fit(fact.value, 2000)}) for fact in transcript),
            *(fact.model_copy(update={"value": fit(fact.value, 2000)}) for fact in found),
        ),
        tried=tuple(clip(line, 400) for line in tried[:MAX_TRIED]),
    )
    await turn.bus.publish(Waits(path=item.id, item=item))


async def _remember(turn: Turn, writes: Sequence[Call]) -> None:
    for call in writes:
        if turn.memory and call.outcome == "ok":
            await turn.memory.finished(call.text, _get_identifiers(call.arguments), turn.crew.clock().timestamp())


def _get_identifiers(arguments: Json) -> Json:
    return {keys[-1]: value for keys, value in leaves(arguments) if names_identifier(keys[-1])}
