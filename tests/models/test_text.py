"""Reasoning and raw tool calls never reach a reader."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from multiagent.models.text import Gate, without_calls, without_thoughts
from multiagent.records.calls import Request

from .loopback import GET_ORDER, ORDER_ID, chat, chat_stream, delta, function

CALL = '{"name": "get_order", "arguments": {"order_id": "A1"}}'
LEAKS = [
    f"<tool_call>\n{CALL}\n</tool_call>",
    "<function=get_order><parameter=order_id>A1</parameter></function>",
    f"```json\n{CALL}\n```",
    f"[TOOL_CALLS][{CALL}]",
    f"[{CALL}]",
    CALL,
    CALL[:40],
    '{\n  "type": "function",\n  "name": "get_order",\n  "parameters": {}\n}',
]


async def streamed(model, **options):
    shown = []
    completion = await model.complete("Hi", stream=True, on_text=shown.append, **options)
    return completion, shown


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("<think>\nsecret {x}\n</think>\n\nHello.", "Hello."),
        ("One <think>secret</think> two.", "One two."),
        ("<think>secret, and cut off", ""),
        ("a < b, [c] `d` {e} <b>f</b>", "a < b, [c] `d` {e} <b>f</b>"),
        ('Use {"name": "Ann"} here', 'Use {"name": "Ann"} here'),
        *((f"Let me look. {leak}", "Let me look. ") for leak in LEAKS),
    ],
)
async def test_the_reader_sees_only_the_answer(server, written, text, size):
    pieces = [written[i : i + size] for i in range(0, len(written), size)]
    completion, shown = await streamed(server.play(chat_stream(*pieces)).model(), tools=[GET_ORDER])
    assert completion.text == "".join(shown) == text


@pytest.mark.parametrize("leak", LEAKS)
async def test_a_call_written_as_text_never_runs(server, leak):
    model = server.play(chat(leak), chat(leak, tool_calls=[function()])).model()
    (call,) = (await model.complete("Hi", tools=[GET_ORDER])).tool_calls
    assert (call.name, call.malformed, call.arguments) == ("get_order", leak, {})
    both = await model.complete("Hi", tools=[GET_ORDER])
    assert (both.text, [call.malformed for call in both.tool_calls]) == ("", [None])


async def test_json_that_was_asked_for_is_left_alone(server):
    text = '{"name": "Ann", "parameters": 3}'
    model = server.play(chat(text)).model()
    assert (await model.complete("Hi")).text == text
    assert (await model.complete("Hi", tools=[GET_ORDER], output=ORDER_ID)).text == text


async def test_reasoning_that_the_template_opened(server):
    unopened = chat_stream("secret</th", "ink>\n", "Hel", "lo.")
    assert (await streamed(server.play(unopened).model("vllm:Qwen3-8B")))[1] == ["Hel", "lo."]
    unknown = server.model("vllm:my-tune")  # known for what it is only after one answer
    assert (await streamed(unknown))[0].text == "Hello."
    assert (await streamed(unknown))[1] == ["Hel", "lo."]
    cut, shown = await streamed(server.play(chat_stream("secret", finish="length")).model("vllm:Qwen3-8B"))
    assert (cut.text, shown) == ("", [])


async def test_a_thinking_model_streams_when_its_reasoning_is_apart_or_off(server):
    apart = server.play(chat_stream(delta(reasoning="secret"), "Hel", "lo.")).model("vllm:Qwen3-8B")
    assert (await streamed(apart))[1] == ["Hel", "lo."]
    off = server.play(chat_stream("Hel", "lo.")).model("vllm:Qwen3-8B")
    assert [(await streamed(off))[1] for _ in range(2)] == [["Hello."], ["Hel", "lo."]]


PARTS = st.sampled_from(["word ", "<", "[", "`", "\n", "{", "订单", "x" * 40, "<think>secret</think> ", *LEAKS])


@given(st.lists(PARTS, max_size=8), st.integers(1, 50))
def test_what_was_streamed_always_adds_up_to_the_final_text(parts, size):
    written, shown = "".join(parts), []
    gate = Gate(shown.append, thinking=False)
    for start in range(0, len(written), size):
        gate.feed(written[start : start + size], thought_apart=False)
    text, _ = without_calls(without_thoughts(written)[0], Request([], [GET_ORDER]), {"get_order"})
    gate.finish(text)
    assert "".join(shown) == text
    assert "secret" not in text
    assert "get_order" not in text
