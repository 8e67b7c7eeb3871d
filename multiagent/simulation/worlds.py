"""The data that a trial's tools work on: fresh for each trial, as a SQLite database or a JSON document."""

import atexit
import json
import marshal
import sqlite3
import threading
from collections.abc import Iterator, MutableMapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from pydantic_core import to_jsonable_python

from multiagent.files.database import MAX_SEED_BYTES, Database, seeded
from multiagent.files.reader import read_bytes
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError

MANY_RECORDS = 100
TABLES = """SELECT name FROM pragma_table_list
            WHERE schema = 'main' AND type IN ('table', 'virtual') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"""
COLUMNS = "SELECT name FROM pragma_table_xinfo(?)"
# Each of SQLite's functions that can read the clock, and which of its arguments may say 'now'.
CLOCKED = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1}
KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


class Records(MutableMapping[str, Any]):
    """One trial's view of a large table. A record is copied when it is first reached."""

    def __init__(self, shared: Json) -> None:
        self._shared, self._records = shared, dict(shared)

    def __getitem__(self, key: str) -> Any:
        record = self._records[key]
        if record is self._shared.get(key):
            record = self._records[key] = _copy(record)
        return record

    def __setitem__(self, key: str, record: Any) -> None:
        self._records[key] = record

    def __delitem__(self, key: str) -> None:
        del self._records[key]

    def __contains__(self, key: object) -> bool:
        return key in self._records

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def snapshot(self) -> Json:
        return {k: v if v is self._shared.get(k) else to_jsonable_python(v) for k, v in self._records.items()}


def _copy(value: Any) -> Any:
    return marshal.loads(marshal.dumps(value))  # several times as fast as deepcopy


class JsonWorld:
    """A JSON document, which tools reach as `ctx.deps.db`. One serves any number of scenarios."""

    def __init__(self, document: Json) -> None:
        if not isinstance(document, dict):
            raise ConfigError(f"a world is a JSON object, not a {type(document).__name__}.")
        self._document: Json = json.loads(json.dumps(to_jsonable_python(document)))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            return cls(json.loads(read_bytes(Path(path), MAX_SEED_BYTES)))
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ConfigError(f"{path} is not JSON in UTF-8: {error}.") from None

    @contextmanager
    def fresh(self, now: datetime | None = None) -> Iterator[Json]:
        yield {
            name: Records(value) if isinstance(value, dict) and len(value) > MANY_RECORDS else _copy(value)
            for name, value in self._document.items()
        }

    def snapshot(self, db: Json) -> Json:
        """The present state. It shares untouched records with the original, so it must not be changed."""
        return {name: v.snapshot() if isinstance(v, Records) else to_jsonable_python(v) for name, v in db.items()}


@dataclass(frozen=True)
class StoppedDatabase(Database):
    """A throwaway database in which 'now' never moves."""

    now: datetime = field(default_factory=datetime.now)

    def _connect(self, mode: str = "rw") -> closing[sqlite3.Connection]:
        connection = _stopped(f"{self.path.as_uri()}?mode={mode}", self.now)
        connection.row_factory = sqlite3.Row
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
        return closing(connection)


@dataclass(frozen=True)
class SqlWorld:
    seed: Path

    @contextmanager
    def fresh(self, now: datetime) -> Iterator[Database]:
        with TemporaryDirectory(prefix="multiagent-", ignore_cleanup_errors=True) as folder:
            database = StoppedDatabase(Path(folder, "data.db"), now=now)
            edited = hash(read_bytes(self.seed, MAX_SEED_BYTES))
            database.path.write_bytes(_seeded(self.seed, now, edited))
            yield database

    def snapshot(self, db: Database) -> Json:
        """Each table's rows, by their primary key (its parts joined by commas) or else their rowid."""
        with db.reader() as sql:
            return {name: dict(_rows(sql, name)) for (name,) in sql.execute(TABLES).fetchall()}

    def columns(self, db: Database) -> dict[str, list[str]]:
        """By table."""
        with db.reader() as sql:
            tables = [name for (name,) in sql.execute(TABLES)]
            return {table: [name for (name,) in sql.execute(COLUMNS, [table])] for table in tables}


World = JsonWorld | SqlWorld


def _rows(sql: sqlite3.Connection, table: str) -> Iterator[tuple[str, Json]]:
    keys = [name for (name,) in sql.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [table])]
    quoted = table.replace('"', '""')
    for found in sql.execute(f'SELECT *{"" if keys else ", rowid AS rowid"} FROM "{quoted}"'):
        row = {name: value.hex() if isinstance(value, bytes) else value for name, value in dict(found).items()}
        yield ",".join(str(row[key]) for key in keys) if keys else str(row.pop("rowid")), row


@lru_cache(maxsize=8)
def _seeded(seed: Path, now: datetime, edited: int) -> bytes:
    return seeded(seed, _stopped(":memory:", now))


def _stopped(location: str, now: datetime) -> sqlite3.Connection:
    connection = sqlite3.connect(location, timeout=20, uri=True)
    moment = (now.astimezone(UTC).replace(tzinfo=None) if now.tzinfo else now).isoformat(" ")
    for name in CLOCKED:
        connection.create_function(name, -1, partial(_at, moment, name), deterministic=True)
    for keyword, name in KEYWORDS.items():
        connection.create_function(keyword, 0, partial(_at, moment, name), deterministic=True)
    return connection


_calendar_lock = threading.Lock()


@lru_cache(maxsize=1)
def _calendar() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    atexit.register(connection.close)
    return connection


@lru_cache(maxsize=4096, typed=True)
def _at(moment: str, function: str, *arguments: Any) -> Any:
    """SQLite's own answer, with the moment in place of 'now'."""
    values, position = list(arguments), CLOCKED[function]
    if len(values) == position or (len(values) > position and str(values[position]).lower() == "now"):
        values[position : position + 1] = [moment]
    with _calendar_lock:
        return _calendar().execute(f"SELECT {function}({', '.join('?' * len(values))})", values).fetchone()[0]
