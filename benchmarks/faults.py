"""Turns through a real Team and loopback HTTP, while a share of all model calls fail, the fallback's too.

    python -m benchmarks.faults [--short] [--fail 0.3] [--seed 0]

The server is a test double that plays one trajectory: delegate twice, call a tool in each worker, merge.
Exits with 1 unless 99% of turns are answered, none passes its budget, and nothing leaks.
"""

import argparse
import asyncio
import json
import os
import random
import re
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from multiagent import Budget, Model, Team, Worker, tool

Json = dict[str, Any]

FAULTS = ("429", "500", "503", "stall", "cut", "error in a 200")
BUDGET = Budget(tokens=20_000)
AT_ONCE = 25
TIMEOUT = 2.0


@tool.read
async def get_order(order_id: str) -> str:
    """Delivery status of an order."""
    return "shipped"


@tool.read
async def get_refund(order_id: str) -> str:
    """Refund status of an order."""
    return "approved"


def final_answer(order: str) -> str:
    return f"Order {order} has shipped, and its refund is approved."


def next_message(request: Json, order: str) -> Json:
    tools = [each["function"]["name"] for each in request["tools"]]
    if any(message["role"] == "tool" for message in request["messages"]):
        return {"content": final_answer(order) if "delegate" in tools else f"I looked {order} up."}
    if "delegate" in tools:
        calls = [("delegate", {"worker": name, "goal": f"Check {name} for {order}"}) for name in ("orders", "refunds")]
    else:
        calls = [("get_order" if "get_order" in tools else "get_refund", {"order_id": order})]
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return {"tool_calls": [{"index": i, "id": f"call_{i}", "function": each} for i, each in enumerate(functions)]}


class FlakyServer:
    """It keeps its own bill for each turn, and bills every call that it did not reject."""

    def __init__(self, share: float, seed: int) -> None:
        self.share = share
        self.random = random.Random(seed)
        self.outcomes: Counter[str] = Counter()
        self.billed: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
                fault = self.random.choice(FAULTS) if self.random.random() < self.share else "none"
                self.outcomes[fault] += 1
                writer.write(self.response(body, fault))
                if fault == "stall":
                    await reader.read()  # until the client hangs up
                if fault in ("stall", "cut"):
                    break
        writer.close()

    def response(self, body: bytes, fault: str) -> bytes:
        error = {"error": {"message": "Try again later.", "type": "server_error"}}
        if fault.isdigit():
            return http(json.dumps(error), status=fault, headers="retry-after: 0.05\r\n" * (fault == "429"))
        request, order = json.loads(body), re.findall(r"A\d{6}", body.decode())[0]
        message = next_message(request, order)
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(json.dumps(message)) // 4}
        self.billed[order] += sum(usage.values())
        if request.get("stream"):
            deltas = [{"content": word} for word in re.findall(r"\S+ ?", message.get("content", ""))] or [message]
            events: list[Json] = [{"choices": [{"delta": delta}]} for delta in deltas]
            end = {"choices": [{"finish_reason": "stop"}], "usage": usage}
            events.append(error if fault == "error in a 200" else end)
            whole = http("".join(f"data: {json.dumps(event)}\n\n" for event in events), "text/event-stream")
        else:
            answer = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
            whole = http(json.dumps(error if fault == "error in a 200" else answer))
        return whole[: self.random.randrange(len(whole))] if fault in ("stall", "cut") else whole


def http(body: str, kind: str = "application/json", status: str = "200", headers: str = "") -> bytes:
    return f"HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\n{headers}content-length: {len(body)}\r\n\r\n{body}".encode()


async def turn(team: Team, server: FlakyServer, number: int) -> list[str]:
    """Run one turn, streamed if its number is odd, and name what is true of it."""
    order = f"A{number:06d}"
    question = f"Where is order {order}, and what about its refund?"
    if number % 2:
        shown = ""
        async for event in team.stream(question):
            if event.type in ("delta", "reset"):
                shown = event.text if event.type == "reset" else shown + event.text
            elif event.type == "done":
                result = event.result
    else:
        result = await team.run(question)
        shown = result.reply
    facts = {
        "answered": result.status == "answered" and result.reply == final_answer(order),
        "over_budget": max(result.usage.tokens, server.billed[order]) > BUDGET.tokens
        or result.usage.rounds > BUDGET.rounds,
        "undercharged": result.usage.tokens < server.billed[order],
        "garbled_streams": shown != result.reply,
    }
    return [name for name, true in facts.items() if true]


def open_sockets() -> int:
    return sum(entry.is_socket() for entry in Path("/dev/fd").iterdir())


async def trial(turns: int, share: float, seed: int) -> Json:
    server = FlakyServer(share, seed)
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as listener:
        tasks, sockets = len(asyncio.all_tasks()), open_sockets()
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1"
        spare = Model("openai-chat:spare", base_url=url, timeout=TIMEOUT, backoff=0.05)
        model = Model("openai-chat:main", base_url=url, timeout=TIMEOUT, backoff=0.05, fallback=spare)
        workers = [Worker("orders", "Deliveries", tools=[get_order]), Worker("refunds", "Refunds", tools=[get_refund])]
        counts = Counter(dict.fromkeys(("answered", "over_budget", "undercharged", "garbled_streams"), 0))
        numbers = iter(range(turns))

        async def customer() -> None:
            for number in numbers:
                counts.update(await turn(team, server, number))

        async with Team(workers, model=model, budget=BUDGET, store=":memory:") as team:
            await asyncio.gather(*(customer() for _ in range(AT_ONCE)))
        for _ in range(200):  # the server's ends close a moment after ours
            leaks = {"leaked_tasks": len(asyncio.all_tasks()) - tasks, "leaked_sockets": open_sockets() - sockets}
            if max(leaks.values()) <= 0:
                break
            await asyncio.sleep(0.01)
    return {"turns": turns, **counts, **leaks, "attempts": server.outcomes.total(), "faults": dict(server.outcomes)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--short", dest="turns", action="store_const", const=50, default=1000, help="50 turns")
    parser.add_argument("--fail", type=float, default=0.3, help="the share of attempts that fail")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    report = asyncio.run(trial(options.turns, options.fail, options.seed))
    print(json.dumps(report))
    wrong = ("over_budget", "undercharged", "garbled_streams", "leaked_tasks", "leaked_sockets")
    return int(report["answered"] < 0.99 * options.turns or any(report[name] > 0 for name in wrong))


if __name__ == "__main__":
    sys.exit(main())
