"""A write: checked, approved, stored as an intent, run once, and recorded."""

import asyncio

from multiagent import logs
from multiagent.concurrency import to_the_end
from multiagent.records.base import Json, as_text
from multiagent.records.calls import ToolCall
from multiagent.records.errors import ToolError
from multiagent.records.events import ToolEnd, ToolStart, Waits
from multiagent.records.handoffs import Report
from multiagent.records.results import Approval, Approver, Doubt
from multiagent.runtime.context import Turn
from multiagent.runtime.invocation import Invocation
from multiagent.runtime.write_identity import WriteIdentity
from multiagent.tools import Tool

NEEDS_APPROVAL = Report(status="needs_approval")
IN_DOUBT = Report(status="in_doubt")


async def write(job: Invocation, tool: Tool, values: Json) -> ToolEnd | Report:
    turn, journal, identity = job.turn, job.turn.journal, WriteIdentity(job, tool, values)
    async with turn.locks[f"chain {identity.base_key}"]:
        job.key = identity.get_key()
        async with turn.locks[job.key]:
            if intent := journal.intents.get(job.key):  # another worker's, which has yet to come back to it
                await _retry(turn, tool, intent)
        if job.key in journal.intents:
            return IN_DOUBT
        if refused := journal.refused.get(job.key):
            return await job.end("repeated", refused.result)
        approval = journal.approvals.get(job.key)
        if approval is None:
            # A parallel worker shared that approval. It must read why it was cancelled before it asks again.
            if (cancelled := journal.cancelled.get(job.key)) and job.was_chosen_before(cancelled.seq):
                job.text = cancelled.call.text
                return await job.end("rejected", cancelled.call.result, "retry")
            if end := await _end_if_repeated(job, identity):
                return end
            if job.key in journal.written:
                job.key = identity.get_key_chain()[-1]
            return await _attempt(job, tool, values, None)
        decision = journal.decisions.get(approval.id)
        if decision is None:
            turn.reached.add(approval.id)
            return NEEDS_APPROVAL
        job.text, verdict = approval.text, decision.verdict
        if verdict == "approved":
            return await _attempt(job, tool, values, approval)
        if verdict == "rejected" or (verdict, approval.approver) == ("cancelled", "operator"):
            note = decision.note or (turn.phrase("customer_said_no") if approval.approver == "customer" else "")
            return await job.end("rejected", turn.phrase("rejected", note=note))
        return await job.end("rejected", turn.phrase(verdict, note=decision.note), "retry")


async def _end_if_repeated(job: Invocation, identity: WriteIdentity) -> ToolEnd | None:
    """End a call that another turn is waiting to make, or that repeats a write."""
    turn, state = job.turn, job.turn.bus.recap
    if len(state.open) > 1 and (waiting := next(filter(identity.is_same_call, state.approvals), None)):
        turn.reached.add(waiting.id)
        return await job.end("repeated", turn.phrase("already_waiting"))
    kind, first = await identity.classify_repeat()
    if first and kind == "duplicate":
        return await job.end("repeated", first.result)
    # Only the model can tell whether the customer wants it again, or whether a later write undid it.
    if first and kind == "ambiguous" and not identity.was_repeated_after_notice():
        notice = turn.phrase("possible_repeat", action=first.text, result=as_text(first.result))
        return await job.end("repeated", notice, "retry")
    return None


async def _attempt(job: Invocation, tool: Tool, values: Json, granted: Approval | None) -> ToolEnd | Report:
    """This runs before asking and, since resuming runs the same code, again before executing."""
    turn = job.turn
    context, seconds = turn.context(job.key), min(tool.timeout, turn.time_left())
    try:
        async with asyncio.timeout(seconds):
            await tool.check(context, values)
            approver = await tool.approver(context, values)
            job.text = await tool.describe(context, values)
    except Exception as error:
        return await job.fail("refused", error)
    if granted and _covers(granted, tool, approver, job.text):
        job.approved_by = turn.journal.decisions[granted.id].by
    elif approver:
        return await _ask(job, tool, approver)
    if not await job.admitted(tool):
        return await job.refuse("rate_limited")
    turn.time_left()
    return await to_the_end(_execute(job, tool, values, retrying=False))


