"""Calls to one server from any event loop: connects when needed, and knows whether a failed request was sent."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from multiagent.records.base import Json, clip
from multiagent.records.errors import ToolError
from multiagent.tools.mcp.session import Session, Target, live, submit
from multiagent.tools.remote import MAX_ERROR, Mask, failure

if TYPE_CHECKING:
    from mcp import Client, types

MAX_PAGES = 1000
FRESH_SECONDS = 10.0  # a read trusts a session that answered this recently


class Connection:
    def __init__(self, target: Target, timeout: float, mask: Mask) -> None:
        self.timeout = timeout
        self._target, self._mask = target, mask
        self._session: Session | None = None
        self._listed: dict[str, types.Tool] = {}

    async def listing(self) -> dict[str, types.Tool]:
        return await asyncio.wrap_future(submit(self._list()))

    async def call(self, name: str, arguments: Json, meta: Any, writes: bool, timeout: float) -> types.CallToolResult:
        return await asyncio.wrap_future(submit(self._call(name, arguments, meta, writes, timeout)))

    async def aclose(self) -> None:
        if self._session:
            await asyncio.wrap_future(submit(self._close()))

    async def _close(self) -> None:
        if sessions := [session for session in live(os.getpid()) if session.target is self._target]:
            for session in sessions:
                session.retire()
            await asyncio.wait([session.task for session in sessions])

    async def _list(self) -> dict[str, types.Tool]:
        """Listed once, so that a server cannot change a tool after the team has started to use it."""
        if self._listed:
            return self._listed
        async with self._connected(verify=False) as (session, client):
            found: dict[str, types.Tool] = {}
            cursor = None
            try:
                async with asyncio.timeout(self.timeout):
                    for _ in range(MAX_PAGES):
                        page = await client.list_tools(cursor=cursor)
                        found |= {tool.name: tool for tool in page.tools}
                        if not (cursor := page.next_cursor):
                            self._listed = found
                            return found
                raise OverflowError(f"more than {MAX_PAGES} pages")
            except Exception as error:
                session.retire()
                raise ToolError(self._explain("did not list its tools", error, session)) from None

    async def _call(self, name: str, arguments: Json, meta: Any, writes: bool, timeout: float) -> types.CallToolResult:
        async with self._connected(verify=writes) as (session, client):
            from mcp import MCPError, types
            from mcp.shared.exceptions import SessionNotFoundError

            try:
                async with asyncio.timeout(timeout):
                    return await client.call_tool(name, arguments, meta=meta)
            except Exception as error:
                code = error.code if type(error) is MCPError else None  # the subclasses are faults of the connection
                if code is None:
                    session.retire()
                refused = code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND) or type(error) is SessionNotFoundError
                raise failure(writes and not refused, self._explain(f"failed in {name}", error, session)) from None

    @asynccontextmanager
    async def _connected(self, verify: bool) -> AsyncIterator[tuple[Session, Client]]:
        """A working session, or ToolError. `verify` keeps a write from falling in doubt on a server already dead."""
        deadline = asyncio.get_running_loop().time() + self.timeout
        while True:
            if self._session is None or self._session.retired or self._session not in live(os.getpid()):
                self._session = Session(self._target, self._mask)
            session = self._session
            was_up = bool(session.answered_at)
            session.users += 1
            try:
                try:
                    async with asyncio.timeout_at(deadline):
                        client = await session.client()
                        if was_up and (verify or time.monotonic() - session.answered_at > FRESH_SECONDS):
                            await client.list_tools()  # every version of the protocol has this; not so ping
                except Exception as error:
                    session.retire()
                    if was_up and not isinstance(error, TimeoutError):
                        continue
                    raise ToolError(self._explain("cannot be reached", error, session)) from None
                session.answered_at = time.monotonic()
                yield session, client
                return
            finally:
                session.release()

    def _explain(self, what: str, error: BaseException, session: Session) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            reason = "no answer in time"
        elif isinstance(error, ValueError):  # pydantic quotes a shortened input, in which a secret cannot be found
            reason = "a message was not valid MCP"
        else:
            reason = self._mask(str(error) or type(error).__name__)
        status = f" (HTTP {session.status})" if session.status >= 400 else ""
        return f"{self._target.label} {what}: {clip(reason, MAX_ERROR)}{status}"
