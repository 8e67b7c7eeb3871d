"""aiohttp sessions that close without an explicit call: when their owner is collected, or their event loop ends.

Neither path creates a task. A task that is created while a loop shuts down is destroyed before it finishes.
"""

import asyncio
import atexit
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress

import aiohttp

CONNECT_TIMEOUT_SECONDS = 10


class _Connector(aiohttp.TCPConnector):
    def abort_connections(self) -> None:
        """The synchronous part of `close`."""
        self._close(abort_ssl=True)

    def __del__(self, _warnings: object = None) -> None:
        """Do not warn: a connector stays open only if its event loop was never shut down."""


class _LoopSessions:
    """The open sessions of one event loop."""

    def __init__(self) -> None:
        self.sessions: set[aiohttp.ClientSession] = set()
        self.shutdown_hook = self._close_at_shutdown()

    async def _close_at_shutdown(self) -> AsyncGenerator[None]:
        """`loop.shutdown_asyncgens` runs the `finally` block. asyncio has no other shutdown callback."""
        try:
            yield
        finally:
            for session in list(self.sessions):
                self.abort_session(session)

    def abort_session(self, session: aiohttp.ClientSession) -> None:
        self.sessions.discard(session)
        if isinstance(session.connector, _Connector):
            session.connector.abort_connections()
        session.detach()


_sessions_by_loop: dict[asyncio.AbstractEventLoop, _LoopSessions] = {}


async def open_session() -> aiohttp.ClientSession:
    """Open a session on the running event loop. This never suspends the caller."""
    for closed_loop in [loop for loop in list(_sessions_by_loop) if loop.is_closed()]:
        if stale := _sessions_by_loop.pop(closed_loop, None):
            _detach_sessions(stale)
    loop = asyncio.get_running_loop()
    if loop not in _sessions_by_loop:
        _sessions_by_loop[loop] = _LoopSessions()
        await anext(_sessions_by_loop[loop].shutdown_hook)
    session = aiohttp.ClientSession(
        connector=_Connector(limit=0),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_SECONDS),
        headers={"user-agent": "multiagent"},
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    _sessions_by_loop[loop].sessions.add(session)
    return session


def close_when_collected(owner: object, session: aiohttp.ClientSession) -> None:
    """Close `session`, which belongs to the running event loop, after `owner` is garbage-collected."""
    loop = asyncio.get_running_loop()
    loop_sessions = _sessions_by_loop[loop]

    def schedule_abort() -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(loop_sessions.abort_session, session)

    weakref.finalize(owner, schedule_abort).atexit = False


def _detach_sessions(loop_sessions: _LoopSessions) -> None:
    """Suppress aiohttp's "Unclosed client session" message for a loop that cannot run the close."""
    for session in list(loop_sessions.sessions):
        session.detach()


@atexit.register
def _detach_all_sessions() -> None:
    for loop_sessions in list(_sessions_by_loop.values()):
        _detach_sessions(loop_sessions)
