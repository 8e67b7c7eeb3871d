"""Tracks the latest reply that reached the customer, so that a typed yes approves only a question that they received.

The position is the row of `answers` whose `message` is empty, which no message id can be. It is recorded before the
reply is written to the socket, so a client that answers at once, on any replica, finds it stored.
"""

from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import from_json
from starlette.requests import Request

from multiagent.records.errors import StoreError
from multiagent.store.database import Database, Sql

ADVANCE_POSITION_SQL = (
    "INSERT INTO answers VALUES (?, '', ?)"
    " ON CONFLICT (conversation, message) DO UPDATE SET seq = excluded.seq WHERE answers.seq < excluded.seq"
)
LAST_EXCHANGE_SQL = (
    "SELECT seq, type FROM events WHERE conversation = ? AND type IN ('resumed', 'done')"
    " AND seq > (SELECT max(seq) FROM events WHERE conversation = ? AND type = 'message') ORDER BY seq LIMIT 1"
)


async def record_delivery(database: Database, conversation_row: int, reply_seq: int) -> None:
    """Record that the customer received the `done` or `released` event `reply_seq`."""
    with suppress(StoreError):  # the reply is still sent, and a yes to it makes the team ask again
        await database.execute(ADVANCE_POSITION_SQL, conversation_row, reply_seq)


@dataclass(frozen=True, slots=True)
class ResponseDelivery:
    """Records the replies that one HTTP response carries."""

    request: Request
    database: Database
    reaches_customer: bool  # False when an operator only inspects the conversation

    async def record_reply(self, conversation_row: int, reply_seq: int | None) -> None:
        if reply_seq and self.reaches_customer and not await self.request.is_disconnected():
            await record_delivery(self.database, conversation_row, reply_seq)


def get_delivered_reply_time(sql: Sql, conversation_row: int) -> float:
    """Return the `at` of the latest delivered reply, or 0 if there is none, for `Team.run(sent_at=...)`."""
    if rows := sql("SELECT seq FROM answers WHERE conversation = ? AND message = ''", conversation_row):
        reply_seq = rows[0][0]
    else:
        reply_seq = _find_direct_reply(sql, conversation_row)
        sql(ADVANCE_POSITION_SQL, conversation_row, reply_seq)
    rows = sql("SELECT data FROM events WHERE conversation = ? AND seq = ?", conversation_row, reply_seq)
    return float(from_json(rows[0][0])["at"]) if rows else 0.0


def _find_direct_reply(sql: Sql, conversation_row: int) -> int:
    """The initial position of a conversation that started in the library, or before deliveries were tracked.

    A reply counts if it answered the last message directly, with no recovery or decision in between.
    """
    rows = sql(LAST_EXCHANGE_SQL, conversation_row, conversation_row)
    return next((seq for seq, event_type in rows if event_type == "done"), 0)
