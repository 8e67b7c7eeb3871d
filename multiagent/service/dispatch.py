"""Gets accepted work done: the one part that differs between one process and a cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextvars import Context
from typing import NoReturn, Protocol

from multiagent import logs
from multiagent.service.runner import Runner


class Dispatcher(Protocol):
    async def wake(self, conversation: str) -> None:
        """See that `work_next` is called for this conversation, one call at a time, until it returns False."""

    async def remind(self, conversation: str) -> None:
        """The same, for work that is taking a while and has probably been dispatched already."""

    async def check(self) -> None:
        """Raise if work cannot be dispatched."""

    async def watch(self) -> None:
        """Learn what other processes have done. Called again whenever it ends."""

    async def drain(self, seconds: float) -> None:
        """Give this process's work so long to end, then stop it. What is unfinished stays in the queue."""


class Embedded:
    """A task in this process for each conversation that has work."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._woken: set[str] = set()
        self.completion_callbacks: list[Callable[[], object]] = []  # called when a conversation's task ends

    @property
    def active_conversations(self) -> Collection[str]:
        return self._tasks.keys()

    async def wake(self, conversation: str) -> None:
        self._woken.add(conversation)
        if conversation not in self._tasks:
            # A context of its own, or later jobs would run in that of the request which happened to be first.
            self._tasks[conversation] = asyncio.create_task(self._work(conversation), context=Context())

    remind = wake

    async def _work(self, conversation: str) -> None:
        try:
            while conversation in self._woken:
                self._woken.remove(conversation)
                while await self._runner.work_next(conversation):
                    pass
        except Exception as error:  # the job is still in the queue, where the next sweep finds it
            logs.fault("job_interrupted", error, conversation=conversation)
        finally:
            self._woken.discard(conversation)
            del self._tasks[conversation]
            for callback in self.completion_callbacks:
                callback()

    async def check(self) -> None:
        pass

    async def watch(self) -> None:
        await self._runner.stop_cancelled()

    async def drain(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)


async def repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> NoReturn:
    while True:
        try:
            await chore()
        except Exception as error:
            logs.fault("chore_failed", error)
        await asyncio.sleep(seconds)
