"""One life of a server process or HTTP session.

The SDK's client must be opened and closed by one task, and its pipes belong to one event loop. Sessions therefore live
on a background loop, which outlasts the callers' loops and is still there to stop the processes at exit.
"""

import asyncio
import atexit
import contextvars
import os
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multiagent.concurrency import background_loop
from multiagent.tools.mcp.stderr import open_masked_stderr
from multiagent.tools.remote import Mask
from multiagent.tools.results import MAX_BYTES

if TYPE_CHECKING:
    from mcp import Client

EXIT_SECONDS = 10  # the SDK closes stdin, then terminates, then kills, with two seconds for each


@dataclass(frozen=True, repr=False)
class Target:
    label: str
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)


def submit[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, background_loop(0))


class Session:
    def __init__(self, target: Target, mask: Mask) -> None:
        import anyio

        self.target, self._mask = target, mask
        self.users = 0
        self.retired = False
        self.answered_at = 0.0
        self.status = 0  # of the last HTTP response, which the SDK's errors leave out
        self._client: Client | Exception = ConnectionError("it was closed")
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())
        live(os.getpid()).add(self)

    async def client(self) -> Client:
        await self._settled.wait()
        if isinstance(self._client, Exception):
            raise self._client
        return self._client

    def release(self) -> None:
        self.users -= 1
        if self.retired:
            self.retire()

    def retire(self) -> None:
        """Take no more calls, and close after those in flight: one that hangs must not cut off the others."""
        self.retired = True
        if not self.users:
            self.stop()

    def stop(self) -> None:
        self._scope.cancel()

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with self._open() as self._client:
                    self._settled.set()
                    await asyncio.Event().wait()
        except Exception as error:
            self._client = error
        finally:
            self._settled.set()
            live(os.getpid()).discard(self)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Client]:
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        async def note_status(response: httpx2.Response) -> None:
            self.status = response.status_code

        target = self.target
        async with AsyncExitStack() as stack:
            if target.url:
                http = httpx2.AsyncClient(headers=target.headers, timeout=None, event_hooks={"response": [note_status]})
                await stack.enter_async_context(http)
                transport = streamable_http_client(
                    target.url, http_client=http, max_sse_event_size=MAX_BYTES, keep_open_on_network_error=True
                )
            else:
                program, *args = target.command
                server = StdioServerParameters(command=program, args=args, env=target.env, cwd=target.cwd)
                transport = stdio_client(server, stack.enter_context(open_masked_stderr(self._mask)))
            # A write that succeeded must not look failed because its result misses the server's own schema.
            yield await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))


@cache
def live(process: int) -> set[Session]:
    """By process, since a fork inherits neither the loop nor the children."""
    atexit.register(_stop_at_exit)
    return set()


def _stop_at_exit() -> None:
    async def stop() -> None:
        for session in sessions:
            session.stop()
        await asyncio.wait([session.task for session in sessions], timeout=EXIT_SECONDS)

    if sessions := live(os.getpid()).copy():
        submit(stop()).result()
