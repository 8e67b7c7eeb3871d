"""The floor: a loop on httpx and aiohttp with no validation, storage, retries or limits."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import httpx
from httpx_aiohttp import AiohttpTransport

from benchmarks.peers.jobs import API_KEY, MODEL, Job, Json, Say, Setup, Specialist

Handler = Callable[..., Awaitable[Any]]
JSON_TYPES = {str: "string", int: "integer", float: "number"}


async def read_events(chunks: AsyncIterator[bytes]) -> Json:
    message: Json = {"role": "assistant", "content": None}
    pending = b""
    async for chunk in chunks:
        *events, pending = (pending + chunk).split(b"\n\n")
        for event in events:
            for choice in json.loads(event[6:])["choices"] if event != b"data: [DONE]" else ():
                add_delta(message, choice["delta"])
    return message


def add_delta(message: Json, delta: Json) -> None:
    if delta.get("content"):
        message["content"] = (message["content"] or "") + delta["content"]
    for call in delta.get("tool_calls") or ():
        calls = message.setdefault("tool_calls", [])
        if call["index"] == len(calls):
            calls.append({key: call[key] for key in ("id", "type", "function")})
        else:
            calls[call["index"]]["function"]["arguments"] += call["function"]["arguments"]


def spec(name: str, description: str | None, fields: dict[str, type]) -> Json:
    properties = {key: {"type": JSON_TYPES[kind]} for key, kind in fields.items()}
    parameters = {"type": "object", "properties": properties, "required": list(fields)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


async def build(job: Job, setup: Setup) -> Say:
    transport = AiohttpTransport(limits=httpx.Limits(max_connections=None, max_keepalive_connections=None))
    headers = {"authorization": f"Bearer {API_KEY}", "content-type": "application/json"}
    client = httpx.AsyncClient(transport=transport, headers=headers, timeout=600)
    url = f"{setup.base_url}/chat/completions"

    async def complete(body: Json) -> Json:
        if not setup.stream:
            return dict((await client.post(url, content=json.dumps(body))).json()["choices"][0]["message"])
        async with client.stream("POST", url, content=json.dumps(body | {"stream": True})) as response:
            return await read_events(response.aiter_bytes())

    def agent(instructions: str, specs: list[Json], handlers: dict[str, Handler]) -> Handler:
        async def invoke(call: Json) -> Json:
            result = await handlers[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            content = result if isinstance(result, str) else json.dumps(result)
            return {"role": "tool", "tool_call_id": call["id"], "content": content}

        async def run(task: str) -> str:
            messages: list[Json] = [{"role": "system", "content": instructions}, {"role": "user", "content": task}]
            while True:
                message = await complete({"model": MODEL, "messages": messages, "tools": specs})
                if not message.get("tool_calls"):
                    return str(message["content"])
                messages += [message, *await asyncio.gather(*map(invoke, message["tool_calls"]))]

        return run

    def specialist(worker: Specialist) -> Handler:
        specs = [
            spec(t.__name__, t.__doc__, {k: p.annotation for k, p in inspect.signature(t).parameters.items()})
            for t in worker.tools
        ]
        return agent(worker.instructions, specs, {t.__name__: t for t in worker.tools})

    delegations = [spec(w.name, w.description, {"task": str}) for w in job.workers]
    supervisor = agent(job.supervisor, delegations, {w.name: specialist(w) for w in job.workers})
    return lambda conversation, text: supervisor(text)