def _covers(granted: Approval, tool: Tool, approver: Approver | None, text: str) -> bool:
    """A text that a function works out may hold a price, so if it has changed, so has the deal."""
    same_deal = text == granted.text or not callable(tool.options.get("confirm"))
    return same_deal and tool.has_version(granted.tool_version) and approver in ("customer", granted.approver, None)


async def _ask(job: Invocation, tool: Tool, approver: Approver) -> Report:
    turn = job.turn
    fields = turn.waiting()
    approval = Approval(
        **fields,
        worker=job.worker,
        tool=tool.name,
        arguments=job.call.arguments,
        text=job.text,
        key=job.key,
        approver=approver,
        expires=fields["at"] + turn.crew.approval_seconds,
        tool_version=tool.full_version,
    )
    turn.reached.add(approval.id)
    await turn.bus.publish(Waits(path=approval.id, item=approval))
    return NEEDS_APPROVAL


async def _execute(job: Invocation, tool: Tool, values: Json, *, retrying: bool) -> ToolEnd | Report:
    intent = ToolStart(
        path=job.path,
        worker=job.worker,
        tool=tool.name,
        arguments=job.call.arguments,
        key=job.key,
        text=job.text,
        tool_version=tool.full_version,
        approved_by=job.approved_by,
    )
    await job.turn.bus.publish(intent)
    try:
        result = await job.run(tool, job.turn.context(job.key), values, tool.timeout)
    except Exception as error:
        # On a retry, "nothing happened" speaks only for the retry.
        if isinstance(error, ToolError) and not retrying:
            return await job.fail("error", error)
        logs.fault("write_in_doubt", error, tool=tool.name)
        if tool.idempotent and not retrying:
            return await _execute(job, tool, values, retrying=True)
        reason = "it timed out" if isinstance(error, TimeoutError) else f"it raised {type(error).__name__}"
        return await doubt(job.turn, intent, reason)
    return await job.end("ok", result)


async def recover(job: Invocation, tool: Tool | None, intent: ToolStart) -> ToolEnd | Report:
    """Meet an intent that has no result."""
    async with job.turn.locks[intent.key]:
        return job.turn.journal.find(ToolEnd, intent.path) or await _retry(job.turn, tool, intent)


async def _retry(turn: Turn, tool: Tool | None, intent: ToolStart) -> ToolEnd | Report:
    if tool and tool.idempotent and tool.has_version(intent.tool_version) and intent.key not in turn.journal.doubts:
        return await to_the_end(_execute(_job(turn, intent), tool, tool.parse(intent.arguments), retrying=True))
    return await doubt(turn, intent)


def _job(turn: Turn, intent: ToolStart) -> Invocation:
    call = ToolCall(name=intent.tool, arguments=intent.arguments)
    return Invocation(turn, intent.worker, intent.path, call, True, intent.key, intent.text, intent.approved_by)


async def doubt(turn: Turn, intent: ToolStart, reason: str = "the process stopped while it ran") -> Report:
    if intent.key not in turn.journal.doubts:
        call = intent.model_dump(include={"worker", "tool", "arguments", "text", "key"})
        item = Doubt(**turn.waiting(), **call, reason=reason)
        await turn.bus.publish(Waits(path=item.id, item=item))
    return IN_DOUBT


async def close_settled(turn: Turn) -> None:
    """Give each write that an operator has settled its result."""
    for item in list(turn.journal.doubts.values()):
        if decision := turn.journal.decisions.get(item.id):
            job = _job(turn, turn.journal.intents[item.key])
            if decision.verdict == "approved":
                await job.end("ok", turn.phrase("settled", note=decision.note))
            else:
                await job.end("error", turn.phrase("unsettled", note=decision.note), "retry")
