"""Token bounds, output caps and prices."""

import subprocess
import sys
from dataclasses import replace

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multiagent.models import Model, ScriptedModel
from multiagent.records.calls import Message, Request, Settings, Usage

from .loopback import GET_ORDER, anthropic, chat, function

pytestmark = pytest.mark.usefixtures("own_cache")
LONG = Request([Message("system", "Rules. " * 1000), Message("user", "Where is A1?")], [GET_ORDER])


async def next_request(model):
    got = await model.send(LONG, print)
    results = [Message("tool", "订单" * 50, call=call) for call in got.tool_calls]
    return replace(LONG, messages=[*LONG.messages, Message("assistant", completion=got), *results])


async def test_a_list_that_grows_after_its_bound_was_taken_is_sent_whole(server):
    model, request = server.model(), Request([Message("user", "One")], [])
    model.input_bound(request)
    request.messages.append(Message("user", "Two"))
    await model.send(request, print)
    assert [message["content"] for message in server.seen[0].body["messages"]] == ["One", "Two"]


@given(st.lists(st.text(), max_size=5))
def test_the_bound_covers_a_token_for_every_byte(texts):
    bound = Model("openai:m").input_bound(Request([Message("user", text) for text in texts]))
    assert bound >= sum(len(text.encode()) + 4 for text in texts) + 3


async def test_reported_usage_tightens_the_bound_while_the_prompt_only_grows(server):
    model = server.play(
        chat(None, tool_calls=[function()], usage={"prompt_tokens": 1500, "completion_tokens": 9})
    ).model()
    request = await next_request(model)
    assert 1500 + 9 + 300 < model.input_bound(request) < 2000
    edited = [Message("system", "Other. " * 1000), *request.messages[1:]]
    assert model.input_bound(replace(request, messages=edited)) > 7000
    assert model.input_bound(replace(request, tools=[GET_ORDER, replace(GET_ORDER, name="more")])) > 7000
    assert server.model("openai-chat:other").input_bound(request) > 7000
    unmetered = server.play(chat(usage=None)).model()
    assert unmetered.input_bound(await next_request(unmetered)) > 7000


async def test_a_system_prompt_that_was_counted_once_is_cheap_to_reserve_in_other_conversations(server):
    model = server.play(chat(usage={"prompt_tokens": 1500, "completion_tokens": 9})).model()
    other = replace(LONG, messages=[LONG.messages[0], Message("user", "x" * 400)])
    assert model.input_bound(other) > 7000
    await model.send(LONG, print)
    assert 1500 + 400 < model.input_bound(other) < 2000


async def test_hidden_reasoning_counts_as_input_when_it_goes_back(server):
    reply = anthropic({"type": "thinking", "thinking": "", "signature": "s"}, output_tokens=900)
    model = server.play(reply).model("anthropic:m")
    assert model.input_bound(await next_request(model)) > 920


async def test_a_servers_hidden_prompt_is_learnt(server):
    model = server.play(chat(usage={"prompt_tokens": 900, "completion_tokens": 1})).model()
    await model.complete("Hi")
    assert model.input_bound(Request([Message("user", "Hi")])) == 900


@pytest.mark.parametrize(
    ("model", "settings", "caps"),
    [
        (Model("openai-chat:gpt-4o-mini"), {}, (1024, 128)),
        (Model("openai:gpt-5-mini"), {}, (8192, 1280)),
        (Model("openai:gpt-5.4", reasoning_effort="none"), {}, (1024, 128)),
        (Model("anthropic:claude-haiku-4-5"), {}, (1024, 128)),
        (Model("anthropic:claude-haiku-4-5"), {"reasoning_effort": "low"}, (8192, 1280)),
        (Model("openai:o3", max_tokens=500), {}, (500, 500)),
        (Model("local", max_tokens=500), {"max_tokens": 50}, (50, 50)),
    ],
)
def test_output_caps(model, settings, caps):
    assert model.output_caps(Request([], settings=Settings(**settings))) == caps


@pytest.mark.parametrize("tokens", [1000, 200_000, 200_001, 900_000])
@pytest.mark.parametrize(
    ("name", "provider"),
    [
        ("openai:gpt-4o-mini", "openai"),
        ("azure:gpt-5.4", "azure"),
        ("anthropic:claude-sonnet-4-5", "anthropic"),
        ("gemini:gemini-2.5-pro", "google"),
    ],
)
def test_costs_agree_with_the_price_table(name, provider, tokens):
    counts = {"input_tokens": tokens, "output_tokens": 70, "cache_read_tokens": 300, "cache_write_tokens": 200}
    listed = genai_prices.calc_price(genai_prices.Usage(**counts), name.partition(":")[2], provider_id=provider)
    for model in (Model(name), Model(name)):  # the second reads what the first kept
        assert model.cost(Usage(**counts)) == pytest.approx(float(listed.total_price))
        dearest = Usage(input_tokens=tokens, output_tokens=70, cache_write_tokens=tokens)
        assert model.cost_bound(tokens, 70) >= max(model.cost(Usage(**counts)), model.cost(dearest))


def test_unknown_free_and_given_prices():
    usage = Usage(input_tokens=1_000_000, output_tokens=1_000_000, cache_read_tokens=500_000)
    for unknown in (Model("openai:nonesuch"), Model("openai-chat:deepseek-chat", base_url="http://127.0.0.1:1")):
        assert (unknown.priced, unknown.cost(usage), unknown.cost_bound(1, 1)) == (False, None, None)
    assert not Model("ollama:m", base_url="https://ollama.com").priced
    assert not Model("openai:gpt-4o-mini", fallback="openai:nonesuch").priced
    for free in (Model("local"), Model("ollama:m"), ScriptedModel([])):
        assert (free.priced, free.cost(usage)) == (True, 0)
    assert Model("openai:gpt-4o-mini", price={"input": 2, "output": 10}).cost(usage) == 12
    assert Model("ollama:m", price={"input": 2, "output": 10, "cache_read": 0}).cost(usage) == 11


def test_the_table_is_loaded_once_and_a_damaged_copy_is_replaced(own_cache):
    code = "import sys; from multiagent.models import Model; "
    code += "print(Model('openai:gpt-4o-mini').priced, 'genai_prices' in sys.modules, 'httpx' in sys.modules)"
    outputs = [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2)]
    assert outputs == ["True True False\n", "True False False\n"]
    (kept,) = own_cache.rglob("*.json")
    kept.write_text("[")
    assert Model("openai:gpt-4o-mini").priced
