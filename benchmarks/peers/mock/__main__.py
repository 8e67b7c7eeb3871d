"""Serves the scripted model on a loopback port, which it prints, until its input closes.

POST /scenario starts afresh, POST /turn moves to a turn of the job, and POST /calls gives what was logged.
"""

import asyncio
import itertools
import re
import sys
import time
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, cast

from pydantic_core import from_json, to_json

from benchmarks.peers.jobs import Json
from benchmarks.peers.mock.player import Player, Prompt
from benchmarks.peers.mock.protocols import PROTOCOLS, Answer

TOKENIZER = ("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
TOKENS_PER_MESSAGE = 4
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Scenario:
    job: str = "desk"
    latency: float = 0
    logged: bool = False  # keep each call
    exact: bool = False  # count with the tokenizer, not as a quarter of the bytes
    fault: str = ""  # rate_limit, or one of the player's
    fanout: int = 1


@cache
def tokenizer() -> Any:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(*TOKENIZER)).compile()


def response(body: object, status: bytes = b"200 OK", headers: bytes = b"") -> bytes:
    data = to_json(body)
    head = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\n%bcontent-length: %d\r\n\r\n"
    return head % (status, headers, len(data)) + data


class Provider:
    def __init__(self) -> None:
        self.ids = itertools.count()
        self.begin(Scenario())

    def begin(self, scenario: Scenario) -> None:
        job = import_module(f"benchmarks.peers.jobs.{scenario.job}").JOB
        self.scenario, self.turn = scenario, 0
        self.player = Player(job, job.turns[0], scenario.fault, scenario.fanout)
        self.log: list[Json] = []
        self.tokens("")  # any download happens now

    def tokens(self, text: str) -> int:
        return len(tokenizer().encode(text).ids) if self.scenario.exact else len(text) // 4

    def handle(self, path: bytes, request: Json) -> bytes:
        if path in PROTOCOLS:
            return self.complete(path, request)
        if path == b"/scenario":
            self.begin(Scenario(**request))
        elif path == b"/turn":
            self.turn = request["turn"]
            self.player.turn = self.player.job.turns[self.turn]
        elif path != b"/calls":
            return response({}, b"404 Not Found")
        return response(self.log if path == b"/calls" else {})

    def complete(self, path: bytes, request: Json) -> bytes:
        protocol, player = PROTOCOLS[path], self.player
        prompt = protocol.read(request)
        if player.fault == "rate_limit" and player.role(prompt) == player.turn.parts[0].worker:
            player.fault = ""
            self.record(prompt, Answer("", "429", [], 0, 0))
            error = {"message": "Rate limit reached.", "type": "requests", "code": "rate_limit_exceeded"}
            return response({"error": error}, b"429 Too Many Requests", b"retry-after: 2\r\n")
        reply = player.reply(prompt)
        text, calls = (reply, []) if isinstance(reply, str) else ("", reply)
        answer = Answer(
            f"answer-{next(self.ids)}",
            text,
            [(f"call_{next(self.ids):024d}", *call) for call in calls],
            self.tokens(prompt.specs) + sum(self.tokens(text) + TOKENS_PER_MESSAGE for _, text in prompt.messages),
            self.tokens(text + "".join(itertools.chain(*calls))),
        )
        if self.scenario.logged:
            self.record(prompt, answer)
        if not request.get("stream"):
            return response(protocol.body(answer))
        chunks = (b"%x\r\n%b\n\n\r\n" % (len(event) + 2, event) for event in protocol.events(answer))
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        return head + b"".join(chunks) + b"0\r\n\r\n"

    def record(self, prompt: Prompt, answer: Answer) -> None:
        """A call's depth is one more than that of any call which was answered before it came."""
        now = time.monotonic()
        before = (call["depth"] for call in self.log if call["at"] + self.scenario.latency <= now)
        messages = [("tools", prompt.specs), *prompt.messages]
        self.log.append(
            {"at": now, "turn": self.turn, "depth": max(before, default=0) + 1, "role": self.player.role(prompt)}
            | {"prompt": [(role, self.tokens(text), text) for role, text in messages]}
            | {"answer": answer.text or [call[1:] for call in answer.calls], **answer.usage}
        )


class Connection(asyncio.Protocol):
    """Just enough keep-alive HTTP/1.1, so that the mock stays cheaper than any client."""

    def __init__(self, provider: Provider) -> None:
        self.provider, self.buffer = provider, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, whole, rest = self.buffer.partition(b"\r\n\r\n")
        length = int(match[1]) if (match := CONTENT_LENGTH.search(head)) else 0
        if not whole or len(rest) < length:
            return
        self.buffer, path = rest[length:], head.split(b" ", 2)[1]
        raw = self.provider.handle(path, from_json(rest[:length] or b"{}"))
        if path in PROTOCOLS and (latency := self.provider.scenario.latency):
            asyncio.get_running_loop().call_later(latency, self.send, raw)
        else:
            self.send(raw)

    def send(self, raw: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(raw)


async def serve() -> None:
    provider = Provider()
    server = await asyncio.get_running_loop().create_server(lambda: Connection(provider), "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
