"""Rate limits that hold across all workers."""

import asyncio
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import inf

from multiagent.agents.worker import Worker
from multiagent.models import Model
from multiagent.models.limits import LocalLimiter, Release
from multiagent.records.base import digest
from multiagent.records.errors import ModelError, StoreError
from multiagent.store import Database
from multiagent.store.database import Sql
from multiagent.team import Team
from multiagent.tools import Tool, Toolset

POLL = 0.1
FREE_SLOT = "DELETE FROM slots WHERE id = ?"


class SharedLimiter:
    """Counts by the second on the database's clock. The oldest second counts whole, so no window holds too much."""

    def __init__(
        self,
        database: Database,
        name: str,
        concurrency: int | None,
        requests: int | None,
        tokens: int | None,
        *,
        timeout: float,
        window: int = 60,
    ) -> None:
        self._database, self._name, self._window = database, name, window
        self._concurrency, self._requests, self._tokens = concurrency, requests or inf, tokens or inf
        self._longest = 2 * timeout  # after which a call's place is free, even if its process is frozen
        self._line = LocalLimiter(1, None, None)  # one call in each process asks, and the rest keep their order

    async def acquire(self, tokens: int, deadline: float) -> Release:
        tokens, slot = int(min(tokens, self._tokens)), secrets.token_hex(8)
        leave_line = await self._line.acquire(0, deadline)
        try:
            take = partial(self._take, slot=slot, tokens=tokens, deadline=deadline)
            while (second := await self._database.transaction(take, about=self._name)) is None:
                await asyncio.sleep(POLL)
        except BaseException:
            if self._concurrency:  # it may have been taken as the wait was cancelled
                self._database.later(FREE_SLOT, slot)
            raise
        finally:
            await leave_line(0)
        return partial(self._release, slot, second, tokens)

    def _take(self, sql: Sql, slot: str, tokens: int, deadline: float) -> int | None:
        """The second that the call is counted in, or None if it must wait."""
        name, left = self._name, deadline - time.monotonic()
        [(now,)] = sql("SELECT extract(epoch FROM clock_timestamp())")
        second = int(now)
        sql("DELETE FROM rates WHERE name = ? AND second < ?", name, second - self._window)
        [(oldest, requests, used)] = sql(
            "SELECT min(second), sum(requests), sum(tokens) FROM rates WHERE name = ?", name
        )
        wait = oldest + self._window + 1 - now if (requests or 0) >= self._requests else 0
        if wait or (used or 0) + tokens > self._tokens or not self._has_slot(sql, now):
            if wait >= left:
                raise ModelError("its own rate limits leave no room before the deadline", "transient")
            return None
        sql(
            "INSERT INTO rates VALUES (?, ?, 1, ?) ON CONFLICT (name, second)"
            " DO UPDATE SET requests = rates.requests + 1, tokens = rates.tokens + excluded.tokens",
            *(name, second, tokens),
        )
        if self._concurrency:
            sql("INSERT INTO slots VALUES (?, ?, ?, ?)", slot, name, self._database.owner, now + self._longest)
        return second

    def _has_slot(self, sql: Sql, now: float) -> bool:
        if not self._concurrency:
            return True
        held = 0
        for slot, owner, until in sql("SELECT id, owner, until FROM slots WHERE name = ?", self._name):
            if until > now and self._database.alive(owner):
                held += 1
            else:
                sql(FREE_SLOT, slot)
        return held < self._concurrency

    async def _release(self, slot: str, second: int, reserved: int, used: int) -> None:
        if self._concurrency:
            try:
                await self._database.execute(FREE_SLOT, slot)
            except StoreError:
                self._database.later(FREE_SLOT, slot)
        if used != reserved and self._tokens != inf:
            with suppress(StoreError):  # then the reservation stays counted
                statement = "UPDATE rates SET tokens = tokens + ? WHERE name = ? AND second = ?"
                await self._database.execute(statement, used - reserved, self._name, second)


class _SharedLimitToolset:
    """Shares the limits of tools that a server lists on demand, which can be after start-up."""

    def __init__(self, toolset: Toolset, team: Team) -> None:
        self._toolset, self._team = toolset, team

    async def tools(self) -> Sequence[Tool]:
        tools = await self._toolset.tools()
        for tool in tools:
            _share_limiter(self._team, f"tool {self._team.name}", tool)
        return tools

    async def aclose(self) -> None:
        await self._toolset.aclose()


def share_limits(team: Team) -> None:
    """Make the limits of the team's models and tools count the calls of every process that does this."""
    for kind, part in _limited(team):
        _share_limiter(team, kind, part)
    for worker in team.components:
        if isinstance(worker, Worker):
            worker.toolsets = [_SharedLimitToolset(toolset, team) for toolset in worker.toolsets]


def _share_limiter(team: Team, kind: str, part: Model | Tool) -> None:
    if isinstance(local := part.limiter, LocalLimiter):
        name = f"{kind} {part.name} {digest(local.limits)}"
        part.limiter = SharedLimiter(team.store.database, name, *local.limits, timeout=part.timeout)


def _limited(team: Team) -> Iterator[tuple[str, Model | Tool]]:
    for part in team.components:
        if isinstance(part, Model):
            yield from (("model", model) for model in (part, *part.fallback))
        elif isinstance(part, Worker):
            yield from ((f"tool {team.name}", tool) for tool in part.tools.values())
        elif isinstance(part, Tool):
            yield f"tool {team.name}", part
