"""Against llama.cpp's own HTTP server, which must be on PATH, with a small real model."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest

from multiagent import Model
from multiagent.records.calls import Message, Request
from multiagent.records.errors import ModelError
from multiagent.records.scene import ToolSpec

from .loopback import GET_ORDER, KEY

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def url():
    from multiagent.models.local import resolve_gguf_path

    program = shutil.which("llama-server") or pytest.skip("llama-server is not on PATH")
    weights = resolve_gguf_path("HuggingFaceTB/SmolLM2-135M-Instruct")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 4096 --parallel 1 --threads 1 --api-key {KEY}".split()
    with subprocess.Popen([program, "--model", weights, *options]) as process:
        try:
            while not is_healthy(port):
                assert process.poll() is None, "llama-server stopped"
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def is_healthy(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success


def create_model(url, provider="llamacpp", **options):
    return Model(f"{provider}:smollm2", base_url=url, **{"api_key": KEY, "temperature": 0, "max_tokens": 64, **options})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("provider", "prompt"),  # it speaks all three protocols
    [("llamacpp", "订单🙂𠮷" * 10), ("openai", "Count to fifty."), ("anthropic", "Count to fifty.")],
)
async def test_usage_stays_within_the_bound_and_the_cap(url, stream, provider, prompt):
    model, shown = create_model(url, provider), []
    messages = [Message("user", prompt)]
    for _ in range(2):  # the second bound rests on the first call's usage
        request = Request(messages, max_tokens=6, stream=stream)
        bound = model.input_bound(request)
        got = await model.send(request, shown.append)
        assert 0 < got.usage.input_tokens <= bound
        assert 0 < got.usage.output_tokens <= 6
        messages = [*messages, Message("assistant", completion=got), Message("user", prompt)]
    assert bool(shown) == stream


async def test_a_schema_and_a_grammar_are_enforced(url):
    schema = {"type": "object", "properties": {"colour": {"enum": ["teal", "mauve"]}}, "required": ["colour"]}
    got = await create_model(url).complete("Name a colour.", output={**schema, "additionalProperties": False})
    assert json.loads(got.text)["colour"] in ("teal", "mauve")
    request = Request([Message("user", "Hi")], grammar='root ::= "zebra 7"')
    assert (await create_model(url).send(request, print)).text == "zebra 7"


async def test_its_errors_are_classified(url):
    for model, prompt, kind in [
        (create_model(url), "word " * 6000, "context"),
        (create_model(url, api_key="wrong"), "Hi", "auth"),
    ]:
        with pytest.raises(ModelError) as caught:
            await model.complete(prompt, tools=[GET_ORDER])
        assert caught.value.kind == kind


@pytest.mark.parametrize("provider", ["llamacpp", "ollama"])  # a GBNF grammar, and a JSON Schema
async def test_a_guided_model_makes_a_valid_call(url, provider):
    schema = {"type": "object", "properties": {"unit": {"enum": ["kelvin"]}}}
    tool = ToolSpec("get_temperature", "Get the temperature.", schema)
    model = create_model(f"{url}/v1", provider, guided=True)
    request = Request([Message("user", "What is the temperature in kelvin?")], [tool], require_tool=True)
    steps = []

    async def send_request(model, step):
        steps.append(await model.send(step, print))
        return steps[-1]

    [call] = (await model.respond(request, send_request, time.monotonic() + 600)).tool_calls
    assert call.name == "get_temperature" and call.arguments in ({}, {"unit": "kelvin"})
    # The server removes a code fence from the text, but not from the tokens.
    assert steps[0].text.strip() in "".join(token.text for token in steps[0].logprobs)
