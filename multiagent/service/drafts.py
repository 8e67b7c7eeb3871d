"""Replies that are held for an operator."""

from collections.abc import Sequence

from multiagent.records.base import digest
from multiagent.records.events import Done, Event, Released
from multiagent.service.jobs import Job
from multiagent.service.shapes import Draft
from multiagent.store import Conversations
from multiagent.store.database import Sql


def track(sql: Sql, job: Job, user: str | None, events: Sequence[Event]) -> list[Draft]:
    """Bring the drafts up to date with a job's events. Returns the new ones."""
    held = []
    for event in events:
        if isinstance(event, Done) and event.held:
            draft = Draft(
                id=digest(job.row, event.seq),
                conversation=job.conversation,
                user=user,
                turn=event.turn,
                at=event.at,
                seq=event.seq,
                text=event.result.reply,
                status=event.result.status,
            )
            sql("INSERT INTO drafts VALUES (?, ?, ?)", draft.id, job.row, draft.model_dump_json())
            held.append(draft)
        elif isinstance(event, Released):
            sql("DELETE FROM drafts WHERE id = ?", digest(job.row, event.reply))
            sql("UPDATE jobs SET answer = ? WHERE conversation = ? AND answer = ?", event.seq, job.row, event.reply)
    return held


async def waiting(store: Conversations, id: str | None = None) -> list[Draft]:
    statement = "SELECT data FROM drafts WHERE (SELECT team FROM conversations WHERE id = conversation) = ?"
    where, values = (" AND id = ?", [id]) if id else ("", [])
    rows = await store.database.execute(statement + where, store.team, *values)
    return [Draft.model_validate_json(data) for (data,) in rows]
