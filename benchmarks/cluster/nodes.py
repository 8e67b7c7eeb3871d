"""API replicas and workers, started with the `multiagent` command on one team file."""

import asyncio
import json
import os
import random
import secrets
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from benchmarks.cluster.provider import Provider
from benchmarks.cluster.servers import Postgres, Process, Temporal, free_port
from benchmarks.desk import Desk
from multiagent import Team

HERE = Path(__file__).parent


class Node(Process):
    url = ""
    api_key = ""  # identifies the node to the provider

    async def start(self) -> None:
        self.spawn()
        await asyncio.to_thread(self.wait_until, lambda: any(line in self.output() for line in ("API:", "Working for")))


class Cluster:
    def __init__(self, folder: Path, stack: AsyncExitStack, store: str, temporal: str, provider: Provider) -> None:
        self.folder, self.provider, self._stack = folder, provider, stack
        self.replicas: list[Node] = []
        self.workers: list[Node] = []
        self.desk = Desk(folder / "ledger")
        self.team: Team = self.desk.team(store, name="trial")  # only to read the store
        self.refusals: Counter[str] = Counter()
        token = secrets.token_hex(16)
        self.http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=150, trust_env=False)
        self._environment = {
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(HERE.parent.parent),
            "TRIAL_LEDGER": str(self.desk.ledger),
            "MULTIAGENT_STORE": store,
            "MULTIAGENT_TEMPORAL": temporal,
            "MULTIAGENT_TOKEN": token,
            "MULTIAGENT_RATE": "100000",
        }

    async def add(self, replicas: int = 0, workers: int = 0, **settings: object) -> None:
        environment = self._environment | {f"MULTIAGENT_{name.upper()}": str(v) for name, v in settings.items()}
        starting = []
        for verb, nodes in [("serve", self.replicas)] * replicas + [("worker", self.workers)] * workers:
            port = free_port()
            command = [sys.executable, "-m", "multiagent", verb, "team.yaml"]
            command += ["--port" if verb == "serve" else "--metrics-port", str(port)]
            name = f"{verb}{len(nodes)}"
            node = Node(
                command, self.folder / f"{name}.log", cwd=self.folder, env=environment | {"TRIAL_API_KEY": name}
            )
            node.url, node.api_key = f"http://127.0.0.1:{port}", name
            nodes.append(node)
            starting.append(node.start())
            self._stack.callback(node.stop)
        await asyncio.gather(*starting)

    async def ask(self, method: str, path: str, **options: Any) -> Any:
        """As a client behind a load balancer would: any replica, and again if it is unavailable."""
        while True:
            try:
                response = await self.http.request(method, random.choice(self.replicas).url + path, **options)
                if response.status_code != 503:
                    return response.raise_for_status().json()
                self.refusals["503"] += 1
            except httpx.TransportError:
                self.refusals["no answer"] += 1
            await asyncio.sleep(0.5)

    async def submit(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        headers = {"Idempotency-Key": secrets.token_hex(12)}
        return await self.ask("POST", path, json=body, headers=headers, params={"mode": "submit"})

    async def ended(self, job: dict[str, Any]) -> dict[str, Any]:
        """Only reads, so an accepted job that is forgotten never ends."""
        path = f"/v1/conversations/{job['conversation']}/jobs/{job['id']}/events"
        while job["state"] in ("queued", "running", "cancelling"):
            with suppress(httpx.TransportError):
                lines = (await self.http.get(random.choice(self.replicas).url + path)).text.splitlines()
                events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
                job = next((event for event in reversed(events) if event["type"] == "job"), job)
            if job["state"] not in ("done", "failed", "cancelled"):
                await asyncio.sleep(0.5)
        return job

    async def say(self, text: str, conversation: str, user: str | None = None) -> dict[str, Any]:
        body = {"text": text, "conversation": conversation, "user": user or conversation}
        return await self.ended(await self.submit("/v1/messages", body))


@asynccontextmanager
async def cluster(
    postgres: Postgres,
    temporal: Temporal,
    latency: float,
    *,
    at_once: int | None = None,
    daily_rounds: int | None = None,
) -> AsyncIterator[Cluster]:
    """With no nodes yet. `at_once` limits the model's calls."""
    async with AsyncExitStack() as stack:
        folder, provider = Path(stack.enter_context(tempfile.TemporaryDirectory())), Provider(latency)
        await stack.enter_async_context(provider.serving())
        url = f"http://127.0.0.1:{provider.port}/v1"
        model = {"name": "vllm:double", "base_url": url, "guided": False, "concurrency": at_once}
        model["api_key_env"] = "TRIAL_API_KEY"
        more = f"model: {json.dumps(model)}\n" + (f"daily_budget: {{rounds: {daily_rounds}}}\n" if daily_rounds else "")
        (folder / "team.yaml").write_text((HERE / "team.yaml").read_text() + more)
        shutil.copy(HERE / "tools.py", folder)
        made = Cluster(folder, stack, postgres.new_database(), temporal.address, provider)
        stack.push_async_callback(made.team.aclose)
        stack.push_async_callback(made.http.aclose)
        yield made
