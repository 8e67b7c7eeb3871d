"""The `trace` command."""

import os
from pathlib import Path

from multiagent.cli.output import Output, one_line
from multiagent.cli.session import Session
from multiagent.files.code import is_reference
from multiagent.records import events
from multiagent.records.base import clip, show_call
from multiagent.records.errors import ConfigError, StateError
from multiagent.records.results import Escalation

LONGEST = 400
LATEST = "SELECT name FROM conversations WHERE team = ? ORDER BY updated DESC, id DESC LIMIT 1"


def trace(team: Path, conversation: str | None, export: Path | None, store: str | None, as_json: bool) -> None:
    with Session(team, store=store, as_json=as_json) as session:
        steps, out = session.wait(session.team.events(conversation or _latest(session))), session.out
    if export:
        from multiagent.simulation.export import to_scenario

        is_module = is_reference(str(team)) and ".py:" not in team.name
        text = to_scenario(steps, team=Path(team if is_module else os.path.relpath(team, export.parent)).as_posix())
        try:
            export.parent.mkdir(parents=True, exist_ok=True)
            with export.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise ConfigError(f"cannot write {export}: {error.strerror}.") from None
        out.note(f"Wrote {export}. Read it for personal data, and change `expect` to what should have happened.")
    elif as_json:
        out.json(steps)
    else:
        _show(out, steps)


def _latest(session: Session) -> str:
    rows = session.wait(session.team.store.database.execute(LATEST, session.team.name))
    if not rows:
        raise StateError(f"team {session.team.name!r} has no conversation yet. Start one with `multiagent chat`.")
    name: str = rows[0][0]
    session.out.note(f"The latest conversation is {one_line(name)}.")
    return name


def _show(out: Output, steps: list[events.Event]) -> None:
    start = steps[0].at if steps else 0
    for event in steps:
        if isinstance(event, events.Said | events.Resumed):
            start = event.at
        if line := _line(event):
            when = f"{event.seq:4} {event.at - start:6.2f} s "
            out.print((when, "dim"), (one_line(line[0]), "bold"), " ", clip(one_line(line[1]), LONGEST))


def _line(event: events.Event) -> tuple[str, str] | None:
    """Who, and what. None for a step that only prepares a later one."""
    match event:
        case events.Said():
            return "customer", event.text
        case events.OperatorSaid():
            return event.by, event.text
        case events.Routed():
            return "router", f"chose {event.worker or 'the supervisor'}"
        case events.HandedOff(handoff=handoff):
            return f"-> {handoff.worker}", handoff.goal
        case events.Thought(completion=answer):
            calls = ", ".join(show_call(call.name, call.arguments) for call in answer.tool_calls) if answer else ""
            said = f"{answer.text} {calls}" if answer else f"failed: {event.error}"
            return event.agent, f"model, {event.spent.tokens:,} tokens: {said}"
        case events.ToolEnd(call=call):
            return call.worker, f"{show_call(call.tool, call.arguments)} {call.outcome}: {one_line(call.result)}"
        case events.Reported(report=report):
            return f"<- {event.worker}", f"{report.status}: {report.text} {report.reason}"
        case events.Waits(item=item):
            return f"waiting ({item.kind})", item.reason if isinstance(item, Escalation) else item.text
        case events.Decided():
            return event.by, f"{event.verdict} {event.note}"
        case events.Done(result=result):
            return "team", f"[{result.status}] {result.reply} {result.reason}"
        case events.Briefed() | events.HistoryEvent() | events.Thinking() | events.ToolStart():
            return None
    return event.type, one_line(event.model_dump(mode="json", exclude={"type", *events.Step.model_fields}) or "")
