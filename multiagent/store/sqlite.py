"""The embedded database.

Statements run on the caller's thread: a WAL commit takes less time than handing it to another thread would.
What can really take long (a wait for another process's lock, a sync to disk) is awaited.
"""

import asyncio
import os
import secrets
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multiagent.concurrency import to_the_end
from multiagent.records.errors import StoreError
from multiagent.store.database import FORMAT, Row, Sql, T, check_format, schema

if TYPE_CHECKING:
    from filelock import BaseFileLock

APPLICATION_ID = 0x4D414754
LOCK_WAIT = 30.0
MOST_UNSYNCED = 200  # commits
SETTINGS = ("journal_mode=WAL", "synchronous=NORMAL", "wal_autocheckpoint=4000", "foreign_keys=ON", "secure_delete=ON")
ADVICE = {
    "SQLITE_FULL": "Free some disk space, then resume the conversation.",
    "SQLITE_IOERR": "Check the disk and its free space, then resume the conversation.",
    "SQLITE_CORRUPT": "The file is damaged. Restore it from a backup, or name another store.",
    "SQLITE_NOTADB": "The file is damaged or is not a store. Restore it from a backup, or name another store.",
    "SQLITE_BUSY": "Another process has held its write lock for too long.",
}


class _Busy(StoreError):
    """Another process holds the write lock."""


