"""SQL that a model writes, on a connection that can only read.

A caller with the `analyst` permission reads the whole database. Anyone else reads a private copy of the views named
my_*, which choose their rows with current_user(). No query can reach a row that is not in the copy.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from multiagent import Context, ToolError, tool

PERMISSION = "analyst"
SECONDS = 5
MAX_ROWS = 200
MAX_SIZE = 100_000  # of a query, of one value, and of a whole result
READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
LIMITS = {
    sqlite3.SQLITE_LIMIT_LENGTH: MAX_SIZE,
    sqlite3.SQLITE_LIMIT_SQL_LENGTH: MAX_SIZE,
    sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH: 200,
    sqlite3.SQLITE_LIMIT_ATTACHED: 0,
}
TABLES = "SELECT name FROM pragma_table_list WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY 1"
OWN_VIEWS = "SELECT name FROM sqlite_schema WHERE type = 'view' AND name GLOB 'my_*'"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def visible(ctx: Context) -> Iterator[sqlite3.Connection]:
    """What this caller may read, for at most SECONDS."""
    deadline = time.monotonic() + SECONDS
    try:
        with ctx.deps.db.reader() as whole, closing(sqlite3.connect(":memory:")) as own:
            whole.create_function("current_user", 0, lambda: ctx.user, deterministic=True)
            for connection in (whole, own):
                connection.set_progress_handler(lambda: time.monotonic() > deadline, 100)
            if PERMISSION in ctx.permissions:
                yield whole
                return
            views = whole.execute(OWN_VIEWS).fetchall() if ctx.user else []
            if not views:
                raise ToolError("This caller may not read any data.")
            for (name,) in views:
                rows = whole.execute(f"SELECT * FROM {quoted(name)}")
                columns = [quoted(column[0]) for column in rows.description]
                own.execute(f"CREATE TABLE {quoted(name)} ({', '.join(columns)})")
                own.executemany(f"INSERT INTO {quoted(name)} VALUES ({', '.join('?' * len(columns))})", rows)
            yield own
    except sqlite3.Error as error:
        if time.monotonic() > deadline:
            raise ToolError(f"The query was stopped after {SECONDS} seconds. Make it simpler.") from None
        raise ToolError(f"{error}. Send one SELECT statement on the listed tables.") from None


@tool.read
def list_tables(ctx: Context) -> dict[str, list[str]]:
    """List the database's tables with their columns."""
    with visible(ctx) as sql:
        return {
            name: [column for (column,) in sql.execute("SELECT name FROM pragma_table_info(?)", [name])]
            for (name,) in sql.execute(TABLES).fetchall()
        }


@tool.read
def run_sql(ctx: Context, query: str) -> dict[str, Any]:
    """Run one SQLite SELECT query."""
    with visible(ctx) as sql:
        for limit, value in LIMITS.items():
            sql.setlimit(limit, value)
        sql.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READS else sqlite3.SQLITE_DENY)
        cursor = sql.execute(query)
        rows: list[list[Any]] = []
        result = {"columns": [column[0] for column in cursor.description or ()], "rows": rows}
        size = 0
        for row in cursor:
            size += len(str(tuple(row)))
            if len(rows) == MAX_ROWS or size > MAX_SIZE:
                return result | {"note": f"Only the first {len(rows)} rows. Aggregate or filter for the rest."}
            rows.append(list(row))
        return result
