"""From an HTTP response to a Reply, and from its raw calls to ToolCalls."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from multiagent.http.client import Broken, Response
from multiagent.models.faults import classify
from multiagent.models.history import History, made_id
from multiagent.models.text import Gate
from multiagent.models.wire.base import RawCall, Reply, Reported
from multiagent.records.base import as_text
from multiagent.records.calls import ToolCall
from multiagent.records.errors import ModelError

if TYPE_CHECKING:
    from httpx_sse import ServerSentEvent

MISSHAPEN = (ValueError, TypeError, AttributeError, LookupError, OverflowError)  # what JSON of the wrong shape raises
_CLOSING_SECONDS = 0.5


async def read(response: Response, reply: Reply, gate: Gate | None) -> None:
    """Fill in the reply or raise ModelError, and close the response. Its type says how, whatever was asked for."""
    try:
        if response.status == 200 and "text/event-stream" in response.headers.get("content-type", ""):
            await _read_events(response, reply, gate)
        else:
            _read_body(b"".join([chunk async for chunk in response.chunks()]), response, reply)
    except Reported as reported:
        raise classify(reported.args[0], 200, response.headers) from None
    finally:
        response.close()


def _read_body(content: bytes, response: Response, reply: Reply) -> None:
    try:
        body = from_json(content)
    except ValueError:
        body = content.decode(errors="replace")
    if response.status != 200:
        raise classify(body, response.status, response.headers)
    try:
        if isinstance(body, dict):
            reply.read_body(body)
    except MISSHAPEN as error:
        raise unreadable(error) from None
    if not reply.complete:
        fault = classify(body, 200, response.headers)
        raise ModelError(f"the server sent no answer, but: {fault}", fault.kind, status=200)


def _events(chunks: AsyncIterator[bytes]) -> AsyncIterator[ServerSentEvent]:
    import httpx
    from httpx_sse import EventSource

    stream = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=chunks)
    stream.encoding = "utf-8-sig"
    return EventSource(stream).aiter_sse()


async def _read_events(response: Response, reply: Reply, gate: Gate | None) -> None:
    texts: list[str] = []

    async def chunks() -> AsyncIterator[bytes]:
        async for chunk in response.chunks():
            yield chunk
            if gate and texts:  # text that arrived together goes on together, before the wait for more
                gate.feed("".join(texts), reply.thought_apart)
            texts.clear()

    try:
        async with asyncio.timeout(None) as closing:
            async for event in _events(chunks()):
                data = event.data
                if reply.ended or not data:
                    continue
                if data == "[DONE]":
                    reply.ended = True
                    reply.complete = reply.complete or reply.done_suffices
                else:
                    try:
                        fields = from_json(data)
                        if event.event == "error":
                            raise Reported(fields)
                        if text := reply.read_event(fields):
                            texts.append(str(text))
                    except MISSHAPEN as error:
                        raise unreadable(error) from None
                if reply.ended:  # reading on to the end lets the connection be used again
                    closing.reschedule(asyncio.get_running_loop().time() + _CLOSING_SECONDS)
    except TimeoutError, Broken:
        if not reply.ended:
            raise
    if not reply.complete:
        raise ModelError("the stream ended before the answer did", "transient")


def unreadable(error: Exception) -> ModelError:
    return ModelError(f"the answer does not follow the protocol ({type(error).__name__}: {error})", "transient")


def parsed_calls(reply: Reply, at_cap: bool) -> list[ToolCall]:
    return [_call(raw, raw is reply.calls[-1], reply.cut_off, at_cap) for raw in reply.calls]


def _call(raw: RawCall, last: bool, cut_off: bool, at_cap: bool) -> ToolCall:
    """The last call of a cut-off answer is malformed even if it parses, since servers close its JSON for it."""
    written = "" if raw.arguments is None else as_text(raw.arguments).strip()
    arguments: Any = None
    if not (last and (cut_off or (at_cap and not written))):
        try:
            arguments = from_json(written, allow_inf_nan=False) if written not in ("", "null") else {}
        except ValueError:
            arguments = None
    if isinstance(arguments, dict):
        return ToolCall(id=raw.id, name=raw.name, arguments=arguments)
    return ToolCall(id=raw.id, name=raw.name, malformed=written or "{")


def named_calls(calls: list[ToolCall], history: History) -> tuple[ToolCall, ...]:
    """Give each call its tool's real name, and an id of its own."""
    named: dict[str, ToolCall] = {}
    for index, call in enumerate(calls):
        name = history.toolbox.real_names.get(call.name, call.name)
        call_id = call.id if call.id and call.id not in named else made_id(history.digest + index)
        same = (name, call_id) == (call.name, call.id)
        named[call_id] = call if same else call.model_copy(update={"name": name, "id": call_id})
    return tuple(named.values())
