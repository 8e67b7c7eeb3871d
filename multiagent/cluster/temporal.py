"""Reaching Temporal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from multiagent.cluster.workflow import Conversation, Dispatch
from multiagent.records.errors import ConfigError, MultiagentError
from multiagent.store import Conversations
from multiagent.store.postgres import Postgres

TIMEOUT = 5  # seconds
SETTINGS = {
    RPCStatusCode.NOT_FOUND: "TEMPORAL_NAMESPACE",
    RPCStatusCode.UNAUTHENTICATED: "TEMPORAL_API_KEY",
    RPCStatusCode.PERMISSION_DENIED: "TEMPORAL_API_KEY and TEMPORAL_NAMESPACE",
}


def shared_store(store: Conversations) -> Postgres:
    if not isinstance(store.database, Postgres):
        raise ConfigError("a cluster needs a store that all machines share. Set MULTIAGENT_STORE to a Postgres URL.")
    return store.database


class Temporal:
    def __init__(self, address: str, store: Conversations) -> None:
        if "/" in address or "@" in address or not address.rpartition(":")[2].isdigit():
            raise ConfigError("Temporal's address must be HOST:PORT, such as localhost:7233")
        self.address, self._store = address, store
        try:  # Temporal's own TEMPORAL_ variables give the namespace, TLS and an API key
            self._config = ClientConfig.load_client_connect_config(disable_file=True)
        except (OSError, RuntimeError) as error:
            raise ConfigError(f"Temporal's settings cannot be read: {error}. Check the TEMPORAL_ variables.") from None
        self._config["target_host"] = address
        self._client: Client | None = None
        self._queue = ""

    async def queue(self) -> str:
        """Named after the store too, so that two deployments can share a namespace."""
        if not self._queue:
            [(store,)] = await self._store.database.execute("SELECT store FROM format")
            self._queue = f"multiagent-{self._store.team}-{store}"
        return self._queue

    async def client(self) -> Client:
        if self._client is None:
            self._client = await Client.connect(**self._config)
        return self._client

    async def check(self) -> None:
        async with self._reaching():
            client = await self.client()
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))

    async def start(self, row: int, *, signal: bool) -> None:
        """See that the conversation's workflow is running. With `signal`, it also looks again before it ends."""
        queue = await self.queue()
        async with self._reaching():
            await (await self.client()).start_workflow(
                Conversation.run,
                Dispatch(row),
                id=f"{queue}-{row}",
                task_queue=queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal="wake" if signal else None,
                task_timeout=timedelta(seconds=4),  # the longest that a dead worker can hold a workflow up
            )

    @asynccontextmanager
    async def _reaching(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(TIMEOUT):
                yield
        except (RPCError, RuntimeError, TimeoutError) as error:  # a failure to connect is a RuntimeError
            said, check = "it cannot be reached", "the address, and that it is running"
            if isinstance(error, RPCError):
                said, check = error.message.rstrip("."), SETTINGS.get(error.status, check)
            elif self._config.get("tls"):
                said, check = f"{said} over TLS", f"{check} with TLS, which TEMPORAL_API_KEY also turns on"
            raise MultiagentError(f"Temporal at {self.address}: {said}. Check {check}.") from None
