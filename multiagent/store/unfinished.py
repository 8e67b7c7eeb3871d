"""Finds turns that started and did not end, from the journal alone."""

import asyncio
from functools import partial

from pydantic_core import from_json

from multiagent.store.database import Database, Sql

PAGE_ROWS = 2000  # conversations in one transaction, so that a large store does not block turns
LAST_RUN_EVENT = (
    "(SELECT type FROM events WHERE conversation = conversations.id"
    " AND type IN ('message', 'resumed', 'cancelled', 'done') ORDER BY seq DESC LIMIT 1)"
)


async def find_interrupted(database: Database, team: str) -> list[str]:
    """The conversations with an unfinished turn that no living process is running.

    A turn that its customer cancelled counts only if it has a write or a decision that no reply has reported.
    """
    [(last_row,)] = await database.execute("SELECT max(id) FROM conversations")
    if database.lag:  # the first question about a process starts its liveness check
        owners = await database.execute("SELECT DISTINCT owner FROM tickets WHERE owner != ?", database.owner)
        if [owner for (owner,) in owners if database.alive(owner)]:
            await asyncio.sleep(database.lag)
    names: list[str] = []
    for start in range(0, last_row or 0, PAGE_ROWS):
        names += await database.transaction(partial(_find_in_page, database, team, start))
        await asyncio.sleep(0)
    return names


def _find_in_page(database: Database, team: str, start: int, sql: Sql) -> list[str]:
    # One statement, so that a turn which ends meanwhile is not seen without its ticket. The || selects the row index.
    rows = sql(
        f"SELECT conversations.id, name, {LAST_RUN_EVENT}, owner, until FROM conversations"
        " LEFT JOIN tickets ON conversation = conversations.id WHERE conversations.id > ? AND conversations.id <= ?"
        f" AND team || '' = ? AND {LAST_RUN_EVENT} != 'done' ORDER BY conversations.id",
        *(start, start + PAGE_ROWS, team),
    )
    live_rows = {row for row, _, _, owner, until in rows if owner and until > database.now() and database.alive(owner)}
    candidates = {row: (name, last_type) for row, name, last_type, _, _ in rows if row not in live_rows}
    return [
        name
        for row, (name, last_type) in candidates.items()
        if last_type != "cancelled" or _has_unreported_write(sql, row)
    ]


def _has_unreported_write(sql: Sql, row: int) -> bool:
    """Whether a write has started, or a decision was made, since the conversation's last reply."""
    events = sql(
        "SELECT type, data FROM events WHERE conversation = ? AND type IN ('tool_start', 'decided') AND seq >"
        " coalesce((SELECT seq FROM events WHERE conversation = ? AND type = 'done' ORDER BY seq DESC LIMIT 1), 0)",
        *(row, row),
    )
    return any(kind == "decided" or from_json(data)["key"] for kind, data in events)


def has_open_intent(sql: Sql, row: int) -> bool:
    """Whether a write has started and has no stored result."""
    statement = "SELECT data FROM events WHERE conversation = ? AND type IN ('tool_start', 'tool_end') ORDER BY seq"
    last_events = {event["path"]: event for (data,) in sql(statement, row) if (event := from_json(data))}
    return any(event.get("key") for event in last_events.values())
