"""One team's conversations: their leases, their events, and the inbox of what waits for a person."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from multiagent.records.errors import AccessError, StateError, StoreError
from multiagent.records.events import Event
from multiagent.records.results import Item
from multiagent.state.conversation import ConversationState
from multiagent.store.database import Database, Row, Sql, Uncertain

FIND = "SELECT id, person FROM conversations WHERE team = ? AND name = ?"
HAND_IN = "DELETE FROM tickets WHERE id = ?"
MAX_CACHED_CHARACTERS = 4_000_000  # of JSON

Entry = tuple[Event, str]  # with its JSON


@dataclass(frozen=True, slots=True)
class Lease:
    """The sole right to append to a conversation, for as long as its ticket is stored."""

    row: int
    ticket: int
    name: str
    user: str | None
    recap: ConversationState


class Conversations:
    def __init__(self, database: Database, team: str) -> None:
        self.database, self.team = database, team
        self._event_cache: dict[tuple[int, int], Event] = {}  # by row and seq, neither of which is ever reused
        self._cached_characters = 0

    def about(self, name: str) -> str:
        """For a transaction that changes this conversation, or may create it."""
        return f"conversation {self.team} {name}"

    def find(self, sql: Sql, name: str, user: str | None, *, create: bool = False) -> tuple[int, str | None]:
        """With `create`, the caller is a customer and must be the owner. Otherwise no user means an operator."""
        rows = sql(f"{FIND} /*postgres FOR KEY SHARE*/", self.team, name)
        if create and not rows:
            rows = sql(
                "INSERT INTO conversations (team, name, person, updated) VALUES (?, ?, ?, ?) RETURNING id, person",
                *(self.team, name, user or "", time.time()),
            )
        return self._owned(rows, name, user, create or user is not None)

    def _owned(self, rows: Sequence[Row], name: str, user: str | None, customer: bool) -> tuple[int, str | None]:
        if not rows:
            raise StateError(f"team {self.team!r} has no conversation {name!r}")
        row, owner = rows[0]
        if customer and owner != (user or ""):
            raise AccessError(f"conversation {name!r} belongs to another user")
        return row, owner or None

    async def row(self, name: str, user: str | None = None) -> int:
        rows = await self.database.execute(FIND, self.team, name)
        return self._owned(rows, name, user, user is not None)[0]

    @asynccontextmanager
    async def lease(self, name: str, user: str | None, seconds: float, *, create: bool) -> AsyncIterator[Lease]:
        """Wait for those who asked earlier. One who died, or outstayed their `seconds`, is passed over."""
        pause, ticket, about = 0.002, 0, self.about(name)

        def queue(sql: Sql) -> tuple[int, str | None, ConversationState | None]:
            nonlocal ticket  # set here, so that it is handed in even if the wait for the commit is cancelled
            row, owner = self.find(sql, name, user, create=create)
            last = sql("SELECT max(until) FROM tickets WHERE conversation = ?", row)[0][0]
            ticket = self._issue(sql, row, max(last or 0, self.database.now()) + seconds)
            return row, owner, self._take(sql, row, ticket, seconds) if last else _recap(sql, row)

        try:
            try:
                row, owner, recap = await self.database.transaction(queue, about=about)
            except StoreError as error:
                if not isinstance(error, Uncertain):
                    ticket = 0  # rolled back, so its number may go to someone else
                raise
            while recap is None:
                await asyncio.sleep(pause := min(pause * 1.5, 0.05))
                recap = await self.database.transaction(lambda sql: self._take(sql, row, ticket, seconds), about=about)
            yield Lease(row, ticket, name, owner, recap)
        finally:
            try:
                if ticket:
                    await self.database.change(HAND_IN, ticket)
            except StoreError:
                self.database.later(HAND_IN, ticket)

    def _issue(self, sql: Sql, row: int, until: float) -> int:
        statement = "INSERT INTO tickets (conversation, owner, until) VALUES (?, ?, ?) RETURNING id"
        return int(sql(statement, row, self.database.owner, until)[0][0])

    def _take(self, sql: Sql, row: int, ticket: int, seconds: float) -> ConversationState | None:
        while first := sql("SELECT id, owner, until FROM tickets WHERE conversation = ? ORDER BY id LIMIT 1", row):
            holder, owner, until = first[0]
            if holder == ticket:
                sql("UPDATE tickets SET until = ? WHERE id = ?", self.database.now() + seconds, ticket)
                return _recap(sql, row)
            if holder > ticket:
                break
            if until > self.database.now() and self.database.alive(owner):
                return None
            sql(HAND_IN, holder)
        raise lost_lease()

    async def append(self, lease: Lease, entries: Sequence[Entry], recap: ConversationState | None = None) -> None:
        """Store the events, and with them the recap and what they change in the inbox."""
        statement, values, durable = _appending(len(entries)), list[Any](), False
        for event, data in entries:
            values += (event.seq, event.turn, event.type, data)
            durable = durable or _must_survive_power_loss(event)
        if not durable and recap is None:
            if not await self.database.change(statement, *values, lease.ticket):
                raise lost_lease()
            return

        def work(sql: Sql) -> None:
            if not sql(f"{statement} RETURNING 1", *values, lease.ticket):
                raise lost_lease()
            for event, _ in entries:
                _index(sql, lease.row, event)
            if recap:
                data = _adapter(ConversationState).dump_json(recap).decode()
                sql("UPDATE conversations SET recap = ?, updated = ? WHERE id = ?", data, event.at, lease.row)

        await self.database.transaction(work, about=self.about(lease.name), durable=durable)

    async def events(
        self, row: int, *, after: int = 0, turn: int | None = None, types: Collection[str] = (), limit: int = 2**31 - 1
    ) -> list[Event]:
        where = "" if turn is None else f" AND turn = {turn:d}"
        where += f" AND type IN ({', '.join('?' * len(types))})" if types else ""
        statement = f"SELECT data FROM events WHERE conversation = ? AND seq > ?{where} ORDER BY seq LIMIT ?"
        return [_read(Event, data) for (data,) in await self.database.execute(statement, row, after, *types, limit)]

    async def get_events(self, row: int, seqs: Collection[int]) -> dict[int, Event]:
        """The events with these sequence numbers. They are cached, since each turn needs most of the last one's."""
        cached = self._event_cache
        events = {seq: cached[row, seq] for seq in seqs if (row, seq) in cached}
        if missing := [seq for seq in seqs if seq not in events]:
            marks = ", ".join("?" * len(missing))
            statement = f"SELECT seq, data FROM events WHERE conversation = ? AND seq IN ({marks})"
            for seq, data in await self.database.execute(statement, row, *missing):
                events[seq] = cached[row, seq] = _read(Event, data)
                self._cached_characters += len(data)
            if self._cached_characters > MAX_CACHED_CHARACTERS:
                self.clear_cache()
        return events

    def clear_cache(self) -> None:
        self._event_cache, self._cached_characters = {}, 0

    async def answer(self, row: int, message_id: str) -> int | None:
        """The sequence number of the `done` that answered this message."""
        statement = "SELECT seq FROM answers WHERE conversation = ? AND message = ?"
        return next((seq for (seq,) in await self.database.execute(statement, row, message_id)), None)

    async def inbox(self, id: str | None = None) -> list[Item]:
        statement = "SELECT data FROM inbox WHERE (SELECT team FROM conversations WHERE id = conversation) = ?"
        if id is None:
            rows = await self.database.execute(statement, self.team)
        else:
            rows = await self.database.execute(statement + " AND id = ?", self.team, id)
        return sorted((_read(Item, data) for (data,) in rows), key=lambda item: item.at)


