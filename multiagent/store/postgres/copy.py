"""Copies a SQLite store into an empty Postgres one, whole or not at all."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Identifier

from multiagent.records.errors import StoreError
from multiagent.store.postgres import dialect
from multiagent.store.postgres.server import Connection, Server
from multiagent.store.sqlite import SQLite

LEFT_BEHIND = {"tickets"}  # the leases of processes that have ended


async def copy_store(source: Path, target: Server) -> dict[str, int]:
    """The number of rows in each table."""
    if not source.is_file():
        raise StoreError(f"there is no store {source}")
    store = SQLite(str(source))
    try:
        await store.execute("SELECT 1")  # it refuses a file that is not a store, or is of a newer format
        if store.shared():
            raise StoreError(f"store {source}: another process has it open. Stop it, or its later work would be lost.")
        return await asyncio.to_thread(_copy, source, target)
    except psycopg.Error as error:
        raise StoreError(f"{target.explain(error)} Nothing was copied.") from None
    except sqlite3.Error as error:
        raise StoreError(f"store {source}: {error}. Nothing was copied.") from None
    finally:
        await store.aclose()


def _copy(source: Path, target: Server) -> dict[str, int]:
    with closing(sqlite3.connect(source, isolation_level=None)) as old, target.connect() as new:
        target.prepare(new)
        old.execute("BEGIN IMMEDIATE")  # one snapshot, and no writer meanwhile
        ours = {name for (name,) in new.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'multiagent'")}
        # In the order in which they were made, so that a row comes after the one that it refers to.
        listed = old.execute("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY rowid")
        tables = [name for (name,) in listed if name in ours - LEFT_BEHIND]
        with new.transaction():
            new.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            for table in map(Identifier, tables):
                new.execute(SQL("LOCK {} IN EXCLUSIVE MODE").format(table))
                if new.execute(SQL("SELECT FROM {} LIMIT 1").format(table)).rowcount:
                    raise StoreError(f"store {target.name}: it is not empty. Copy into a new database.")
            counts = {table: _copy_table(old, new, table) for table in tables}
            _continue_numbers(old, new)
        return counts


def _copy_table(old: sqlite3.Connection, new: Connection, table: str) -> int:
    rows, cursor = old.execute(f'SELECT * FROM "{table}"'), new.cursor()
    columns = SQL(", ").join(Identifier(column[0]) for column in rows.description)
    with cursor.copy(SQL("COPY {} ({}) FROM STDIN").format(Identifier(table), columns)) as copy:
        for row in rows:
            copy.write_row(dialect.values(row))
    return cursor.rowcount


def _continue_numbers(old: sqlite3.Connection, new: Connection) -> None:
    """Not from the highest row: a forgotten conversation's number must not be given out again."""
    for table, last in old.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
        new.execute(
            "SELECT setval(pg_get_serial_sequence(table_name, column_name), $1) FROM information_schema.columns"
            " WHERE table_schema = 'multiagent' AND table_name = $2 AND is_identity = 'YES'",
            (last, table),
        )
