"""Runs jobs. A crash at any point is made good by running the same job again."""

import asyncio
from collections.abc import Iterable
from contextlib import nullcontext
from contextvars import ContextVar

from opentelemetry import context, propagate

from multiagent import logs
from multiagent.desk import Continuing
from multiagent.records.errors import MissingDepsError, MultiagentError, StateError, StoreError
from multiagent.records.events import Done, Released, Reset
from multiagent.service import drafts, webhooks
from multiagent.service.hub import Hub
from multiagent.service.jobs import Job, Jobs
from multiagent.service.options import Options
from multiagent.service.shapes import State
from multiagent.store.database import Sql
from multiagent.team import Team

MAX_ATTEMPTS = 10  # or a message that kills its process would do so for ever
OUTCOMES = ("waiting", "done", "released", "operator")

current_job: ContextVar[Job] = ContextVar("current_job")  # the attempt that the calling task runs


class Runner:
    def __init__(self, team: Team, options: Options) -> None:
        self.team, self.jobs, self.hub = team, Jobs(team.store, options.queue), Hub(options.poll)
        self.running: dict[int, asyncio.Task[None]] = {}
        self.stopped = False  # no further job starts
        # The embedded model answers one call at a time, and a turn that waited for it would use up its seconds.
        embedded = team.model.origin.partition(":")[0].lower() == "local"
        self.concurrency = options.concurrency or (1 if embedded else 1000)
        self._slots = asyncio.Semaphore(self.concurrency)
        team.subscribers.append(lambda lease, event: self.hub.publish_event(lease.name, lease.row, event))

    async def work_next(self, conversation: str) -> bool:
        """Run the conversation's oldest unfinished job. False if there is none for this process to run."""
        waiting = await self.jobs.unfinished(conversation)
        if not waiting or self._is_running_elsewhere(waiting[0]):
            return False
        async with self._slots if waiting[0].request.work.runs_turn else nullcontext():
            if self.stopped or self._is_running_elsewhere(waiting[0]):  # its owner may have reconnected meanwhile
                return False
            if job := await self.jobs.start(waiting[0]):
                self.hub.changed(conversation)
                await self._revoke_leases(job, waiting[0].owner)
                with current_job.set(job):
                    state, problem = await self._run(job)
                await self._finish(job, state, problem)
                self.hub.changed(conversation)
        return True

    def _is_running_elsewhere(self, job: Job) -> bool:
        database = self.team.store.database
        return job.owner not in ("", database.owner) and database.alive(job.owner)

    async def _revoke_leases(self, job: Job, previous_owner: str) -> None:
        """A frozen `previous_owner` may resume, and must not append after this attempt has read the journal."""
        if previous_owner not in ("", job.owner):
            statement = "DELETE FROM tickets WHERE conversation = ? AND owner = ?"
            await self.team.store.database.execute(statement, job.row, previous_owner)

    def cancel(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if (task := self.running.get(number)) and not task.cancelling():
                task.cancel()

    async def stop_cancelled(self) -> None:
        """Another process may have taken the request to cancel."""
        if self.running:
            self.cancel(await self.jobs.cancelling())

    async def _run(self, job: Job) -> tuple[State, str]:
        """How it ended, and why if it failed."""
        state: State = "cancelled"
        problem = ""
        try:
            if job.state != "cancelling":
                self.running[job.number] = task = asyncio.create_task(self._do(job))
                await task
                return "done", ""
        except asyncio.CancelledError:
            if (current := asyncio.current_task()) and current.cancelling():  # shutdown, not the customer
                raise
        except StoreError:
            raise
        except MissingDepsError as error:  # a turn that an earlier attempt began must still end
            state, problem = "failed", str(error)
        except StateError as error:
            return "failed", str(error)
        except Exception as error:
            logs.fault("job_failed", error, conversation=job.conversation)
            state, problem = "failed", str(error) if isinstance(error, MultiagentError) else type(error).__name__
        finally:
            self.running.pop(job.number, None)
            if self.hub.get_partial_reply(job.row):  # left by a turn that was interrupted
                self.hub.publish_event(job.conversation, job.row, Reset())
        await self.team.give_up(job.conversation, hold=job.request.hold)
        return state, problem

    async def _do(self, job: Job) -> None:
        team, request, work = self.team, job.request, job.request.work
        if job.attempts > MAX_ATTEMPTS:
            raise MultiagentError(f"it was interrupted {MAX_ATTEMPTS} times")
        if request.trace:
            context.attach(propagate.extract(request.trace))  # it ends with this task
        options = Continuing(deps=await self.jobs.get_deps(job), hold=request.hold)
        if not request.hold and (request.mode == "stream" or self.hub.followed(job.conversation)):
            options["on_event"] = lambda _: None  # a listener makes the model stream, and the hub hears it
        if job.attempts > 1 and any(map(work.landed, await team.store.events(job.row, after=job.after_seq or 0))):
            if work.runs_turn:
                await team.resume(job.conversation, **options)
        else:
            await work.do(team, job.conversation, job.id, options)

    async def _finish(self, job: Job, state: State, problem: str) -> None:
        store = self.team.store
        events = await store.events(job.row, after=job.after_seq or 0, types=OUTCOMES)
        answer = max((event.seq for event in events if isinstance(event, Done | Released)), default=None)
        if answer is None and job.kind == "message":  # it may have been answered without the service
            answer = await store.answer(job.row, job.id)

        def also(sql: Sql) -> None:
            _, user = store.find(sql, job.conversation, None)
            held = drafts.track(sql, job, user, events)
            if job.request.announce:
                webhooks.announce(sql, store.team, job, user, events, held, answer)

        await self.jobs.finish(job, state, answer, problem, also)
