"""The queue: accepted work, kept in the team's own database."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from starlette.exceptions import HTTPException

from multiagent.records.errors import MissingDepsError
from multiagent.service.delivery import get_delivered_reply_time
from multiagent.service.problems import busy
from multiagent.service.shapes import State
from multiagent.service.work import CustomerDecision, Message, Request
from multiagent.store import Conversations
from multiagent.store.database import Row, Sql

MAX_BACKLOG = 20  # unfinished messages in one conversation
OPEN = "state IN ('queued', 'running', 'cancelling')"
COLUMNS = "number, conversation, id, kind, work, at, state, owner, attempts, after_seq, last_seq, answer, error"
LAST_SEQ = "(SELECT coalesce(max(seq), 0) FROM events WHERE events.conversation = jobs.conversation)"
NAMED = "conversation = (SELECT id FROM conversations WHERE team = ? AND name = ?)"


@dataclass(frozen=True)
class Job:
    conversation: str
    number: int
    row: int  # the conversation's
    id: str
    kind: str
    stored: str  # the request, as JSON
    at: float
    state: State
    owner: str
    attempts: int
    after_seq: int | None
    last_seq: int | None
    answer: int | None
    error: str

    @cached_property
    def request(self) -> Request:
        return Request.model_validate_json(self.stored)

    @property
    def finished(self) -> bool:
        return self.state in ("done", "cancelled", "failed")


def _limit_to_delivered_replies(sql: Sql, conversation_row: int, request: Request) -> Request:
    """Date a message at the last reply that its sender had received, so that it cannot approve a later question."""
    work = request.work
    if not isinstance(work, Message):
        return request
    delivered_at = get_delivered_reply_time(sql, conversation_row)
    if work.seen is not None:  # a Chat Completions client has its own position
        return request
    return request.model_copy(update={"work": work.model_copy(update={"sent_at": delivered_at})})


class Jobs:
    def __init__(self, store: Conversations, limit: int) -> None:
        self._store, self._database, self._team, self._limit = store, store.database, store.team, limit
        self._deps: dict[tuple[str, str], tuple[Any, float]] = {}  # callers' credentials, which are never stored

    async def add(self, conversation: str, id: str, request: Request, deps: Any) -> tuple[Job, bool]:
        """Store a job, safe from power loss, or find the one with this id. Also says whether it is new."""
        work = request.work

        def add(sql: Sql) -> tuple[Job, bool]:
            user = work.user if isinstance(work, Message | CustomerDecision) else None
            row, _ = self._store.find(sql, conversation, user, create=isinstance(work, Message))
            if found := sql(f"SELECT {COLUMNS} FROM jobs WHERE conversation = ? AND id = ?", row, id):
                if not (job := Job(conversation, *found[0])).request.repeats(request):
                    raise HTTPException(409, "this Idempotency-Key was used for a different request")
                if deps is not None and not job.finished:  # a resend restores the deps that a restart lost
                    self._deps[conversation, id] = deps, time.monotonic()
                return job, False
            if work.from_customer:  # operators can always act, or a full queue could not be relieved
                self._check_room(sql, row)
            stored = _limit_to_delivered_replies(sql, row, request)
            sql("UPDATE conversations SET updated = ? WHERE id = ?", time.time(), row)  # or retention might delete it
            owner = self._database.owner if request.has_caller_deps else ""  # other processes leave it alone
            added = sql(
                "INSERT INTO jobs (conversation, team, id, kind, work, at, owner)"
                f" VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING {COLUMNS}",
                *(row, self._team, id, work.kind, stored.model_dump_json(), time.time(), owner),
            )
            if deps is not None:  # before the commit, since a conversation that is at work may take the job at once
                self._deps[conversation, id] = deps, time.monotonic()
            return Job(conversation, *added[0]), True

        return await self._database.transaction(add, about=self._store.about(conversation), durable=True)

    def _check_room(self, sql: Sql, row: int) -> None:
        if sql("SELECT count(*) FROM jobs WHERE team = ? AND state = 'queued'", self._team)[0][0] >= self._limit:
            raise busy(503, "the queue is full. Try again shortly.")
        if sql(f"SELECT count(*) FROM jobs WHERE conversation = ? AND {OPEN}", row)[0][0] >= MAX_BACKLOG:
            raise busy(429, f"this conversation has {MAX_BACKLOG} messages waiting. Wait for their replies.")

    async def get_deps(self, job: Job) -> Any:
        """The deps that came with `job`, or None for the team's.

        Raises:
            MissingDepsError: A message that has no answer yet came with deps that are lost.
        """
        deps = self._deps.get((job.conversation, job.id), (None,))[0]
        is_lost = deps is None and job.request.has_caller_deps and job.kind == "message"
        if is_lost and not await self._store.answer(job.row, job.id):
            raise MissingDepsError(
                "the process that had this message's Caller.deps has stopped. Send it again with a new Idempotency-Key."
            )
        return deps

    async def withdraw(self, job: Job) -> bool:
        statement = "DELETE FROM jobs WHERE number = ? AND state = 'queued' RETURNING 1"
        return bool(await self._database.execute(statement, job.number))

    async def get(self, conversation: str, id: str) -> Job:
        if jobs := await self._select(conversation, "id = ?", id):
            return jobs[0]
        raise HTTPException(404, "there is no such job")

    async def unfinished(self, conversation: str) -> list[Job]:
        return await self._select(conversation, OPEN)

    async def about(self, id: str, item: str) -> Job | None:
        """The job with this id that decided this item, which has since left the inbox."""
        statement = "SELECT name FROM jobs JOIN conversations ON conversations.id = conversation"
        for (name,) in await self._database.execute(f"{statement} WHERE jobs.team = ? AND jobs.id = ?", self._team, id):
            if getattr((job := await self.get(name, id)).request.work, "item", None) == item:
                return job
        return None

    async def _select(self, conversation: str, where: str, *values: object) -> list[Job]:
        statement = f"SELECT {COLUMNS} FROM jobs WHERE {NAMED} AND {where} ORDER BY number"
        rows = await self._database.execute(statement, self._team, conversation, *values)
        return [Job(conversation, *row) for row in rows]

    async def position(self, job: Job) -> int:
        statement = "SELECT count(*) FROM jobs WHERE team = ? AND state = 'queued' AND number < ?"
        return int((await self._database.execute(statement, self._team, job.number))[0][0]) + 1

    async def start(self, job: Job) -> Job | None:
        """None if it was cancelled, or another process started it, since it was read."""
        rows = await self._database.execute(
            "UPDATE jobs SET state = CASE state WHEN 'queued' THEN 'running' ELSE state END, owner = ?,"
            f" attempts = attempts + 1, after_seq = coalesce(after_seq, {LAST_SEQ})"
            f" WHERE number = ? AND attempts = ? AND {OPEN} RETURNING {COLUMNS}",
            *(self._database.owner, job.number, job.attempts),
        )
        return Job(job.conversation, *rows[0]) if rows else None

    async def finish(self, job: Job, state: State, answer: int | None, error: str, also: Callable[[Sql], None]) -> None:
        """`also` is in the same transaction. Nothing happens if a later attempt has taken the job."""

        def finish(sql: Sql) -> None:
            if sql(
                f"UPDATE jobs SET state = ?, answer = ?, error = ?, last_seq = {LAST_SEQ}"
                f" WHERE number = ? AND attempts = ? AND {OPEN} RETURNING 1",
                *(state, answer, error, job.number, job.attempts),
            ):
                also(sql)

        await self._database.transaction(finish, about=self._store.about(job.conversation))
        self._deps.pop((job.conversation, job.id), None)

    async def cancel(self, conversation: str) -> list[Job]:
        """Drop the messages that are queued, and mark the one that is running for its runner to stop."""
        rows = await self._database.execute(
            "UPDATE jobs SET state = CASE state WHEN 'queued' THEN 'cancelled' ELSE 'cancelling' END"
            f" WHERE {NAMED} AND kind = 'message' AND {OPEN} RETURNING {COLUMNS}",
            *(self._team, conversation),
        )
        return [Job(conversation, *row) for row in sorted(rows)]

    async def cancelling(self) -> list[int]:
        statement = "SELECT number FROM jobs WHERE team = ? AND state = 'cancelling'"
        return [number for (number,) in await self._database.execute(statement, self._team)]

    async def backlog(self) -> Sequence[Row]:
        """Each unfinished job's conversation, id, state and time of acceptance, oldest first."""
        committed = time.monotonic() - 60
        rows = await self._database.execute(
            "SELECT name, jobs.id, state, at FROM jobs JOIN conversations ON conversations.id = conversation"
            f" WHERE jobs.team = ? AND {OPEN} ORDER BY number",
            self._team,
        )
        unfinished = {row[:2] for row in rows}  # the others were cancelled, or done by another process
        for key, (_, since) in list(self._deps.items()):
            if key not in unfinished and since < committed:
                del self._deps[key]
        return rows
