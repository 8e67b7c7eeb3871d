"""`multiagent serve`, as a real process, with a real OTLP receiver and a loopback model."""

import asyncio
import os
import re
import signal
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from fastapi import Request
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.service.conftest import Client
from tests.service.shop import Shop

TEAM = """
version: 1
name: desk
model: {name: "openai-chat:double", base_url: "%s/model", api_key_env: DOUBLE_KEY}
workers:
  orders: {description: Orders, instructions: %s}
"""


@pytest.fixture
async def outside(serve):
    """A test double of a model server, which repeats its prompt, and a receiver of spans."""
    host = await serve(Shop(":memory:").team)
    host.names = set()
    host.spans, host.asked, host.open = [], asyncio.Event(), asyncio.Event()
    host.open.set()

    @host.app.post("/model/chat/completions")
    async def model(body: dict):
        host.asked.set()
        await host.open.wait()
        message = {"role": "assistant", "content": body["messages"][0]["content"]}
        usage = {"prompt_tokens": 11, "completion_tokens": 7}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}

    @host.app.post("/v1/traces")
    async def traces(request: Request):
        for resource in ExportTraceServiceRequest.FromString(await request.body()).resource_spans:
            host.names |= {a.value.string_value for a in resource.resource.attributes if a.key == "service.name"}
            host.spans += [span for scope in resource.scope_spans for span in scope.spans]

    Path("team.yaml").write_text(TEAM % (host.url, "Be brief"))
    return host


@pytest.fixture
async def start():
    started = []

    async def start(*arguments, **variables):
        command = (sys.executable, "-m", "multiagent", "serve", "team.yaml", "--port", "0", *arguments)
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        environment = os.environ | {"DOUBLE_KEY": "none"} | variables
        started.append(process := await asyncio.create_subprocess_exec(*command, **pipes, env=environment))
        printed = b"".join([await process.stdout.readline() for _ in range(3)]).decode()
        if found := re.search(r"(http://127.0.0.1:\d+)/console/#token=(\S+)", printed):
            process.client = Client(base_url=found[1], headers={"Authorization": f"Bearer {found[2]}"}, timeout=60)
        return process

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.communicate()
        if hasattr(process, "client"):
            await process.client.aclose()


async def test_accepted_messages_outlive_kill_9_and_are_finished_unasked(outside, start):
    first = await start()
    outside.open.clear()
    await first.client.say("one", mode="submit")
    job = await first.client.say("two", mode="submit")
    await outside.asked.wait()
    first.kill()
    await first.wait()
    outside.asked.clear()
    outside.open.set()
    second = await start()
    await outside.asked.wait()
    assert (await second.client.ended(job))["state"] == "done"
    assert [m["role"] for m in (await second.client.read("/v1/conversations/c1"))["messages"]] == [
        "customer",
        "team",
    ] * 2
    assert any(event.get("prompt") for event in await second.client.read("/v1/conversations/c1/journal"))


async def test_sighup_reloads_and_sigterm_closes_streams_and_sends_the_last_spans(outside, start):
    variables = {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_RESOURCE_ATTRIBUTES": "service.name=help-desk"}
    process = await start(OTEL_EXPORTER_OTLP_ENDPOINT=outside.url, **variables)
    client, before = process.client, await process.client.read("/v1/team")
    Path("team.yaml").write_text(TEAM % (outside.url, "Be kind"))
    process.send_signal(signal.SIGHUP)
    while await client.read("/v1/team") == before:
        await asyncio.sleep(0.02)
    client.headers["traceparent"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
    assert "Be kind" in (await client.say("PRIVATE words"))["reply"]["text"]
    await client.read("/v1/console/conversations?q=PRIVATE")
    (await client.delete("/v1/users/PRIVATE")).raise_for_status()
    events = client.events("/v1/conversations/c1/events")
    await anext(events)
    process.terminate()
    assert [event async for event in events][-1]["type"] == "done"
    assert (await process.communicate(), process.returncode) == ((b"", b""), 0)

    spans = defaultdict(list)
    for span in outside.spans:
        spans[span.name].append(span)
    [turn], [agent], [chat] = (spans[name] for name in ("invoke_workflow desk", "invoke_agent orders", "chat double"))
    assert (chat.trace_id.hex(), chat.parent_span_id, agent.parent_span_id) == ("ab" * 16, agent.span_id, turn.span_id)
    assert outside.names == {"help-desk"} and "POST /v1/messages" in spans
    values = {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in chat.attributes}
    assert (values["gen_ai.provider.name"], values["gen_ai.usage.input_tokens"]) == ("openai", 11)
    assert "PRIVATE" not in str(outside.spans) and "Be kind" not in str(outside.spans)


async def test_a_port_in_use_is_a_plain_error(outside, start):
    process = await start("--port", outside.url.rpartition(":")[2])
    _, complaint = await process.communicate()
    assert process.returncode == 2 and b"cannot listen on" in complaint and b"Traceback" not in complaint
