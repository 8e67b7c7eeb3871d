import asyncio
import json
import os
import time
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import jwt
import pytest
from httpx_sse import aconnect_sse

from multiagent.service import Options, create_app
from multiagent.service.dispatch import Embedded
from multiagent.service.server import Server, listen
from tests.service.shop import Shop

TOKEN = "an-operator-token-for-tests"
SECRET = "a-signing-secret-for-tests-0123456789"


def signed(user, key=SECRET, algorithm="HS256", headers=None, **claims):
    signing_key = jwt.Key.load(key, algorithm) if key else None
    return jwt.encode({"sub": user, "exp": time.time() + 600, **claims}, signing_key, algorithm, headers)


class Client(httpx.AsyncClient):
    async def say(self, text, conversation="c1", mode="wait", key=None, **body):
        """The job, which must have been accepted."""
        response = await self.post(
            "/v1/messages",
            params={"mode": mode},
            json={"text": text, "conversation": conversation, **body},
            headers={"Idempotency-Key": key} if key else {},
        )
        return response.raise_for_status().json()

    async def read(self, path):
        return (await self.get(path)).raise_for_status().json()

    async def act(self, path, **body):
        return (await self.post(path, json=body)).raise_for_status().json()

    async def events(self, path, method="GET", **options):
        async with aconnect_sse(self, method, path, **options) as source:
            source.response.raise_for_status()
            async for event in source.aiter_sse():
                yield json.loads(event.data) | {"last_id": event.id}

    async def ended(self, job):
        """The job, once it has finished."""
        return [e async for e in self.events(f"/v1/conversations/{job['conversation']}/jobs/{job['id']}/events")][-1]


class Served:
    def __init__(self, app, stack):
        self.app, self.service, self.exit_stack = app, app.state.service, stack
        self._server, listener = Server(app), listen("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._task = asyncio.create_task(self._server.run_on(listener))
        stack.push_async_callback(self.stop)
        self.operator = self.client(TOKEN)

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = Client(base_url=self.url, headers=headers, timeout=60, verify=False)
        self.exit_stack.push_async_callback(client.aclose)
        return client

    def customer(self, user, **claims):
        return self.client(signed(user, **claims))

    async def stop(self):
        self._server.should_exit = True
        await self._task


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OTEL_") or name in {f"MULTIAGENT_{option.upper()}" for option in Options.model_fields}:
            monkeypatch.delenv(name)


@pytest.fixture
async def serve():
    """Runs a team on uvicorn, on loopback and in the test's own loop."""
    async with AsyncExitStack() as stack:

        async def start(team, authenticate=None, reload=None, dispatcher=Embedded, **options):
            options = Options(**{"token": TOKEN, "jwt_key": SECRET, "grace": 0, **options})
            app = create_app(team, options, authenticate=authenticate, reload=reload, dispatcher=dispatcher)
            served = Served(app, stack)
            await served.operator.read("/health")
            return served

        yield start


@pytest.fixture
def store():
    return "desk.db"


@pytest.fixture
def sqlite_file(store):
    """Gives all the bytes that the store has on disk."""
    return lambda: b"".join(file.read_bytes() for file in Path().glob(f"{store}*") if file.is_file())


@pytest.fixture
def shop(store):
    return Shop(store)


@pytest.fixture
async def served(serve, shop):
    return await serve(shop.team)
