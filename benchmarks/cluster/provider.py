"""A test double: a slow Chat Completions server that follows commands such as "refund A17 20", and keeps count."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from benchmarks.cluster.servers import free_port

COMMAND = re.compile(r"\b(look|cancel|refund) ([A-Z]\d+)(?: (\d+))?")


def _decide(request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The order that the request is about, and the answer."""
    messages, tools = request["messages"], {tool["function"]["name"] for tool in request.get("tools", ())}
    brief = [message["content"] for message in messages if message["role"] == "user"][-1]
    task = brief.rpartition("Task: ")[2] if "Task: " in brief else brief.rpartition("Customer: ")[2]
    found = COMMAND.findall(brief if "delegate" in tools else task)
    if not found:
        return "", {"content": "Hello."}
    (verb, order, amount), last = found[-1], messages[-1]
    if last["role"] == "tool" and ("delegate" in tools or "did not happen" not in last["content"]):
        return order, {"content": f"That is all for order {order}, thank you."}
    if "delegate" in tools:
        worker = "billing" if verb == "refund" else "orders"
        name, arguments = "delegate", {"worker": worker, "goal": f"Please {verb} {order} {amount}"}
    elif verb not in tools:  # a follow-up for the other worker
        name, arguments = "cannot_finish", {"why": "not_my_job", "message": f"{verb} {order} {amount}"}
    else:
        name, arguments = verb, {"order_id": order, **({"amount": int(amount)} if amount else {})}
    function = {"name": name, "arguments": json.dumps(arguments)}
    return order, {"tool_calls": [{"index": 0, "id": f"call{len(messages)}", "type": "function", "function": function}]}


class Provider:
    def __init__(self, latency: float) -> None:
        self.latency, self.port = latency, free_port()
        self.calls: Counter[str] = Counter()  # by the order's first letter
        self.open_calls: Counter[str] = Counter()  # by the caller's API key
        self.peak = 0
        self.gate = asyncio.Event()  # clear it to hold every answer back
        self.gate.set()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        order, message = _decide(body)
        self.calls[order[:1]] += 1
        api_key = request.headers["Authorization"].removeprefix("Bearer ")
        self.open_calls[api_key] += 1
        self.peak = max(self.peak, self.open_calls.total())
        try:
            await asyncio.sleep(self.latency)
            await self.gate.wait()
        finally:
            self.open_calls[api_key] -= 1
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        if not body.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
            return web.json_response({"choices": [choice], "usage": usage})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        words = re.findall(r"\S+\s*", message.get("content", ""))
        for delta in [{"content": word} for word in words] or [message]:
            await response.write(f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n".encode())
            await asyncio.sleep(self.latency)
        end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}
        await response.write(f"data: {json.dumps(end)}\n\ndata: [DONE]\n\n".encode())
        return response

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._answer)
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self.port).start()
            yield
        finally:
            await runner.cleanup()
