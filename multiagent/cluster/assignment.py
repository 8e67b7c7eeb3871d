"""How a worker gets conversations: new jobs from Temporal, and interrupted jobs from Postgres."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from temporalio import activity
from temporalio.exceptions import ApplicationError

from multiagent import logs
from multiagent.cluster.temporal import Temporal
from multiagent.cluster.workflow import DISPATCH_TIMEOUT, Dispatch
from multiagent.records.errors import MultiagentError
from multiagent.service.dispatch import Embedded
from multiagent.service.jobs import Jobs
from multiagent.service.runner import Runner

STARTED_JOBS_SQL = "jobs WHERE jobs.team = ? AND state IN ('running', 'cancelling')"


async def find_unassigned_row(jobs: Jobs, conversation: str) -> int | None:
    """Return the conversation's row if no process has started its oldest unfinished job."""
    unfinished = await jobs.unfinished(conversation)
    return unfinished[0].row if unfinished and not unfinished[0].owner else None


class ConversationAssigner:
    def __init__(self, runner: Runner, dispatcher: Embedded) -> None:
        self._runner, self._dispatcher, self._store = runner, dispatcher, runner.team.store

    @activity.defn(name="turn")
    async def dispatch_turn(self, dispatch: Dispatch) -> bool:
        """Start the conversation's jobs in this process. Return True if the oldest still has no owner.

        The jobs outlive the activity, so a Temporal timeout or outage cannot interrupt them.
        """
        try:
            rows = await self._store.database.execute("SELECT name FROM conversations WHERE id = ?", dispatch.row)
            return bool(rows) and not await self._start_conversation(rows[0][0], dispatch.row)
        except Exception as error:
            logs.fault("dispatch_failed", error)
            raise ApplicationError(type(error).__name__) from None  # Temporal would store the message

    async def _start_conversation(self, conversation: str, row: int) -> bool:
        """Return whether the oldest unfinished job, if any, has an owner. That owner also runs the later jobs."""
        runner = self._runner
        with runner.hub.reader(conversation, row, live=False, awaits_job=False) as reader, suppress(TimeoutError):
            await self._wake_dispatcher(conversation)
            async with asyncio.timeout(DISPATCH_TIMEOUT.total_seconds() / 2):
                while await find_unassigned_row(runner.jobs, conversation):
                    if runner.stopped:
                        return False
                    await reader.wait()
            return True
        return False

    async def recover_jobs(self) -> None:
        """Run the jobs of dead processes, and this process's jobs that a StoreError interrupted.

        Every worker does this, even a full one, and `Jobs.start` admits the first that has a free slot.
        """
        database, team = self._store.database, self._store.team
        rows = await database.execute(f"SELECT DISTINCT owner FROM {STARTED_JOBS_SQL}", team)
        if owners := [owner for (owner,) in rows if owner == database.owner or not database.alive(owner)]:
            job_rows = f"SELECT conversation FROM {STARTED_JOBS_SQL} AND owner = ANY(?)"
            statement = f"SELECT name FROM conversations WHERE id IN ({job_rows})"
            for (conversation,) in await database.execute(statement, team, owners):
                if conversation not in self._dispatcher.active_conversations:
                    await self._wake_dispatcher(conversation)

    async def _wake_dispatcher(self, conversation: str) -> None:
        if not self._runner.stopped:  # a task created during shutdown could outlive the store's connections
            await self._dispatcher.wake(conversation)

    async def reassign_conversations(self, conversations: Iterable[str], temporal: Temporal) -> None:
        """Dispatch the queued jobs that this worker leaves at shutdown."""
        with suppress(MultiagentError):  # the replicas' sweep finds them later
            for conversation in conversations:
                if row := await find_unassigned_row(self._runner.jobs, conversation):
                    await temporal.start(row, signal=True)