def _recap(sql: Sql, row: int) -> ConversationState:
    return read_recap(sql("SELECT recap FROM conversations WHERE id = ?", row)[0][0])


@cache
def _appending(count: int) -> str:
    """The lock makes a takeover wait for an append that is under way, and then see it. A later one finds no ticket."""
    rows = ", ".join(["(?, ?, ?, ?)"] * count)
    return (
        f"INSERT INTO events SELECT conversation, batch.* FROM (VALUES {rows}) AS batch CROSS JOIN tickets"
        " WHERE id = ? /*postgres FOR KEY SHARE OF tickets*/"
    )


def _must_survive_power_loss(event: Event) -> bool:
    if event.type == "tool_start":
        return bool(event.key)
    return bool(event.call.key) if event.type == "tool_end" else event.type in ("waiting", "decided")


def _index(sql: Sql, row: int, event: Event) -> None:
    if event.type == "waiting":
        sql("INSERT INTO inbox VALUES (?, ?, ?, ?)", event.item.id, row, event.item.kind, _written(event.item))
    elif event.type == "decided":
        sql("DELETE FROM inbox WHERE id = ?", event.id)
    elif event.type == "done" and event.message_id:
        sql("INSERT INTO answers VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row, event.message_id, event.seq)


def entry(event: Event) -> Entry:
    """The event as it is now. A hook that changes its values in place must not change what is stored later."""
    return event, _written(event)


def _written(record: BaseModel) -> str:
    return record.__pydantic_serializer__.to_json(record).decode()  # model_dump_json, without its twenty options


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _read(kind: Any, data: str) -> Any:
    try:
        return _adapter(kind).validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise StoreError(f"the store holds a damaged record ({problem}). Restore it from a backup.") from None


def read_recap(stored: str | None) -> ConversationState:
    recap: ConversationState = _read(ConversationState, stored) if stored else ConversationState()
    return recap


def lost_lease() -> StoreError:
    return StoreError("this process lost its lease: the conversation was taken over or deleted, so it has stopped")