class SQLite:
    lag = 0.0
    matching_memories = "SELECT rowid FROM memory_terms WHERE terms MATCH ? ORDER BY rank"

    def __init__(self, location: str, select_path: Callable[[Path], Path] | None = None) -> None:
        """`select_path` maps `location` to the file to open. It is called once, on first use."""
        self.path = None if location == ":memory:" else Path(location).expanduser().resolve()
        self.select_path = select_path
        self._connection: sqlite3.Connection | None = None
        self._close_connection: Callable[[], object] = lambda: None
        self._release_owner: weakref.finalize[Any, SQLite] | None = None
        self._unsynced = 0
        self._reset_owner()
        if self.path:
            _file_stores.add(self)

    def _reset_owner(self) -> None:
        """A forked child is another owner, and must leave its parent's lock file in place."""
        if self._release_owner:
            self._release_owner.detach()
        self._lock, self.owner = threading.Lock(), secrets.token_hex(8)
        self._later: list[tuple[str, Row]] = []

    @property
    def is_closed(self) -> bool:
        """Whether it has been opened and then closed."""
        return self._release_owner is not None and not self._release_owner.alive

    def _drop_connection(self) -> None:
        self._close_connection()
        self._connection = None

    def now(self) -> float:
        return time.time()

    def later(self, statement: str, /, *parameters: Any) -> None:
        with self._lock:
            self._later.append((statement, parameters))

    async def execute(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        return await self._run(lambda connection: connection.execute(statement, parameters).fetchall())

    async def change(self, statement: str, /, *parameters: Any) -> int:
        changed = await self._run(lambda connection: connection.execute(statement, parameters).rowcount)
        await self._committed(durable=False)
        return changed

    async def transaction(self, work: Callable[[Sql], T], *, about: str = "", durable: bool = False) -> T:
        def commit(connection: sqlite3.Connection) -> T:
            while self._later:
                connection.execute(*self._later[-1])
                self._later.pop()
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return work(lambda statement, *parameters: connection.execute(statement, parameters).fetchall())

        result = await self._run(commit)
        await self._committed(durable)
        return result

    async def _committed(self, durable: bool) -> None:
        """A checkpoint holds up the event loop while it syncs the log, so the log is synced ahead of it."""
        self._unsynced += 1
        if self.path and (durable or self._unsynced >= MOST_UNSYNCED):
            self._unsynced = 0
            await to_the_end(asyncio.to_thread(self._sync))

    def _sync(self) -> None:
        """What synchronous=FULL adds to a commit, but without holding the write lock or the event loop."""
        try:
            with Path(f"{self.path}-wal").open("rb+") as log:
                os.fsync(log.fileno())
        except FileNotFoundError:  # the last connection has closed, which checkpoints and syncs the log
            pass
        except OSError as error:
            raise self._failure(error) from error

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return self._try(work)
        except _Busy:
            return await to_the_end(self._retry(work))

    def _try(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self._lock:
                return work(self._connection or self._open())
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    async def _retry(self, work: Callable[[sqlite3.Connection], T]) -> T:
        give_up, pause = time.monotonic() + LOCK_WAIT, 0.0005
        while time.monotonic() < give_up:
            await asyncio.sleep(pause := min(pause * 2, 0.02))
            with suppress(_Busy):
                return self._try(work)
        return self._try(work)

    def _failure(self, error: Exception) -> StoreError:
        advice = ADVICE.get(_code(error), "Check that the file and its folder can be written, and the free space.")
        kind = _Busy if _code(error) == "SQLITE_BUSY" else StoreError
        return kind(f"store {self.path or ':memory:'}: {error}. {advice}")

    def _open(self) -> sqlite3.Connection:
        if self.path and self.select_path:
            self.path, self.select_path = self.select_path(self.path), None
        with ExitStack() as stack:
            if self.path and not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(mode=0o600)  # SQLite gives its other files the same mode
            connection = sqlite3.connect(
                self.path or ":memory:", timeout=0, isolation_level=None, check_same_thread=False
            )
            stack.callback(connection.close)
            if not self.path:
                connection.deserialize(_empty())
            self._prepare(connection)
            if self.path and not (self._release_owner and self._release_owner.alive):
                self._acquire_owner()
            self._close_connection = weakref.finalize(self, stack.pop_all().close)
        self._connection = connection
        return connection

    def _acquire_owner(self) -> None:
        for left_over in self._owners().glob("*"):
            self.alive(left_over.name)
        with ExitStack() as stack:
            stack.callback((self._owners() / self.owner).unlink, missing_ok=True)
            stack.enter_context(self._owner_lock(self.owner))
            self._release_owner = weakref.finalize(self, stack.pop_all().close)

    def _prepare(self, connection: sqlite3.Connection) -> None:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise StoreError(f"store {self.path}: this is another program's database. Name a new file as the store.")
        check_format(self.path, version)
        for setting in SETTINGS:
            connection.execute(f"PRAGMA {setting}")
        if not tables:
            try:
                _create(connection)
            except sqlite3.OperationalError:
                connection.rollback()
                if not connection.execute("PRAGMA user_version").fetchone()[0]:  # else another process was first
                    raise
        elif version < FORMAT:  # an earlier release must refuse the events that this one adds
            connection.execute(f"PRAGMA user_version = {FORMAT}")

    def _owners(self) -> Path:
        return Path(f"{self.path}-owners")

    def _owner_lock(self, owner: str) -> BaseFileLock:
        from filelock import FileLock

        self._owners().mkdir(mode=0o700, exist_ok=True)
        return FileLock(self._owners() / owner, thread_local=False, mode=0o600)

    def alive(self, owner: str) -> bool:
        """Each process locks a file, which the system frees when it dies: no heartbeat, and no wait after a crash."""
        if owner == self.owner:
            return True
        with suppress(TimeoutError), self._owner_lock(owner).acquire(blocking=False):
            (self._owners() / owner).unlink(missing_ok=True)
            return False
        return True

    def shared(self) -> bool:
        """Whether another process has the file open."""
        return any(each.name != self.owner and self.alive(each.name) for each in self._owners().glob("*"))

    async def scrub(self, *, wait: bool = True) -> None:
        await self.execute("INSERT INTO memory_terms (memory_terms) VALUES ('optimize')")
        give_up = time.monotonic() + LOCK_WAIT * wait
        while (await self.execute("PRAGMA wal_checkpoint(TRUNCATE)"))[0][0]:
            if time.monotonic() > give_up:
                raise StoreError(f"store {self.path}: another process is reading, so its log still holds the data.")
            await asyncio.sleep(0.01)

    async def aclose(self) -> None:
        if self.path:  # closing a database in memory would lose it
            with self._lock:
                self._drop_connection()
                if self._release_owner:
                    self._release_owner()


_file_stores: weakref.WeakSet[SQLite] = weakref.WeakSet()
_forking = threading.local()


def _disconnect_before_fork() -> None:
    """SQLite forbids carrying a connection across fork: the child would believe that it holds the parent's locks."""
    _forking.stores = sorted(_file_stores, key=id)
    for store in _forking.stores:
        store._lock.acquire()
        store._drop_connection()


def _resume_after_fork(*, is_child: bool) -> None:
    for store in vars(_forking).pop("stores"):
        if is_child:
            store._reset_owner()
        else:
            store._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_disconnect_before_fork,
        after_in_parent=partial(_resume_after_fork, is_child=False),
        after_in_child=partial(_resume_after_fork, is_child=True),
    )


def _create(connection: sqlite3.Connection) -> None:
    stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
    connection.executescript(f"BEGIN IMMEDIATE; {schema('sqlite')} {stamp} COMMIT;")


@cache
def _empty() -> bytes:
    """A simulation opens a store in memory for each trial, and copying one is quicker than making one."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        _create(connection)
        return connection.serialize()


def _code(error: Exception) -> str:
    """SQLite's primary result code, such as SQLITE_IOERR for SQLITE_IOERR_WRITE."""
    return "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
