"""The application's own SQLite database, which a team file can hand to its tools. It is not the journal."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagent.files.reader import read_text
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError, StoreError

MAX_SEED_BYTES = 100_000_000


@dataclass(frozen=True)
class Database:
    """A SQLite file. If it does not exist, it is made from the SQL script `seed` on first use."""

    path: Path
    seed: Path | None = None

    def query(self, sql: str, *values: Any) -> list[Json]:
        """The rows of a statement that only reads."""
        with self._connect() as connection:
            connection.execute("PRAGMA query_only = ON")
            return [dict(row) for row in connection.execute(sql, values)]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit on success, and roll back on an error. Other writers wait, so what was read inside stays true."""
        with self._connect() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def reader(self) -> closing[sqlite3.Connection]:
        """A connection to the file opened read-only."""
        return self._connect("ro")

    def _connect(self, mode: str = "rw") -> closing[sqlite3.Connection]:
        if not self.path.exists():
            self._create()
        connection = sqlite3.connect(f"{self.path.resolve().as_uri()}?mode={mode}", timeout=20, uri=True)
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA foreign_keys = ON")
        return closing(connection)

    def _create(self) -> None:
        from filelock import FileLock

        if self.seed is None:
            raise StoreError(f"there is no database {self.path}, and no seed to make it from.")
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(f"{self.path}.lock"):
            if not self.path.exists():
                draft = Path(f"{self.path}.new")
                draft.write_bytes(seeded(self.seed))
                draft.replace(self.path)


@dataclass(frozen=True)
class Deps:
    """`ctx.deps` for a team that has a database and no `deps` factory of its own."""

    db: Database


def seeded(seed: Path, connection: sqlite3.Connection | None = None) -> bytes:
    """The database file that a SQL script makes. A `connection` is to an empty database, and is closed."""
    with closing(connection or sqlite3.connect(":memory:")) as sql:
        try:
            sql.executescript(read_text(seed, MAX_SEED_BYTES))
            return sql.serialize()
        except (sqlite3.Error, ValueError) as error:
            raise ConfigError(f"the SQL in {seed} does not make a database: {error}.") from None
