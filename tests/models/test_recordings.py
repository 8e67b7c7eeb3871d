"""Replies recorded from real providers, through a real socket, whole and split at random."""

import json
import random
from itertools import pairwise

import pytest

from multiagent.records.errors import ModelError

from .loopback import Reply

PROVIDERS = {"openai-chat": "openai-chat", "openai-responses": "openai", "anthropic-messages": "anthropic"}
KINDS = {  # the rest are "invalid"
    "auth": "anthropic-4558ece6 azure-d87b8abd deepseek-458ff8d0 mistral-eaa63c56 ollama-cloud-cc54c0b0 "
    "openrouter-99cc886c openai-db87d806 xai-16abb990",
    "context": "anthropic-caa1b1b7 deepseek-4e1f1429 ollama-cloud-0a85117d openrouter-26b6ab88 openai-2d1d25a0",
    "transient": "azure-b52ed71a openrouter-c307013b groq-9d684bf1 groq-b6c42952 groq-c6c8089a groq-eda294ca",
}


def cases(folder, name):
    return [json.loads(line) for line in (folder / "wire" / f"{name}.jsonl").read_bytes().splitlines()]


async def read(server, case, seed):
    body = case["body"].encode()
    cuts = random.Random(f"{seed}{case['id']}").sample(range(1, len(body)), min(40, len(body) - 1)) if seed else []
    pieces = [body[a:b] for a, b in pairwise([0, *sorted(cuts), len(body)])]
    model = server.play(Reply(pieces, case["status"], case["content_type"])).model(f"{PROVIDERS[case['protocol']]}:m")
    shown = []
    completion = await model.complete("Hi", stream=case["stream"], on_text=shown.append)
    assert "".join(shown) == (completion.text if case["stream"] else ""), case["id"]
    return completion


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(
    ("name", "count"), [("openai-chat", 129), ("openai-responses", 45), ("anthropic-messages", 35)]
)
async def test_reads_what_the_vendors_sdk_reads(server, outside_data, name, count, seed):
    recorded = cases(outside_data, name)
    assert len(recorded) == count
    for case in recorded:
        if "expected_error" in case:
            with pytest.raises(ModelError) as caught:
                await read(server, case, seed)
            kind = next((kind for kind, ids in KINDS.items() if case["id"] in ids), "invalid")
            assert (caught.value.kind, caught.value.status) == (kind, case["status"]), case["id"]
            continue
        got, expected = await read(server, case, seed), case["expected"]
        text = expected["text"]
        if text.startswith("<think>"):
            text = text.partition("</think>")[2].lstrip()
        assert got.text == text, case["id"]
        assert len(got.tool_calls) == len(expected["tool_calls"]), case["id"]
        for call, wanted in zip(got.tool_calls, expected["tool_calls"], strict=True):
            assert (call.name, call.arguments, call.malformed) == (wanted["name"], wanted["arguments"] or {}, None), (
                case["id"]
            )
            assert call.id == wanted["id"] if wanted["id"] else call.id, case["id"]
        assert got.cut_off == (expected["finish_reason"] in ("length", "max_tokens", "incomplete")), case["id"]
        assert got.metered == bool(expected["input_tokens"]), case["id"]
        cached = (expected.get("cache_read_tokens") or 0) + (expected.get("cache_write_tokens") or 0)
        assert got.usage.input_tokens == (expected["input_tokens"] or 0) + cached, case["id"]
        if got.usage.output_tokens != (expected["output_tokens"] or 0):  # reasoning that only the total counts
            assert got.usage.output_tokens > expected["output_tokens"], case["id"]
            assert f'"total_tokens":{got.usage.tokens}' in case["body"].replace(" ", ""), case["id"]


@pytest.mark.parametrize("seed", [0, 1, 2])
async def test_reads_what_the_sdk_misreads(server, outside_data, seed):
    *lists, repeats = cases(outside_data, "sdk-failures")
    assert len(lists) == 8
    for case in lists:
        body = json.loads(case["body"])
        thinking, answer = body["choices"][0]["message"]["content"]
        got = await read(server, case, seed)
        assert thinking["type"] == "thinking"
        assert (got.text, got.usage.tokens) == (answer["text"], body["usage"]["total_tokens"])
    got = await read(server, repeats, seed)
    assert [(call.id, call.name, call.arguments) for call in got.tool_calls] == [("0", "llm_version", {})]
