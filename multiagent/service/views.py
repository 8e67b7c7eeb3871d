"""What a caller may see of an event. A customer's view is built from named fields, so a new event shows nothing."""

from collections.abc import Sequence

from multiagent.records.base import Json
from multiagent.records.events import Event
from multiagent.records.results import Result
from multiagent.service.shapes import Line, PendingApproval, Reply

SPOKEN = ("message", "done", "released", "operator")
CANCELLED = "cancelled"
STAGES = {"thinking": "thinking", "handoff": "delegating", "tool_start": "working"}
TYPES = {"customer": "message", "team": "reply", "operator": "operator"}


def reply(result: Result) -> Reply:
    approvals = [
        PendingApproval(id=approval.id, text=approval.text, approver=approval.approver, expires=approval.expires)
        for approval in result.approvals
        if approval.text in result.reply
    ]
    confirm = [approval.text for approval in approvals if approval.approver == "customer"]
    return Reply(text=result.reply, status=result.status, confirm=confirm, approvals=approvals)


def outcome(result: Result) -> str:
    """For counting. A turn that was stopped has the status `failed`, though the team did not fail."""
    return CANCELLED if result.reason == CANCELLED else result.status.value


def line(event: Event, *, operator: bool) -> Line | None:
    """The event as a line of the transcript, if it is one."""
    if event.type == "message":
        return Line(seq=event.seq, at=event.at, role="customer", text=event.text)
    if event.type == "operator":
        return Line(seq=event.seq, at=event.at, role="operator", text=event.text, by=event.by if operator else None)
    if event.type == "done" or event.type == "released":
        held, by = (event.held, None) if event.type == "done" else (False, event.by if operator else None)
        if event.result.reply and (operator or not held):
            return Line(seq=event.seq, at=event.at, role="team", held=held, by=by, **vars(reply(event.result)))
    return None


def find_last_reply_seq(lines: Sequence[Line]) -> int | None:
    """The seq of the team's latest reply in `lines`, not counting drafts."""
    return max((said.seq for said in lines if said.role == "team" and not said.held), default=None)


def for_customer(event: Event) -> Json | None:
    if stage := STAGES.get(event.type):
        return {"type": "progress", "seq": event.seq, "stage": stage}
    if said := line(event, operator=False):
        return {"type": TYPES[said.role], **said.model_dump(exclude={"held", "by"})}
    return {"type": "held", "seq": event.seq} if event.type == "done" else None
