"""Keeps the console's tables up to date. Operators' requests do the work, so a turn pays nothing for it."""

import asyncio
import math
import time
import unicodedata
from collections.abc import AsyncGenerator, Sequence
from functools import partial

from multiagent.records.base import as_text, clip
from multiagent.records.events import Done, Event
from multiagent.records.results import Status
from multiagent.service.views import outcome
from multiagent.store import Conversations
from multiagent.store.database import Row, Sql

# The embedded store runs statements on the event loop, so each reads only about this many rows.
WINDOW = 1000
BATCH = 40  # conversations in one transaction
PATIENCE = 0.5  # seconds that a request spends on catching up
SLACK = 60  # seconds by which a commit, or another machine's clock, may lag
MAX_WORDS = 200_000  # characters of one conversation that can be searched: the latest
TYPES = ("message", "done", "operator", "released", "tool_end", "waiting")
TOOL_FAILED = "tool_failed"

STALE = """SELECT c.id, c.name, c.person, c.updated, d.seq, d.messages, d.status, d.marks, d.opening, d.words
FROM conversations c LEFT JOIN digests d ON d.conversation = c.id
WHERE c.team = ? AND c.updated >= ? AND c.updated < ? AND (d.at IS NULL OR d.at <> c.updated)"""
# The conversation may have been forgotten meanwhile, or another replica may have got further.
DIGEST = """INSERT INTO digests SELECT id, team, ?, ?, ?, ?, ?, ?, ? FROM conversations WHERE id = ?
/*postgres FOR KEY SHARE*/ ON CONFLICT (conversation) DO UPDATE
SET at = excluded.at, seq = excluded.seq, messages = excluded.messages, status = excluded.status,
marks = excluded.marks, opening = excluded.opening, words = excluded.words
WHERE digests.seq <= excluded.seq RETURNING 1"""
MESSAGE = """SELECT seq FROM events WHERE conversation = ? AND seq < ? AND turn = ? AND type = 'message'
ORDER BY seq DESC LIMIT 1"""
ENDING = f"""INSERT INTO endings VALUES (?, ({MESSAGE}), ?, ?, ?, ?, ?, ?) ON CONFLICT (conversation, seq) DO UPDATE
SET at = excluded.at, status = excluded.status, rounds = excluded.rounds, tokens = excluded.tokens,
cost = excluded.cost"""
TOOL_USE = "INSERT INTO tool_uses VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")


async def windows(
    store: Conversations, table: str, since: float = 0, until: float = math.inf, column: str = "at"
) -> AsyncGenerator[tuple[str, float, float]]:
    """The team with each span of time, newest first, that holds one WINDOW of the table's rows."""
    edge = (
        f"SELECT {column} FROM {table} WHERE team = ? AND {column} >= ? AND {column} < ?"
        f" ORDER BY {column} DESC LIMIT 1 OFFSET {WINDOW - 1}"
    )
    while until > since:
        rows = await store.database.execute(edge, store.team, since, until)
        start = rows[0][0] if rows else since
        yield store.team, start, until
        until = start
        await asyncio.sleep(0)


class Index:
    def __init__(self, store: Conversations) -> None:
        self._store = store
        self._lock = asyncio.Lock()
        self._since = 0.0  # what was last changed before this is known to be in the tables
        self._began, self._until = 0.0, math.inf  # a sweep that ran out of patience, and how far back it got

    async def catch_up(self) -> bool:
        """False if there is more to do. The newest conversations come first."""
        store = self._store
        async with self._lock:
            give_up = time.monotonic() + PATIENCE
            self._began = self._began or time.time()
            async for window in windows(store, "conversations", self._since, self._until, "updated"):
                stale = sorted(await store.database.execute(STALE, *window), key=lambda row: -row[3])
                for start in range(0, len(stale), BATCH):
                    await self._absorb(stale[start : start + BATCH])
                    if time.monotonic() > give_up and start + BATCH < len(stale):
                        return False
                self._until = window[1]
            self._since, self._began, self._until = self._began - SLACK, 0.0, math.inf
            return True

    async def _absorb(self, stale: Sequence[Row]) -> None:
        store = self._store
        news = [(row, await store.events(row[0], after=row[4] or 0, types=TYPES)) for row in stale]
        await store.database.transaction(partial(_write, store.team, news))
        await asyncio.sleep(0)


def _write(team: str, news: Sequence[tuple[Row, list[Event]]], sql: Sql) -> None:
    for stale, events in news:
        row = stale[0]
        if not sql(DIGEST, *_digest(stale, events), row):
            continue
        for event in events:
            if use := _use(event):
                sql(TOOL_USE, row, event.seq, team, event.at, *use)
            elif event.type == "done" and not _with_person(event):
                usage = event.result.usage
                ending = (event.at, outcome(event.result), usage.rounds, usage.tokens, usage.cost)
                sql(ENDING, row, row, event.seq, event.turn, team, *ending)


def _digest(stale: Row, events: Sequence[Event]) -> Row:
    _, name, person, updated, *known = stale
    seq, messages, status, marks, opening, words = known if known[0] is not None else (0, 0, "", "", "", "")
    marked, said = set(marks.split()), []
    for event in events:
        seq = event.seq
        if event.type == "message":
            messages, opening = messages + 1, opening or clip(event.text, 200)
            said += [event.text, *(as_text(fact.value) for fact in event.facts)]
        elif event.type == "operator":
            said.append(event.text)
        elif event.type == "done" or event.type == "released":
            marked.add(status := outcome(event.result))
            said.append(event.result.reply)
        elif (use := _use(event)) and use[1] in ("error", "doubt"):
            marked.add(TOOL_FAILED)
            said.append(f"failed:{use[0]}:")
    words = (words + folded("".join(f"\n{text}" for text in said)))[-MAX_WORDS:]
    heading = folded(f"{name} {person}")
    words = words if heading in words else f"{words}\n{heading}"
    return updated, seq, messages, status, " ".join(sorted(marked)), opening, words


def _use(event: Event) -> tuple[str, str] | None:
    if event.type == "tool_end":
        return clip(event.call.tool, 80), event.call.outcome
    if event.type == "waiting" and event.item.kind == "doubt":
        return clip(event.item.tool, 80), "doubt"
    return None


def _with_person(done: Done) -> bool:
    """The team only said that a person has the conversation, which is no new escalation."""
    result = done.result
    earlier = [item for item in (result.escalation, *result.doubts) if item and item.turn < done.turn]
    return result.status is Status.ESCALATED and bool(earlier)
