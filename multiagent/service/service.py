"""A served team: it accepts work, keeps it moving, and stops gracefully. Nothing here needs an HTTP server."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextvars import Context
from typing import Any, Self

from opentelemetry import propagate

from multiagent import logs
from multiagent.models import Model
from multiagent.records.errors import ConfigError
from multiagent.service.dispatch import Dispatcher, Embedded, repeat
from multiagent.service.jobs import Job
from multiagent.service.metrics import Metrics
from multiagent.service.options import Options
from multiagent.service.problems import busy
from multiagent.service.runner import Runner
from multiagent.service.shapes import Mode
from multiagent.service.spans import Spans, tracing
from multiagent.service.webhooks import Webhooks
from multiagent.service.work import Message, Request, Work
from multiagent.team import Team
from multiagent.tools import Toolset

SWEEP = 5  # seconds


class Service:
    def __init__(
        self,
        team: Team,
        options: Options,
        dispatcher: Callable[[Runner], Dispatcher] = Embedded,
        reload: Callable[[], Team] | None = None,
    ) -> None:
        self.options, self._reload = options, reload
        self.runner = Runner(team, options)
        self.jobs, self.hub, self.dispatcher = self.runner.jobs, self.runner.hub, dispatcher(self.runner)
        self._webhooks = Webhooks(team.store, options) if options.webhook_url else None
        self.metrics = Metrics(team) if options.metrics else None
        self._spans: Spans | None = None
        self._chores: list[asyncio.Task[None]] = []
        self._retiring: set[asyncio.Task[None]] = set()
        self._swept = False

    @property
    def team(self) -> Team:
        return self.runner.team

    def start(self) -> None:
        """Begin the background work, if it is not going on. The first request does this for a mounted app."""
        if self.runner.stopped or (self._chores and not self._chores[0].done()):
            return
        if not self._spans and tracing():
            self._spans = Spans(self.team, content=self.options.trace_content)
        chores = [(self._sweep, SWEEP), (self.dispatcher.watch, self.options.poll)]
        chores += [(self._webhooks.send_due, self.options.poll)] if self._webhooks else []
        self._chores = [asyncio.create_task(repeat(*chore), context=Context()) for chore in chores]

    async def drain(self) -> None:
        """Take no more work, let running turns end, and close the streams. The rest waits for the next start."""
        self.runner.stopped = True
        await self.dispatcher.drain(self.options.grace)
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, *self._retiring, return_exceptions=True)
        self.hub.close()

    async def __aenter__(self) -> Self:
        self.runner.stopped = self.hub.closed = self._swept = False
        if isinstance(self.dispatcher, Embedded):  # a replica runs no turn, so it needs no model and no tool server
            await self.team.ready()
        await self.jobs.cancelling()  # so that a store which cannot be read stops the start
        self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.drain()
        await self.team.aclose()

    async def check(self) -> None:
        """Raise unless work can be accepted."""
        self._check_open()
        await self.jobs.cancelling()
        try:
            await self.dispatcher.check()
        except Exception as error:
            raise _undispatched(error) from error

    def _check_open(self) -> None:
        if self.runner.stopped:
            raise busy(503, "the service is shutting down. Try again.")

    async def accept(self, conversation: str, work: Work, id: str | None, mode: Mode, deps: Any = None) -> Job:
        """Once this returns, the work will be done, whatever happens to the process."""
        self._check_open()
        id = id or uuid.uuid4().hex
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        carrier.pop("baggage", None)  # the caller's own data
        request = Request(
            work=work,
            mode=mode,
            hold=self.options.draft,
            announce=bool(self._webhooks),
            trace=carrier,
            has_caller_deps=await self._has_caller_deps(work, deps),
        )
        job, new = await self.jobs.add(conversation, id, request, deps)
        try:
            await self.dispatcher.wake(conversation)
        except Exception as error:
            if new and await self.jobs.withdraw(job):
                raise _undispatched(error) from error
        return job

    async def _has_caller_deps(self, work: Work, deps: Any) -> bool:
        """Whether only this process can run `work`, because the team's factory does not rebuild `deps`."""
        if deps is None:
            return False
        is_embedded = isinstance(self.dispatcher, Embedded)
        if not isinstance(work, Message):  # in another process, its turn finds its own deps or refuses
            return is_embedded
        if await self.team.deps_provider.can_rebuild(deps, work.user, work.facts):
            return False
        if not is_embedded:
            raise ConfigError(
                "Caller.deps cannot reach a worker process. Pass what identifies them as Caller.facts, and build them "
                "in Team(deps=lambda user, facts: ...)."
            )
        return True

    async def delivered(self, job: Job) -> None:
        """The request that made the job has passed it on as it is here."""
        if self._webhooks and job.finished:
            await self._webhooks.call_off(job)

    async def cancel(self, conversation: str) -> list[Job]:
        jobs = await self.jobs.cancel(conversation)
        self.runner.cancel(job.number for job in jobs)
        self.hub.changed(conversation)
        return jobs

    async def reload(self) -> None:
        """Load the team again for the jobs that start from now. If that fails, the old one carries on."""
        if self._reload is None:
            raise ConfigError(
                "this app cannot reload its team. Restart a cluster's nodes, or give create_app a `reload` function."
            )
        fresh = await asyncio.to_thread(self._reload)
        if fresh.name != self.team.name:
            raise ConfigError(
                f"the team's name changed from {self.team.name!r} to {fresh.name!r}. That needs a restart."
            )
        await fresh.ready()
        old = self.team
        fresh.deps_provider.retained = old.deps_provider.retained
        fresh.store, fresh.subscribers, self.runner.team = old.store, old.subscribers, fresh
        busy_with_old = list(self.runner.running.values())

        async def retire() -> None:
            await asyncio.gather(*busy_with_old, return_exceptions=True)
            kept = set(map(id, fresh.components))
            for part in old.components:
                if isinstance(part, Model | Toolset) and id(part) not in kept:
                    await part.aclose()

        self._retiring.add(task := asyncio.create_task(retire()))
        task.add_done_callback(self._retiring.discard)

    async def _sweep(self) -> None:
        """Find work that a restart, a failing store or a lost signal left behind."""
        backlog = await self.jobs.backlog()
        before = time.time() - SWEEP * self._swept
        for conversation in dict.fromkeys(name for name, _, _, at in backlog if at <= before):
            await self.dispatcher.remind(conversation)
        self._swept = True


def _undispatched(error: Exception) -> Exception:
    logs.fault("dispatch_failed", error)
    return busy(503, "the service cannot reach its workers. Try again.")
