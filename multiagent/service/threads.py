"""Leads a Chat Completions client, which sends its whole history each time, back to its conversation.

The history is only ever a key. What it claims that the team said never reaches a model or approves anything.
"""

from dataclasses import dataclass

from multiagent.store import Conversations
from multiagent.store.database import Sql

THREADS = "SELECT name, seq, at, conversation FROM threads JOIN conversations ON id = conversation WHERE team = ?"


@dataclass(frozen=True, slots=True)
class Thread:
    conversation: str
    seq: int = 0  # the client has had the replies up to here
    at: float = 0


async def named(store: Conversations, conversation: str) -> Thread:
    rows = await store.database.execute(f"{THREADS} AND name = ?", store.team, conversation)
    return Thread(*rows[0][:3]) if rows else Thread(conversation)


async def continued(store: Conversations, earlier: str, asked: str, *, is_anonymous: bool) -> Thread | None:
    """The conversation whose last exchange gave the history `earlier`, or else the one that was asked the same.

    If several anonymous visitors have that history, none of their conversations is known to be this visitor's.
    """

    def claim(sql: Sql) -> Thread | None:
        newest = f"ORDER BY at DESC LIMIT {1 + is_anonymous}"
        rows = sql(f"{THREADS} AND answered = ? {newest}", store.team, earlier)
        if len(rows) == 1:
            sql("UPDATE threads SET asked = ?, answered = '' WHERE conversation = ?", asked, rows[0][3])
        rows = rows or sql(f"{THREADS} AND asked = ? {newest}", store.team, asked)
        return Thread(*rows[0][:3]) if len(rows) == 1 else None

    return await store.database.transaction(claim, about=f"thread {earlier}")


async def record(store: Conversations, thread: Thread, asked: str, answered: str) -> None:
    await store.database.execute(
        "INSERT INTO threads SELECT id, ?, ?, ?, ? FROM conversations WHERE team = ? AND name = ?"
        " ON CONFLICT (conversation) DO UPDATE"
        " SET asked = excluded.asked, answered = excluded.answered, seq = excluded.seq, at = excluded.at",
        *(asked, answered, thread.seq, thread.at, store.team, thread.conversation),
    )
