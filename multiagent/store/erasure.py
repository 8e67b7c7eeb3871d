"""Deleting for good."""

from collections.abc import Collection
from functools import partial

from multiagent.store.database import Database, Sql, about_user
from multiagent.store.unfinished import LAST_RUN_EVENT, has_open_intent

PERSONAL_TABLES = ("conversations", "memories", "spending", "cached")


async def list_teams(database: Database, user: str) -> list[str]:
    """The names of the teams that have data about `user`."""
    statement = " UNION ".join(f"SELECT team FROM {table} WHERE person = ?" for table in PERSONAL_TABLES)
    return sorted(team for (team,) in await database.execute(statement, *[user] * len(PERSONAL_TABLES)))


async def forget(database: Database, teams: Collection[str], user: str) -> int:
    """Delete and overwrite all that `teams` hold on one user. Returns the number of conversations."""

    def delete(team: str, sql: Sql) -> int:
        where = "WHERE team = ? AND person = ? RETURNING 1"
        deleted = {table: len(sql(f"DELETE FROM {table} {where}", team, user)) for table in PERSONAL_TABLES}
        return deleted["conversations"]

    counts = [await database.transaction(partial(delete, team), about=about_user(team, user)) for team in teams]
    await database.scrub()
    return sum(counts)


async def expire(database: Database, team: str, before: float) -> bool:
    """Delete what was last touched before that time, except conversations in use or with a write in doubt.

    Returns whether anything was deleted.
    """

    def delete(sql: Sql) -> bool:
        expired = "FROM conversations WHERE team = ? AND updated < ?"
        unfinished = sql(f"SELECT id {expired} AND {LAST_RUN_EVENT} != 'done'", team, before)
        kept_rows = ", ".join(str(row) for (row,) in unfinished if has_open_intent(sql, row))
        conversations = sql(
            f"DELETE {expired} AND id NOT IN ({kept_rows or 0})"
            " AND id NOT IN (SELECT conversation FROM inbox WHERE kind = 'doubt')"
            " AND id NOT IN (SELECT conversation FROM jobs WHERE state IN ('queued', 'running', 'cancelling'))"
            " AND id NOT IN (SELECT conversation FROM tickets WHERE until > ?) RETURNING 1",
            *(team, before, database.now()),
        )
        memories = sql("DELETE FROM memories WHERE team = ? AND at < ? RETURNING 1", team, before)
        cached = sql("DELETE FROM cached WHERE team = ? AND at < ? RETURNING 1", team, before)
        # However short the retention, today's spending must stay, or the daily budget would start again.
        spending = sql("DELETE FROM spending WHERE team = ? AND until < ? RETURNING 1", team, before - 86_400)
        return bool(conversations or memories or cached or spending)

    return await database.transaction(delete, about=f"expiry {team}")
