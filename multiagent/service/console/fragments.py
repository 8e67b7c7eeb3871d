"""The parts of the console's pages, as escaped HTML. Whatever changes a conversation goes through the public API."""

import json
import time
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, TypeAdapter
from starlette.exceptions import HTTPException

from multiagent.records.events import Thinking
from multiagent.records.results import Status
from multiagent.service.access import Running, operator
from multiagent.service.console import queries
from multiagent.service.console.index import Index
from multiagent.service.exchange import MAX_SEQ, Named
from multiagent.service.routes import operators
from multiagent.service.routes.operators import Entry
from multiagent.service.views import CANCELLED, SPOKEN
from multiagent.views.charts import Column, histogram
from multiagent.views.html import number, templates
from multiagent.views.trace import Trace

HOUR, DAY = 3600, 86_400
PERIODS = {"day": (24, HOUR, "hour", "Now"), "week": (7, DAY, "day", "Today"), "month": (30, DAY, "day", "Today")}
COLOURS = dict(zip((*Status, CANCELLED), ("good", "accent", "warn", "person", "plain", "bad", "stopped"), strict=True))
ENTRY: TypeAdapter[Entry] = TypeAdapter(Entry)
WAITING = "SELECT data FROM inbox WHERE conversation = ? UNION ALL SELECT data FROM drafts WHERE conversation = ?"
LATEST = """SELECT person, seq, turn FROM conversations LEFT JOIN events ON conversation = id
AND seq = (SELECT max(seq) FROM events WHERE conversation = ?) WHERE id = ?"""
EARLIER = f"""SELECT seq FROM events WHERE conversation = ? AND type IN ({", ".join("?" * len(SPOKEN))})
ORDER BY seq DESC LIMIT 1 OFFSET ?"""
LAST_WORDS = """SELECT data FROM events WHERE conversation = (SELECT id FROM conversations WHERE team = ? AND name = ?)
AND type IN ('message', 'operator') ORDER BY seq DESC LIMIT 3"""

router = APIRouter(prefix="/v1/console", dependencies=[Depends(operator)])
Shown = Annotated[int, Query(ge=0, le=10_000)]
Number = Annotated[int, Query(ge=0, le=MAX_SEQ)]


class Fragments(BaseModel):
    html: dict[str, str]  # by the id of the element that each one fills
    facts: dict[str, Any] = {}


def _macros(template: str) -> Any:
    return templates(Path(__file__).with_name("templates")).get_template(template).module


async def _caught_up(request: Request, service: Running) -> bool:
    state = request.app.state
    if not hasattr(state, "index"):
        state.index, state.overviews = Index(service.team.store), queries.Overviews(service.team.store)
    index: Index = state.index
    return await index.catch_up()


CaughtUp = Annotated[bool, Depends(_caught_up)]


@router.get("/overview")
async def overview(
    request: Request, service: Running, caught_up: CaughtUp, period: Literal["day", "week", "month"] = "day"
) -> Fragments:
    count, seconds, unit, now = PERIODS[period]
    view, traffic = queries.Overview(), []
    for ago, part in zip(
        range(count - 1, -1, -1), await request.app.state.overviews.latest(count, seconds), strict=True
    ):
        view.add(part)
        label, when = (f"−{ago} {unit[0]}", f"{ago} {unit}{'s' * (ago > 1)} ago") if ago else (now, now)
        parts = {colour: part.statuses[status] for status, colour in COLOURS.items()}
        traffic.append(Column(label, f"{when}: {_in_words(part.statuses)}", parts))
    charts = {"traffic": traffic, "rounds": histogram(view.rounds, number), "tokens": histogram(view.tokens, number)}
    html = _macros("overview.html").overview(view, charts, COLOURS, queries, service.team.budget)
    return Fragments(html={"figures": html}, facts={"behind": not caught_up})


def _in_words(statuses: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in statuses.most_common())


@router.get("/conversations")
async def conversations(
    service: Running,
    caught_up: CaughtUp,
    q: Annotated[str, Query(max_length=200)] = "",
    mark: Status | Literal["", "tool_failed", "cancelled"] = "",
    shown: Shown = 50,
) -> Fragments:
    found = await queries.search(service.team.store, q, str(mark), shown + 1)
    html = _macros("lists.html").conversations(found, shown, bool(q or mark))
    return Fragments(html={"found": html}, facts={"behind": not caught_up})


@router.get("/inbox")
async def inbox(service: Running, shown: Shown = 50) -> Fragments:
    everything = await operators.inbox(service)
    items = [item for item in everything if not _customers_own(item)]
    store, parts = service.team.store, _macros("lists.html")
    html = {
        "items": parts.inbox(items, shown, len(everything) - len(items)),
        "waiting": number(len(items)) if items else "",
    }
    for item in items[:shown]:  # apart from its card, which stays in place while an operator types in it
        rows = await store.database.execute(LAST_WORDS, store.team, item.conversation)
        html[f"latest-{item.id}"] = parts.latest([json.loads(data) for (data,) in reversed(rows)])
    return Fragments(html=html)


def _customers_own(item: Entry) -> bool:
    return item.kind == "approval" and item.approver == "customer"


@router.get("/conversations/{conversation}")
async def read(conversation: Named, service: Running, turn: Number = 0, shown: Shown = 60) -> Fragments:
    """The last `shown` lines, what waits for a person, and one turn's trace: by default, the latest to move."""
    store, ask = service.team.store, service.team.store.database.execute
    row = await store.row(conversation)
    user, seq, latest = next(iter(await ask(LATEST, row, row)), ("", 0, 0))
    earlier = next((seq for (seq,) in await ask(EARLIER, row, *SPOKEN, shown)), 0)
    spoken = await store.events(row, after=earlier, types=SPOKEN)
    waiting = sorted((ENTRY.validate_json(data) for (data,) in await ask(WAITING, row, row)), key=lambda item: item.at)
    items = [i for i in waiting if not _customers_own(i) and (i.kind != "approval" or i.expires > time.time())]
    turn = turn or latest or 0
    trace = Trace(turn, await store.events(row, turn=turn))
    jobs = await service.jobs.unfinished(conversation)
    with_person = any(item.kind in ("doubt", "escalation") for item in items)
    parts = _macros("conversation.html")
    html = {
        "lines": parts.lines(spoken, earlier),
        "asks": _macros("lists.html").cards(items, inline=True),
        "trace": parts.trace(trace, service.team.budget),
    }
    facts = {"user": user, "seq": seq or 0, "turn": turn, "busy": bool(jobs), "withPerson": with_person}
    return Fragments(html=html, facts=facts)


@router.get("/conversations/{conversation}/prompt")
async def prompt(conversation: Named, service: Running, seq: Number = 0) -> Fragments:
    store = service.team.store
    for event in await store.events(await store.row(conversation), after=seq - 1, limit=1):
        if isinstance(event, Thinking) and event.prompt:
            return Fragments(html={"prompt": _macros("parts.html").prompt(event.prompt)})
    raise HTTPException(404, "this step has no stored prompt")


@router.get("/conversations/{conversation}/scenario")
async def scenario(conversation: Named, service: Running) -> dict[str, str]:
    from multiagent.simulation.export import to_scenario

    store = service.team.store
    row = await store.row(conversation)
    user = next((user for user, _, _ in await store.database.execute(LATEST, row, row)), None)
    return {"text": to_scenario(await store.events(row), user=user)}
