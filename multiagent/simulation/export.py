"""Turns a stored conversation into a scenario file, so that an incident becomes a test."""

from collections.abc import Sequence
from datetime import date
from io import StringIO

from ruamel.yaml import YAML

from multiagent.records.base import Json, as_text
from multiagent.records.errors import StateError
from multiagent.records.events import Briefed, Decided, Done, Event, HandedOff, Said, ToolEnd, ToolStart, Waits
from multiagent.records.results import Approval, Call, Doubt, Item
from multiagent.runtime.builtin_tools import RESERVED
from multiagent.text.masking import Masker

HEADER = """\
# From a stored conversation. It expects what happened then: change `expect` to what should have happened.
# Phone, card and identity numbers, email addresses and keys are masked. Names and street addresses are not.
"""


def to_scenario(events: Sequence[Event], *, team: str = "team.yaml", user: str | None = None) -> str:
    """The text of a masked scenario file. Its tools are stubbed with what they gave, so it needs no data."""
    messages = [event for event in events if isinstance(event, Said)]
    if not messages:
        raise StateError("this conversation has no messages to make a scenario from.")
    day = next((event.handoff.date for event in events if isinstance(event, Briefed)), None)
    items = {event.item.id: event.item for event in events if isinstance(event, Waits)}
    caller = {
        "user": user or next((event.user for event in events if isinstance(event, ToolEnd)), None),
        "facts": {fact.name: fact.value for said in messages for fact in said.facts},
        "permissions": sorted({permission for said in messages for permission in said.permissions}),
    }
    head = {"version": 1, "team": team, "now": day or date.fromtimestamp(messages[0].at).isoformat()}
    masker = Masker(events)
    masked_caller, turns = masker.mask(caller), _turns(events, items, masker)
    # A tool's name is not masked as a field name, which would treat reset_password as a secret.
    stubs = {name: masker.mask(cases) for name, cases in _stubs(events, list(items.values())).items()}
    masked = masked_caller | {"turns": turns, "stubs": stubs}
    yaml, text = YAML(), StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(head | {key: value for key, value in masked.items() if value}, text)
    return HEADER + text.getvalue()


def _turns(events: Sequence[Event], items: dict[str, Item], masker: Masker) -> list[Json]:
    turns: list[Json] = []
    since: list[Event] | None = None  # the events of a turn that has yet to end
    for event in events:
        if isinstance(event, Said):
            turns.append({"say": masker.mask(event.text)})
            since = []
        elif since is None:
            if isinstance(event, Decided) and (step := _decision(event, items.get(event.id), masker)):
                turns.append(step)
                since = None if "hand_back" in step else []
        elif isinstance(event, Done):
            turns[-1]["expect"], since = _expect(event, since, masker), None
        else:
            since.append(event)
    if since is not None:  # it was cut short
        turns[-1]["expect"] = {"status": "answered"}
    return turns


def _decision(event: Decided, item: Item | None, masker: Masker) -> Json | None:
    approved = event.verdict == "approved"
    if isinstance(item, Doubt):
        return {"settle": item.tool, "happened": approved}
    if not isinstance(item, Approval):
        return {"hand_back": True} if item else None
    if item.approver == "customer":  # decided by id, not by a message
        return {"confirm" if approved else "decline": item.tool}
    return {"approve": item.tool} if approved else {"reject": item.tool, "note": masker.mask(event.note)}


def _expect(done: Done, events: Sequence[Event], masker: Masker) -> Json:
    calls = [event.call for event in events if isinstance(event, ToolEnd) and event.call.informs]
    found = {
        "handoffs": list(dict.fromkeys(event.handoff.worker for event in events if isinstance(event, HandedOff))),
        "calls": [_call(call, masker) for call in calls if not call.writes],
        "approvals": [_call(approval, masker) for approval in done.result.approvals],
    }
    actions = [_call(call, masker) for call in calls if call.writes]
    return {
        "status": done.result.status.value,
        **{key: value for key, value in found.items() if value},
        "actions": actions,
    }


def _call(call: Call | Approval, masker: Masker) -> Json:
    return {call.tool: masker.mask(call.arguments)}


def _problem(call: Call) -> str:
    return as_text(call.result).removeprefix("Error: ")


def _stubs(events: Sequence[Event], items: Sequence[Item]) -> dict[str, list[Json]]:
    approvers = {item.key: item.approver for item in items if isinstance(item, Approval)}
    doubted = {item.key for item in items if isinstance(item, Doubt)}
    calls = [event.call for event in events if isinstance(event, ToolEnd) and event.call.tool not in RESERVED]
    stubs: dict[str, list[Json]] = {}

    def add(call: Call | Approval | ToolStart, outcome: Json) -> None:
        approval = {"approval": approvers.get(call.key, False)} if call.key else {}
        stubs.setdefault(call.tool, []).append({"when": call.arguments, **outcome, **approval})

    ran = set(doubted)
    for start in {e.key: e for e in events if isinstance(e, ToolStart) and e.key in doubted}.values():
        add(start, {"times_out": True})
    for call in calls:
        if call.key not in doubted and call.outcome in ("ok", "error"):
            add(call, {"returns": call.result} if call.outcome == "ok" else {"error": _problem(call)})
            ran.add(call.key)
        elif call.key and call.outcome == "refused":  # by the tool's own check
            add(call, {"refuses": _problem(call)})
    for item in items:
        if isinstance(item, Approval) and item.key not in ran:
            add(item, {"returns": "done"})
    return stubs
