"""An API replica: it stores work and tells Temporal, and runs no turn itself."""

import asyncio
import time
from functools import partial
from typing import Any

from fastapi import FastAPI

from multiagent.cluster import relay
from multiagent.cluster.assignment import find_unassigned_row
from multiagent.cluster.temporal import Temporal, shared_store
from multiagent.records.errors import ConfigError
from multiagent.service import Options, create_app
from multiagent.service.runner import Runner
from multiagent.team import Team


def create_replica(team: Team, options: Options | None = None, *, temporal: str, **more: Any) -> FastAPI:
    """As `create_app`, with the turns left to workers. `temporal` is HOST:PORT."""
    app = create_app(team, options, dispatcher=partial(Remote, temporal), **more)
    if not (options and options.token) and not more.get("authenticate"):
        raise ConfigError("replicas must share the operator's token. Set MULTIAGENT_TOKEN, the same for each.")
    return app


class Remote:
    def __init__(self, address: str, runner: Runner) -> None:
        self._store, self._hub, self._jobs = runner.team.store, runner.hub, runner.jobs
        self._server, self._temporal = shared_store(self._store).server, Temporal(address, self._store)

    async def wake(self, conversation: str) -> None:
        await self._temporal.start(await self._store.row(conversation), signal=True)

    async def remind(self, conversation: str) -> None:
        """A started job needs no dispatch: if its owner dies, the workers find it in Postgres."""
        if row := await find_unassigned_row(self._jobs, conversation):
            await self._temporal.start(row, signal=False)

    async def check(self) -> None:
        await self._temporal.check()

    async def watch(self) -> None:
        await relay.listen(self._server, self._store.team, self._hub)

    async def drain(self, seconds: float) -> None:
        """The turns are elsewhere, but the requests that wait for them are here."""
        give_up = time.monotonic() + seconds
        while self._hub.awaiting and time.monotonic() < give_up:
            await asyncio.sleep(0.05)
