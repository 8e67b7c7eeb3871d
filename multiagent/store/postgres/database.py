"""A pool of connections, each used by one thread at a time, so that any event loop can share it."""

import asyncio
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn

import psycopg
from psycopg.pq import TransactionStatus

from multiagent.concurrency import to_the_end
from multiagent.records.errors import StoreError
from multiagent.store.database import Row, Sql, T, Uncertain
from multiagent.store.postgres import dialect
from multiagent.store.postgres.presence import GRACE, TICK, Presence
from multiagent.store.postgres.server import Connection, Server, dropped, lock_key

CONNECTIONS = 8
RECONNECT_TIMEOUT_SECONDS = 5.0  # how long a statement waits for an unreachable server, as in a restart


class Postgres:
    """Every commit is durable: if the server lost one, a process that outlived it would carry on past a gap."""

    lag = 2 * GRACE
    matching_memories = (
        "SELECT id FROM memories, CAST(replace(?, ' OR ', '|') AS tsquery) AS wanted"
        " WHERE array_to_tsvector(string_to_array(terms, ' ')) @@ wanted"
        " ORDER BY ts_rank(array_to_tsvector(string_to_array(terms, ' ')), wanted) DESC, at DESC"
    )

    def __init__(self, url: str) -> None:
        self.server = Server(url)
        self._create_process_state()
        _instances.add(self)

    def _create_process_state(self) -> None:
        """Create everything that a forked child must not share with its parent."""
        self._presence = Presence(self.server)
        self.owner, self.alive = self._presence.owner, self._presence.alive
        self._threads = ThreadPoolExecutor(CONNECTIONS, "multiagent")
        # Not psycopg_pool, which reports a wrong password or a stopped server only as a timeout.
        self._idle: deque[Connection] = deque()
        self._last: dict[str, Future[Any]] = {}  # the latest transaction about each thing
        self._lining_up = threading.Lock()
        self._down_since: float | None = 0.0  # one that has never answered is not waited for
        self._finalizer = weakref.finalize(self, _close, self._presence, self._idle)

    async def send_heartbeats(self) -> NoReturn:
        """While this task runs, the process counts as dead if it is frozen or its event loop is blocked."""
        try:
            while True:
                self._presence.last_heartbeat = time.monotonic()
                await asyncio.sleep(TICK)
        finally:
            self._presence.last_heartbeat = None

    def now(self) -> float:
        return time.time() + self._presence.clock_ahead

    def later(self, statement: str, /, *parameters: Any) -> None:
        self._presence.chores.append((statement, parameters))

    async def execute(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        def alone(connection: Connection) -> Sequence[Row]:
            if statement.startswith("SELECT"):
                return _query(connection, statement, *parameters)
            return self._commit(connection, statement, *parameters)

        return await self._run(alone)

    async def change(self, statement: str, /, *parameters: Any) -> int:
        return len(await self.execute(f"{statement} RETURNING 1", *parameters))

    async def transaction(self, work: Callable[[Sql], T], *, about: str = "", durable: bool = False) -> T:
        def commit(connection: Connection) -> T:
            connection.execute(f"BEGIN; SELECT pg_advisory_xact_lock({lock_key(about)})", prepare=False)
            result = work(partial(_query, connection))
            self._commit(connection, "COMMIT")
            return result

        return await self._run(commit, about)

    def _commit(self, connection: Connection, statement: str, *parameters: Any) -> Sequence[Row]:
        try:
            return _query(connection, statement, *parameters)
        except psycopg.Error as error:
            if connection.closed:
                raise Uncertain(f"{self.server.explain(error)} The last change may have been stored.") from None
            raise

    async def _run(self, work: Callable[[Connection], T], about: str | None = None) -> T:
        """Work about one thing goes in the order of asking, and takes up no connection while it waits."""
        context, asked, ended, before = copy_context(), time.monotonic(), Future[None](), None
        ended.set_running_or_notify_cancel()  # so that cancelling a wait for it leaves it alone
        if about is not None:
            with self._lining_up:
                before, self._last[about] = self._last.get(about), ended

        def leave() -> None:
            with self._lining_up:
                if about is not None and self._last.get(about) is ended:
                    del self._last[about]
            ended.set_result(None)

        async def in_thread() -> T:
            try:
                if before:
                    await asyncio.wrap_future(before)
                return await asyncio.wrap_future(self._threads.submit(context.run, self._persist, work, asked))
            finally:
                leave()

        return await to_the_end(in_thread())

    def _persist(self, work: Callable[[Connection], T], asked: float) -> T:
        """Run again what is known to have been rolled back."""
        # Without this, each queued statement would wait for a connection timeout of its own.
        if self._down_since and time.monotonic() - asked > RECONNECT_TIMEOUT_SECONDS:
            raise StoreError(f"store {self.server.name}: the server does not answer. Check that it is running.")
        failures = 0
        while True:
            connection = None
            try:
                connection = self._connection()
                self._down_since = None
                return work(connection)
            except psycopg.errors.DeadlockDetected:
                continue
            except psycopg.Error as error:
                lost = connection is None or connection.closed
                failures += connection is not None
                if lost and self._down_since is None:
                    self._down_since = time.monotonic()
                if not lost or failures > 2 or time.monotonic() - (self._down_since or 0) > RECONNECT_TIMEOUT_SECONDS:
                    raise StoreError(self.server.explain(error)) from None
            finally:
                if connection:
                    self._put_back(connection)
            time.sleep(0.1)

    def _connection(self) -> Connection:
        self._presence.start()
        with suppress(IndexError):
            while dropped(connection := self._idle.pop()):
                connection.close()
            return connection
        return self.server.connect()

    def _put_back(self, connection: Connection) -> None:
        with suppress(psycopg.Error):
            connection.rollback()
        if connection.info.transaction_status == TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    async def scrub(self, *, wait: bool = True) -> None:
        """Deleted rows last until the server's own vacuum, and in its log and backups as long as those are kept."""

    async def aclose(self) -> None:
        await asyncio.to_thread(_close, self._presence, self._idle)


_instances: weakref.WeakSet[Postgres] = weakref.WeakSet()


def _reset_after_fork() -> None:
    for database in _instances:
        database._finalizer.detach()  # it would wait for the parent's thread and locks
        database._create_process_state()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def _query(connection: Connection, statement: str, /, *parameters: Any) -> Sequence[Row]:
    cursor = connection.execute(dialect.statement(statement), dialect.values(parameters))
    return () if cursor.rownumber is None else cursor.fetchall()


def _close(presence: Presence, idle: deque[Connection]) -> None:
    presence.stop()
    with suppress(IndexError):
        while True:
            idle.pop().close()
