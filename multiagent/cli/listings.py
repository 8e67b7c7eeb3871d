"""What `inbox` and `audit` print."""

from collections.abc import Sequence
from datetime import datetime

from multiagent.cli.output import Output, one_line
from multiagent.cli.session import Session
from multiagent.records.base import show_call
from multiagent.records.events import ToolEnd
from multiagent.records.results import Approval, Escalation, Item


def show_inbox(session: Session, items: Sequence[Item], interrupted: Sequence[str] = ()) -> None:
    out = session.out
    if out.as_json:
        return out.json([*items, *({"kind": "interrupted", "conversation": name} for name in interrupted)])
    for item in items:
        kind = f"{item.approver}'s approval" if isinstance(item, Approval) else item.kind
        whose = one_line(f"conversation {item.conversation}, user {item.user or '(none)'}, {_time(item.at)}")
        out.print((item.id, "bold"), "  ", (kind, "yellow"), "  ", (whose, "dim"))
        for line in _details(item):
            out.print(f"    {one_line(line)}")
    for name in interrupted:
        out.print((one_line(name), "bold"), "  ", ("interrupted", "yellow"))
        out.print(f"    Cut short, perhaps during a write. Finish it: {session.command('resume', name)}")
    if not items and not interrupted:
        out.note("Nothing is waiting.")
    return None


def show_audit(out: Output, records: Sequence[ToolEnd]) -> None:
    if out.as_json:
        return out.json(records)
    for record in records:
        call = record.call
        who = f"{_time(record.at)}  user {record.user or '(none)'}  {call.worker}"
        approved = f", approved by {call.approved_by}" if call.approved_by else ""
        out.print((one_line(who), "dim"), "  ", one_line(show_call(call.tool, call.arguments)))
        out.print(f"    {call.outcome}{one_line(approved)}: {one_line(call.result)}")
    if not records:
        out.note("No tool was called.")
    return None


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def _details(item: Item) -> list[str]:
    if isinstance(item, Escalation):
        known = [f"fact: {fact}" for fact in item.facts] + [f"tried: {step}" for step in item.tried]
        return [f"goal: {item.goal}", f"reason: {item.reason}", *known]
    last = f"expires {_time(item.expires)}" if isinstance(item, Approval) else f"{item.reason} (key {item.key})"
    return [item.text, show_call(item.tool, item.arguments), last]
