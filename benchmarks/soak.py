"""`multiagent serve` under load: CPU a turn above the library's own, then many streams at once, over and over.

The model is a test double on loopback that streams back the customer's words. Each reply is checked against its own
message. It reads the server's CPU time and memory from /metrics, so it needs Linux.
"""

import argparse
import asyncio
import json
import os
import re
import resource
import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import jwt
from httpx_sse import aconnect_sse
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from uvicorn import Config, Server

from multiagent import Team
from multiagent.http.transport import Transport
from multiagent.service.server import listen

TEAM = """
version: 1
model: {name: "openai-chat:double", base_url: "%s/v1", api_key_env: SOAK_KEY}
workers:
  desk: {description: Answers questions}
"""
FILLER = " and then a few more words, so that the reply comes in twenty pieces or so, as a short one would"
KEY = secrets.token_urlsafe(32)
# Only what is named here, so that no provider's key, proxy or exporter is picked up.
ENVIRONMENT = {"PATH": os.defpath, "SOAK_KEY": "none", "MULTIAGENT_JWT_KEY": KEY, "MULTIAGENT_METRICS_TOKEN": KEY}
BATCH, AT_ONCE = 100, 10
Turn = Callable[[], Awaitable[None]]


class Double:
    """No call is answered until so many are open, which shows that they really are. A later retry is not held."""

    def __init__(self) -> None:
        self.calls = 0
        self.expect(1)

    def expect(self, awaited: int) -> None:
        self._awaited, self._open, self._full = awaited, set[str](), asyncio.Event()

    async def complete(self, request: Request) -> Response:
        reply = re.findall(r"mark-\w+", (await request.body()).decode())[-1] + FILLER

        async def chunks() -> AsyncIterator[str]:
            self.calls += 1
            self._open.add(reply)
            if len(self._open) >= self._awaited:
                self._full.set()
            await self._full.wait()
            for piece in re.findall(r" ?\S+", reply):
                yield f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': piece}}]})}\n\n"
                await asyncio.sleep(0.002)
            usage = {"prompt_tokens": 50, "completion_tokens": 20}
            last = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}
            yield f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n"

        return StreamingResponse(chunks(), media_type="text/event-stream")


class Customers:
    def __init__(self, url: str) -> None:
        self.client = httpx.AsyncClient(base_url=url, transport=Transport())
        self.turns = self.wrong = 0

    async def turn(self, conversation: str | None = None) -> None:
        mark, conversation, text, last = new_mark(), conversation or new_mark(), "", {}
        token = jwt.encode({"sub": conversation, "exp": time.time() + 3600}, jwt.Key.load(KEY, "HS256"))
        options = {"json": {"text": mark, "conversation": conversation}, "extensions": {"live": True}}
        headers = {"Authorization": f"Bearer {token}"}
        async with aconnect_sse(self.client, "POST", "/v1/messages?mode=stream", headers=headers, **options) as source:
            async for event in source.aiter_sse():
                last = event.json()
                if event.event in ("delta", "reset"):
                    text = last["text"] if event.event == "reset" else text + last["text"]
        self.turns += 1
        right = last.get("conversation") == conversation and text == (last["reply"] or {}).get("text") == mark + FILLER
        if not right:
            self.wrong += 1
            print(f"turn {self.turns} sent {mark} and got {text!r}, then {last}", flush=True)

    async def measure(self, name: str) -> float:
        page = await self.client.get("/metrics", headers={"Authorization": f"Bearer {KEY}"})
        return float(re.findall(rf"^process_{name} (\S+)", page.text, re.M)[0])


def new_mark() -> str:
    return f"mark-{secrets.token_hex(8)}"


async def batch(turn: Turn) -> None:
    for _ in range(BATCH // AT_ONCE):
        await asyncio.gather(*(turn() for _ in range(AT_ONCE)))


async def library(path: Path) -> None:
    """In a process of its own: a batch of the same turns for each line read, answered with its CPU seconds."""

    async def turn() -> None:
        mark = new_mark()
        events = [event async for event in team.stream(mark, user=mark)]
        assert events[-1].result.reply == mark + FILLER, events[-1].result

    async with Team.from_file(path, store=path.with_name("library.db"), keep_prompts=True) as team:
        while await asyncio.to_thread(sys.stdin.readline):
            before = time.process_time()
            await batch(turn)
            print(time.process_time() - before, flush=True)


@asynccontextmanager
async def child(*arguments: object) -> AsyncIterator[asyncio.subprocess.Process]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", *map(str, arguments), env=ENVIRONMENT, stdin=pipe, stdout=pipe
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


async def cpu(customers: Customers, path: Path, batches: int) -> None:
    """The two take turns, so that a busy machine slows both. The first batch of each warms up."""
    served, own = [], []
    async with child("benchmarks.soak", "--library", path) as process:
        for _ in range(batches + 1):
            before = await customers.measure("cpu_seconds_total")
            await batch(customers.turn)
            served.append((await customers.measure("cpu_seconds_total") - before) * 1000 / BATCH)
            process.stdin.write(b"\n")
            own.append(float(await process.stdout.readline()) * 1000 / BATCH)
    high, low = statistics.median(served[1:]), statistics.median(own[1:])
    print(f"CPU a streamed turn: served {high:.2f} ms, library {low:.2f} ms, above it {high - low:.2f} ms")


async def soak(customers: Customers, double: Double, streams: int, seconds: float) -> None:
    memory, start, double.calls = [], time.monotonic(), 0
    while len(memory) < 3 or time.monotonic() - start < seconds:
        double.expect(streams)
        async with asyncio.timeout(240):  # each conversation has two turns, so new ones keep coming
            await asyncio.gather(*(customers.turn(f"c{len(memory) // 2}-{n}") for n in range(streams)))
        memory.append(await customers.measure("resident_memory_bytes") / 2**20)
        retried = double.calls - len(memory) * streams
        elapsed = time.monotonic() - start
        print(f"{elapsed:4.0f} s: {streams:,} streams at once, {memory[-1]:.1f} MiB, {retried} retries so far")


async def main(short: bool) -> int:
    double, listener = Double(), listen("127.0.0.1", 0)
    app = Starlette(routes=[Route("/v1/chat/completions", double.complete, methods=["POST"])])
    model = Server(Config(app, lifespan="off", log_level="error", timeout_keep_alive=600))
    serving = asyncio.create_task(model.serve([listener]))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "team.yaml")).write_text(TEAM % f"http://127.0.0.1:{listener.getsockname()[1]}")
        async with child("multiagent", "serve", path, "--port", 0) as server:
            customers = Customers(re.findall(r"http://[\d.:]+", (await server.stdout.readline()).decode())[0])
            await cpu(customers, path, 2 if short else 9)
            await soak(customers, double, 1000, 0 if short else 300)
    model.should_exit = True
    await serving
    print(f"{customers.turns:,} turns, {customers.wrong} lost or crossed")
    return int(customers.wrong > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="three waves instead of five minutes")
    parser.add_argument("--library", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    sys.exit(asyncio.run(library(given.library) if given.library else main(given.short)))
