"""A loopback HTTP server that plays back prepared replies, and builders for them."""

import asyncio
import json
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from multiagent.models import Model
from multiagent.records.scene import ToolSpec

KEY = "sk-test-0123456789"
USAGE = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
ORDER_ID = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
GET_ORDER = ToolSpec("get_order", "Look an order up.", ORDER_ID)


@dataclass
class Reply:
    """Each piece is bytes to send as one chunk, or an async function to wait for."""

    pieces: Any
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    broken: bool = False  # drop the connection without ending the body


@dataclass
class Seen:
    target: str
    headers: dict
    body: Any


def plain(body, status=200, **headers):
    return Reply([json.dumps(body).encode()], status, headers={k.replace("_", "-"): v for k, v in headers.items()})


def event(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}\n\n".encode()


def events(*items, **options):
    pieces = [item if isinstance(item, bytes) or callable(item) else event(item) for item in items]
    return Reply(pieces, content_type="text/event-stream", **options)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def chat_stream(*items, finish="stop", usage=USAGE):
    chunks = [delta(content=item) if isinstance(item, str) else item for item in items]
    return events(*chunks, delta(finish), {"choices": [], "usage": usage}, "[DONE]")


def chat(text="Hello.", finish="stop", usage=USAGE, **fields):
    message = {"role": "assistant", "content": text, **fields}
    return plain({"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage})


def function(name="get_order", arguments='{"order_id":"A1"}', **fields):
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def responses(*output, status="completed", **fields):
    return plain({"status": status, "output": output, "usage": {"input_tokens": 20, "output_tokens": 5}, **fields})


def anthropic(*content, stop="end_turn", **usage):
    return plain({"content": content, "stop_reason": stop, "usage": {"input_tokens": 20, "output_tokens": 5, **usage}})


async def forever():
    await asyncio.Event().wait()


class Server:
    """Plays its replies in order, then repeats the last."""

    def __init__(self, ssl=None):
        self.ssl = ssl
        self.replies = deque([chat()])
        self.seen = []
        self.connections = 0
        self.open = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self.ssl, backlog=2048)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http{'s' if self.ssl else ''}://127.0.0.1:{self.port}/v1"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self.open:
            task.cancel()
        await asyncio.gather(*self.open)

    def play(self, *replies):
        self.replies = deque(replies)
        return self

    def model(self, name="openai-chat:test", **options):
        return Model(name, **{"base_url": self.url, "api_key": KEY, "retries": 0, "backoff": 0, **options})

    async def _serve(self, reader, writer):
        self.connections += 1
        self.open.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await self._answer(reader, writer):
                pass
        writer.close()
        self.open.discard(asyncio.current_task())

    async def _answer(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        self.seen.append(Seen(first.split()[1], headers, json.loads(body) if body else None))
        reply = self.replies.popleft() if len(self.replies) > 1 else self.replies[0]
        head = {"content-type": reply.content_type, "transfer-encoding": "chunked", **reply.headers}
        fields = "".join(f"{name}: {value}\r\n" for name, value in head.items())
        writer.write(f"HTTP/1.1 {reply.status} X\r\n{fields}\r\n".encode())
        for piece in reply.pieces:
            if callable(piece):
                await piece()
            else:
                writer.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                await writer.drain()
                for _ in range(4):  # passes of the loop, so that the client reads each piece apart
                    await asyncio.sleep(0)
        if not reply.broken:
            writer.write(b"0\r\n\r\n")
        return not reply.broken
