"""Which processes are alive. Each holds a lock on a connection of its own, which the server frees when it dies."""

import secrets
import threading
import time
from collections import deque
from contextlib import suppress

import psycopg

from multiagent.records.errors import StoreError
from multiagent.store.database import Row
from multiagent.store.postgres import dialect
from multiagent.store.postgres.server import Connection, Server, dropped, lock_key

TICK = 0.2
GRACE = 1.0  # for a live process to reconnect after it loses its connection
OUTAGE_GRACE_SECONDS = 5.0  # the same after a server outage, when its connection attempt may have to time out first
HEARTBEAT_TIMEOUT_SECONDS = 4  # the server ends a session that is idle for this long, which releases its lock
MAX_EVENT_LOOP_DELAY_SECONDS = 2.0  # the thread stops pinging once `last_heartbeat` is older than this
INTEREST = 30.0  # an owner that nobody has asked about for so long is no longer watched
CLOCK_CHECK = 60.0
HELD = "SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks WHERE locktype = 'advisory'"


class Presence:
    """A thread does the asking, so `alive` never waits. It also keeps the server's time, and runs `chores`."""

    def __init__(self, server: Server) -> None:
        self.owner = secrets.token_hex(8)
        self.chores: deque[tuple[str, Row]] = deque()
        self.clock_ahead = 0.0
        self.last_heartbeat: float | None = None  # monotonic time; None disables the heartbeat timeout
        self._has_idle_timeout = False
        self._reconnected_at = -OUTAGE_GRACE_SECONDS
        self._server = server
        self._asked: dict[str, float] = {}
        self._missing: dict[str, float] = {}  # since when
        self._gone: set[str] = set()
        self._clock_checked = 0.0
        self._starting = threading.Lock()
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    def alive(self, owner: str) -> bool:
        if owner != self.owner:
            self._asked[owner] = time.monotonic()
        return owner not in self._gone

    def start(self) -> None:
        if self._thread:
            return
        connection = self._enter()  # outside the lock, or each would wait out the others' timeouts
        with self._starting:
            if self._thread:
                connection.close()
                return
            self._stop.clear()
            self._thread = threading.Thread(target=self._watch, args=[connection], name="multiagent", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        with self._starting:
            self._stop.set()
            if self._thread and self._thread is not threading.current_thread():
                self._thread.join()
            self._thread = None

    def _enter(self) -> Connection:
        connection = self._server.connect()
        try:
            self._server.prepare(connection)
            self._send_ping(connection)
            connection.execute(f"SELECT pg_advisory_lock_shared({lock_key(self.owner)})")
            self._check_clock(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _watch(self, connection: Connection) -> None:
        while not self._stop.wait(TICK):
            if (heartbeat := self.last_heartbeat) and time.monotonic() - heartbeat > MAX_EVENT_LOOP_DELAY_SECONDS:
                continue
            with suppress(psycopg.Error, StoreError):
                if dropped(connection):
                    connection.close()
                    self._missing, self._gone = {}, set()
                    connection = self._enter()
                    self._reconnected_at = time.monotonic()
                self._send_ping(connection)
                self._look(connection)
                if time.monotonic() - self._clock_checked > CLOCK_CHECK:
                    self._check_clock(connection)
                while self.chores:
                    text, parameters = self.chores[0]
                    connection.execute(dialect.statement(text), dialect.values(parameters))
                    self.chores.popleft()
        connection.close()

    def _send_ping(self, connection: Connection) -> None:
        """Restart the session's idle timer, or disable it once heartbeats have ended."""
        is_enabled = self.last_heartbeat is not None
        if is_enabled or self._has_idle_timeout:
            connection.execute(f"SET idle_session_timeout = '{HEARTBEAT_TIMEOUT_SECONDS if is_enabled else 0}s'")
            self._has_idle_timeout = is_enabled

    def _look(self, connection: Connection) -> None:
        now = time.monotonic()
        self._asked = {owner: at for owner, at in self._asked.copy().items() if now - at < INTEREST}
        asked = list(self._asked)  # `alive` adds to it from other threads
        held = {key for (key,) in connection.execute(HELD)} if asked else set()
        self._missing = {owner: self._missing.get(owner, now) for owner in asked if lock_key(owner) not in held}
        if now - self._reconnected_at >= OUTAGE_GRACE_SECONDS:
            self._gone = {owner for owner, since in self._missing.items() if now - since >= GRACE}

    def _check_clock(self, connection: Connection) -> None:
        before = time.time()
        theirs = connection.execute("SELECT extract(epoch FROM clock_timestamp())::float8").fetchall()[0][0]
        if not self._clock_checked or time.time() - before < 1:  # a slow answer says little about the time
            self.clock_ahead, self._clock_checked = theirs - (before + time.time()) / 2, time.monotonic()
