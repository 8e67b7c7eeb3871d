"""A worker: it takes turns from Temporal, and runs them over the journal as a single process would."""

import asyncio
import time
from collections.abc import Callable
from datetime import timedelta

from temporalio.worker import FixedSizeSlotSupplier, Worker, WorkerTuner

from multiagent.cluster.assignment import ConversationAssigner
from multiagent.cluster.fencing import FencedConversations
from multiagent.cluster.limits import share_limits
from multiagent.cluster.relay import Sender
from multiagent.cluster.slots import ConversationSlotSupplier
from multiagent.cluster.temporal import Temporal, shared_store
from multiagent.cluster.workflow import DISPATCH_TIMEOUT, Conversation
from multiagent.records.errors import ConfigError, MultiagentError
from multiagent.service import Options
from multiagent.service.dispatch import Embedded, repeat
from multiagent.service.runner import Runner
from multiagent.service.spans import Spans, tracing
from multiagent.store.postgres import Postgres
from multiagent.team import Team

RECOVERY_INTERVAL_SECONDS = 1.0
MIN_POSTGRES_VERSION = 14  # for idle_session_timeout
MAX_CLOCK_SKEW_SECONDS = 5.0
WORKFLOW_TASK_SLOTS = 100  # Temporal's default


async def run_worker(
    team: Team,
    options: Options | None = None,
    *,
    temporal: str,
    stop: asyncio.Event,
    started: Callable[[int], object] = lambda concurrency: None,
) -> None:
    """Until `stop` is set. Running turns then have `options.grace` seconds to end; the rest go to other workers."""
    database = shared_store(team.store)
    team.store = store = FencedConversations(database, team.name)
    server, sender = Temporal(temporal, store), Sender(store)
    share_limits(team)
    options = options or Options()
    runner = Runner(team, options)
    runner.hub.relays.append(sender)
    dispatcher = Embedded(runner)
    assigner = ConversationAssigner(runner, dispatcher)
    if tracing():
        Spans(team, content=options.trace_content)
    async with team:
        await team.ready()
        await _check_database(database)
        try:
            await server.check()
        except MultiagentError:  # a busy host can exceed the timeout once, as while it imports modules
            await server.check()
        worker = Worker(
            await server.client(),
            task_queue=await server.queue(),
            workflows=[Conversation],
            activities=[assigner.dispatch_turn],
            tuner=_create_tuner(dispatcher, runner.concurrency),
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            disable_eager_activity_execution=True,  # or a turn would go to whoever ran the workflow, however busy
            graceful_shutdown_timeout=DISPATCH_TIMEOUT,
        )
        background_tasks = [
            asyncio.create_task(database.send_heartbeats()),
            asyncio.create_task(sender.run()),
            asyncio.create_task(repeat(dispatcher.watch, options.poll)),
            asyncio.create_task(repeat(assigner.recover_jobs, RECOVERY_INTERVAL_SECONDS)),
        ]
        try:
            async with worker:
                started(runner.concurrency)
                await stop.wait()
                runner.stopped, deadline = True, time.monotonic() + options.grace
                conversations = list(dispatcher.active_conversations)
            await dispatcher.drain(max(0, deadline - time.monotonic()))
        finally:
            runner.stopped = True
            await dispatcher.drain(0)  # before heartbeats end, since a write in progress still stores its result
            for task in background_tasks:
                task.cancel()
            await asyncio.wait(background_tasks)
        await sender.flush()
        await assigner.reassign_conversations(conversations, server)


def _create_tuner(dispatcher: Embedded, concurrency: int) -> WorkerTuner:
    return WorkerTuner.create_composite(
        workflow_supplier=FixedSizeSlotSupplier(WORKFLOW_TASK_SLOTS),
        activity_supplier=ConversationSlotSupplier(dispatcher, concurrency),
        local_activity_supplier=FixedSizeSlotSupplier(1),  # unused, as is Nexus
        nexus_supplier=FixedSizeSlotSupplier(1),
    )


async def _check_database(database: Postgres) -> None:
    """Raise ConfigError if the server cannot detect a frozen worker, or if its clock disagrees with this host's."""
    [(version,)] = await database.execute("SELECT current_setting('server_version_num')::int / 10000")
    if version < MIN_POSTGRES_VERSION:
        raise ConfigError(
            f"store {database.server.name}: a worker needs Postgres {MIN_POSTGRES_VERSION} or later, "
            f"and the server is version {version}. Upgrade it."
        )
    if (skew := abs(database.now() - time.time())) > MAX_CLOCK_SKEW_SECONDS:
        raise ConfigError(
            f"this host's clock differs from that of {database.server.name} by {skew:.0f} s (the limit is "
            f"{MAX_CLOCK_SKEW_SECONDS:.0f} s), so approvals would expire at the wrong time. Synchronize both with NTP."
        )
