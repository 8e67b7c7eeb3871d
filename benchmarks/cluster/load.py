"""Throughput as workers are added, and what a turn costs each component."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from temporalio.client import Client

from benchmarks.cluster.nodes import Cluster, cluster
from benchmarks.cluster.servers import Postgres, Process, Temporal
from multiagent.cluster.temporal import Temporal as TemporalClient

SLOTS = 4  # turns at once in each worker
LATENCY = 2.0  # seconds a model call, so that CPU is not the limit
SIZE = "SELECT sum(pg_total_relation_size(relid)), pg_current_wal_lsn() - '0/0' FROM pg_stat_user_tables"


async def _carry(nodes: Cluster, prefix: str, turns: int, at_once: int, text: str) -> float:
    """Seconds for so many first turns, each a request that waits for its answer."""
    numbers, started = iter(range(1000, 1000 + turns)), time.monotonic()

    async def customer() -> None:
        for number in numbers:
            name = f"{prefix}-{number}"
            body = {"text": text.format(number), "conversation": name, "user": name}
            job = await nodes.ask("POST", "/v1/messages", json=body, headers={"Idempotency-Key": name})
            if job["result"]["status"] != "answered":
                raise RuntimeError(f"a turn did not succeed: {job}")

    await asyncio.gather(*(customer() for _ in range(at_once)))
    return time.monotonic() - started


async def scaling(postgres: Postgres, temporal: Temporal, sizes: Sequence[int], waves: int) -> dict[int, float]:
    """Turns a second, by the number of workers."""
    rates = {}
    async with cluster(postgres, temporal, LATENCY) as nodes:
        await nodes.add(replicas=1)
        for size in sizes:
            await nodes.add(workers=size - len(nodes.workers), concurrency=SLOTS)
            await _carry(nodes, f"warm{size}", size * SLOTS, size * SLOTS, "look A{}")
            turns = waves * size * SLOTS
            rates[size] = turns / await _carry(nodes, f"s{size}", turns, 2 * size * SLOTS, "look A{}")
    return rates


async def costs(postgres: Postgres, temporal: Temporal, turns: int) -> dict[str, float]:
    """For each turn with one write."""
    async with cluster(postgres, temporal, 0.05) as nodes:
        await nodes.add(replicas=1, workers=1)
        parts = {
            "API replica": nodes.replicas[0],
            "worker": nodes.workers[0],
            "Postgres": postgres,
            "Temporal": temporal,
        }
        await _carry(nodes, "warm", 24, 24, "refund A{} 20")
        before = await _meters(nodes, parts)
        seconds = await _carry(nodes, "cost", turns, 24, "refund A{} 20")
        after = await _meters(nodes, parts)
        client = TemporalClient(temporal.address, nodes.team.store)
        queue, action_count = await client.queue(), 0
        for (row,) in await nodes.team.store.database.execute("SELECT id FROM conversations WHERE name ^@ 'cost'"):
            action_count += await count_actions(await client.client(), f"{queue}-{row}")
    per_turn = {name: (after[name] - before[name]) / turns for name in after}
    return per_turn | {"Temporal actions": action_count / turns, "turns a second": turns / seconds}


async def count_actions(client: Client, workflow_id: str) -> int:
    """Count the latest run's Temporal Cloud actions: one for each signal-with-start and each activity attempt."""
    handle = client.get_workflow_handle(workflow_id)
    await handle.result()
    return sum(
        event.HasField("workflow_execution_signaled_event_attributes")
        + event.activity_task_started_event_attributes.attempt
        for event in (await handle.fetch_history()).events
    )


async def _meters(nodes: Cluster, parts: Mapping[str, Process]) -> dict[str, float]:
    [(stored, logged)] = await nodes.team.store.database.execute(SIZE)
    cpu = {f"ms of CPU, {name}": 1000 * part.cpu_seconds() for name, part in parts.items()}
    return cpu | {"kB stored": stored / 1000, "kB of WAL": logged / 1000, "model calls": nodes.provider.calls.total()}
