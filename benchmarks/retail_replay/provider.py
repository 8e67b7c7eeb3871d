"""A test double for a model provider. It understands nothing: it returns one script's recorded decisions in order."""

import json
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace

from aiohttp import web

from benchmarks.retail_replay.cost import count_tokens, split_segments
from benchmarks.retail_replay.script import WRITE_OWNERS, Decision, RecordedCall, ScriptItem, find_contained_values
from multiagent.records.base import Json, as_text

GOAL = "Help the customer."  # contains no value from the conversation
DEFAULT_WORKER = "account"
MAX_BODY_BYTES = 100_000_000


class ScriptPlayer:
    """`first_worker` gets every message until one hands back. By default, it is the owner of the first write."""

    def __init__(self, script: Iterable[ScriptItem], first_worker: str | None = None) -> None:
        self.remaining = deque(script)
        self.requests: list[tuple[str, Json]] = []  # the agent's name and the HTTP body
        self.missing_values: dict[str, frozenset[str]] = {}  # by the id of a recorded write
        self.checks_values = True
        self.last_decision = Decision("")
        self.pending_approval_count = 0
        self.hand_back_count = 0
        self.unscripted_count = 0  # requests for which the recorded agent made no decision
        self._worker = first_worker

    def create_response(self, body: Json) -> Json:
        """Return the assistant message for a Chat Completions request."""
        agent = _identify_agent(body)
        self.requests.append((agent, body))
        if agent == "confirmation":
            return _format_message(json.dumps({"decisions": ["approve"] * self.pending_approval_count}))
        if agent == "summary":
            return _format_message("The customer asked for help.")
        if not self.remaining or not isinstance(decision := self.remaining[0], Decision):
            self.unscripted_count += 1
            return _format_message(self.last_decision.text)
        if agent == "supervisor":
            owners = (item.owner for item in self.remaining if isinstance(item, Decision) and item.owner)
            worker = self._worker or next(owners, DEFAULT_WORKER)
            return self._format_builtin_call("delegate", worker=worker, goal=GOAL)
        if decision.owner not in (None, agent):
            self.hand_back_count += 1
            self._worker = None
            return self._format_builtin_call("cannot_finish", why="not_my_job", message="I lack the tool for this.")
        self.remaining.popleft()
        self.last_decision = decision
        if self.checks_values:
            self._check_values(decision, body)
        calls = [(call.name, call.arguments) for call in decision.calls]
        return _format_message(decision.text, calls, f"call_{len(self.requests)}")

    def repeat_call(self, call: RecordedCall) -> None:
        """Make `call` again, because the runtime did not accept the customer's consent to it."""
        match self.remaining[0] if self.remaining else None:
            case Decision(calls=calls) as decision if calls and all(c in self.last_decision.calls for c in calls):
                self.remaining[0] = replace(decision, calls=(*calls, call))
            case _:
                self.remaining.appendleft(Decision("", (call,)))

    def _check_values(self, decision: Decision, body: Json) -> None:
        # Without the tools and the system message, whose examples and policy contain some values.
        conversation_text = "\n".join(split_segments(body)[2:]).replace("\\n", "\n")
        for call in decision.calls:
            if missing := call.known_values - find_contained_values(call.known_values, conversation_text):
                self.missing_values[call.id] = missing

    def _format_builtin_call(self, name: str, **arguments: str) -> Json:
        return _format_message("", [(name, arguments)], f"call_{len(self.requests)}")


def _identify_agent(body: Json) -> str:
    tool_names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if not tool_names:
        return "confirmation" if "decisions" in as_text(body.get("response_format")) else "summary"
    return next((WRITE_OWNERS[name] for name in tool_names if name in WRITE_OWNERS), "supervisor")


def _format_message(text: str, calls: Iterable[tuple[str, Json]] = (), id_prefix: str = "") -> Json:
    tool_calls = [
        {"id": f"{id_prefix}_{index}", "type": "function", "function": {"name": name, "arguments": as_text(arguments)}}
        for index, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": text or None} | ({"tool_calls": tool_calls} if tool_calls else {})


@asynccontextmanager
async def serve_chat_completions(create_response: Callable[[Json], Json]) -> AsyncIterator[str]:
    """Serve `create_response` on a loopback port, and yield the base URL."""

    async def handle_request(request: web.Request) -> web.Response:
        body = await request.json()
        message = create_response(body)
        usage = {
            "prompt_tokens": sum(map(count_tokens, split_segments(body))),
            "completion_tokens": count_tokens(split_segments({"messages": [message]})[1]),
        }
        return web.json_response(
            {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}
        )

    application = web.Application(client_max_size=MAX_BODY_BYTES)
    application.router.add_post("/v1/chat/completions", handle_request)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()
