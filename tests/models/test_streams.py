"""The ways in which real servers depart from the protocols."""

import asyncio
import gzip

import pytest

from multiagent.records.errors import ModelError

from .loopback import (
    USAGE,
    Reply,
    anthropic,
    chat,
    chat_stream,
    delta,
    event,
    events,
    forever,
    function,
    plain,
    responses,
)

START = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}
TEXT = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
HI = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}
STOP = {"type": "message_stop"}


async def ask(server, reply, name="openai-chat:test", **options):
    return await server.play(reply).model(name, **options).complete("Hi", stream=True)


async def failure(server, reply, name="openai-chat:test", **options):
    with pytest.raises(ModelError) as caught:
        await ask(server, reply, name, **options)
    return caught.value


def fragment(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def calls(completion):
    return [(call.name, call.arguments, call.malformed) for call in completion.tool_calls]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_lines_end_only_at_cr_and_lf_wherever_the_bytes_are_split(server, newline):
    text = "a\u2028b\u0085c\u2029订单🙂"
    body = b"\xef\xbb\xbf" + b"".join(chat_stream(text).pieces).replace(b"\n", newline)
    got = await ask(server, events(*(bytes([byte]) for byte in body)))
    assert (got.text, got.usage.tokens) == (text, 25)


async def test_comments_and_leading_blank_lines_are_skipped(server):
    assert (await ask(server, chat_stream(b": PROCESSING\n\n", "Hi", b":\n\n\n"))).text == "Hi"
    assert (await ask(server, Reply([b"\n", b"\r\n \n", *chat("Hi").pieces]))).text == "Hi"


async def test_keep_alive_comments_do_not_extend_the_timeout(server):
    pieces = [b": wait\n\n", lambda: asyncio.sleep(0.01)] * 100_000
    error = await failure(server, events(*pieces), timeout=0.1)
    assert (error.kind, error.usage) == ("transient", None)
    assert "no complete answer in 0.1 s" in str(error)


async def test_every_field_is_optional(server):
    odd = [{"choices": []}, {}, {"choices": None, "usage": None}, {"choices": [{}]}, {"choices": [{"delta": None}]}]
    got = await ask(server, chat_stream(*odd, delta(content=None, tool_calls=None, refusal=None), "Hi"))
    assert got.text == "Hi"


@pytest.mark.parametrize("index", [{}, {"index": 0}])
async def test_a_new_id_starts_a_new_call(server, index):
    parts = [
        fragment("a", '{"x":', id="1", **index),
        fragment(None, "1}", **index),
        fragment("b", "{}", id="2", **index),
    ]
    assert calls(await ask(server, chat_stream(*parts))) == [("a", {"x": 1}, None), ("b", {}, None)]


async def test_calls_with_neither_id_nor_index_are_told_apart_and_given_ids(server):
    got = await ask(server, chat_stream(fragment("a", '{"x":1}', id=""), fragment("a", '{"x":2}', id="")))
    assert calls(got) == [("a", {"x": 1}, None), ("a", {"x": 2}, None)]
    assert len({call.id for call in got.tool_calls} - {""}) == 2


async def test_interleaved_calls(server):
    opening = [fragment("a", '{"x":', id="1", index=0), fragment("b", '{"y":', id="2", index=1)]
    got = await ask(server, chat_stream(*opening, fragment(None, "1}", index=0), fragment(None, "2}", index=1)))
    assert calls(got) == [("a", {"x": 1}, None), ("b", {"y": 2}, None)]


async def test_empty_ids_and_repeated_names_are_ignored(server):
    parts = [fragment("a", '{"x"', id="1", index=0), fragment("a", ":", id="", index=0), fragment("", "1}", index=0)]
    got = await ask(server, chat_stream(*parts))
    assert (calls(got), got.tool_calls[0].id) == ([("a", {"x": 1}, None)], "1")


@pytest.mark.parametrize(
    ("arguments", "malformed"),
    [("", None), (None, None), ('{"x": "A', '{"x": "A'), ("[1]", "[1]"), ('{"x":NaN}', '{"x":NaN}')],
)
async def test_only_absent_arguments_are_read_as_empty(server, arguments, malformed):
    assert calls(await ask(server, chat_stream(fragment("a", arguments, id="1")))) == [("a", {}, malformed)]


async def test_the_content_decides_and_not_the_finish_reason(server):
    whole = await ask(server, chat_stream(fragment("a", "{}", id="1"), finish="stop"))
    assert (calls(whole), whole.cut_off) == ([("a", {}, None)], False)
    for arguments in ('{"x":1', ""):
        cut = await ask(server, chat_stream(fragment("a", arguments, id="1"), finish="tool_calls"), max_tokens=5)
        assert cut.cut_off
        assert cut.tool_calls[0].malformed


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("openai-chat:m", chat(None, "length", tool_calls=[function(), function(id="2", arguments='{"amount":1}')])),
        (
            "anthropic:m",
            anthropic(
                *({"type": "tool_use", "id": i, "name": "a", "input": {"n": 1}} for i in "12"), stop="max_tokens"
            ),
        ),
        (
            "openai:m",
            responses(
                *({"type": "function_call", "call_id": i, "name": "a", "arguments": "{}"} for i in "12"),
                status="incomplete",
            ),
        ),
    ],
)
async def test_the_last_call_of_a_cut_off_answer_is_malformed_even_if_it_parses(server, name, reply):
    got = await ask(server, reply, name)
    assert got.cut_off
    assert [bool(call.malformed) for call in got.tool_calls] == [False, True]


async def test_finish_reasons_are_an_open_set(server):
    assert (await ask(server, chat_stream("Hi", finish="brand_new"))).text == "Hi"
    error = await failure(server, chat_stream("Hi", finish="model_context_window_exceeded"))
    assert (error.kind, error.usage.tokens) == ("context", 25)


@pytest.mark.parametrize(
    ("name", "reply", "kind"),
    [
        ("anthropic:m", events(START, {"type": "error", "error": {"type": "overloaded_error"}}), "transient"),
        ("openrouter:m", chat_stream("Hi", {"error": {"code": 502, "message": "Upstream"}}), "transient"),
        ("openrouter:m", plain({"error": {"code": 402, "message": "No credits"}}), "quota"),
        ("openrouter:m", plain({"choices": [{"error": {"code": 400, "message": "Bad"}}]}), "invalid"),
        ("openai:m", events({"type": "response.failed", "response": {"error": {"code": "server_error"}}}), "transient"),
        ("openai:m", events({"type": "error", "code": "insufficient_quota", "message": "Pay"}), "quota"),
        ("openai:m", responses(status="failed", error={"code": "context_length_exceeded"}), "context"),
    ],
)
async def test_an_error_inside_a_200_is_classified_and_may_have_been_billed(server, name, reply, kind):
    error = await failure(server, reply, name)
    assert (error.kind, error.usage) == (kind, None)


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize(
    ("name", "items"),
    [
        ("openai-chat:m", [delta(content="Hi"), fragment("a", "{}", id="1")]),
        ("anthropic:m", [START, TEXT, HI]),
        ("openai:m", [{"type": "response.output_text.delta", "delta": "Hi"}, "[DONE]"]),
    ],
)
async def test_a_stream_without_its_end_marker_fails(server, name, items, broken):
    error = await failure(server, events(*items, broken=broken), name)
    assert (error.kind, error.usage) == ("transient", None)


async def test_an_answer_stands_whatever_follows_its_end_marker(server):
    pieces = chat_stream("Hi").pieces
    assert (await ask(server, events(*pieces, forever))).text == "Hi"
    assert (await ask(server, events(*pieces, b"data: junk\n\n", broken=True))).text == "Hi"


async def test_usage_is_asked_for_and_its_absence_is_reported(server):
    got = await ask(server, chat_stream("Hi", usage=None))
    assert server.seen[0].body["stream_options"] == {"include_usage": True}
    assert not got.metered
    assert not (await ask(server, chat(usage={"prompt_tokens": 0, "completion_tokens": 0}))).metered


async def test_cumulative_usage_is_never_added(server):
    running = [{**delta(content="a"), "usage": {"prompt_tokens": 20, "completion_tokens": n}} for n in (1, 2, 3)]
    assert (await ask(server, chat_stream(*running, usage=None))).usage.tokens == 23
    assert (await ask(server, chat_stream("a", {"x_groq": {"usage": USAGE}}, usage=None))).usage.tokens == 25
    totals = [{"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": n}} for n in (4, 7)]
    got = await ask(server, events(START, {"type": "ping"}, TEXT, HI, {"type": "new"}, *totals, STOP), "anthropic:m")
    assert (got.text, got.usage.input_tokens, got.usage.output_tokens) == ("Hi", 9, 7)


async def test_cached_and_reasoning_tokens_are_inside_the_totals(server):
    reply = anthropic(cache_read_input_tokens=100, cache_creation_input_tokens=30)
    usage = (await ask(server, reply, "anthropic:m")).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (150, 100, 30)
    counts = {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109, "prompt_cache_hit_tokens": 8}
    usage = (await ask(server, chat(usage=counts))).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (35, 74, 8)


@pytest.mark.parametrize("name", ["openai-chat:m", "openai:m", "anthropic:m"])
@pytest.mark.parametrize(
    "reply",
    [
        Reply([b"<html>Sign in</html>"], content_type="text/html"),
        Reply([]),
        Reply([b"[" * 100_000]),
        plain({}),
        plain([1]),
        plain({"choices": 3, "output": 3, "content": 3}),
        plain({"choices": [{"message": {"tool_calls": [3]}}], "output": [3], "content": [3]}),
        chat(usage={"prompt_tokens": "many"}),
        chat(None, tool_calls=[function(name=3)]),
        events("{"),
        events("3", "[DONE]"),
    ],
)
async def test_nonsense_is_a_model_error(server, name, reply):
    assert (await failure(server, reply, name)).kind == "transient"


async def test_text_is_passed_on_before_the_server_sends_more(server):
    shown = asyncio.Event()
    model = server.play(chat_stream("Hi", shown.wait, " there")).model(timeout=20)
    assert (await model.complete("Hi", stream=True, on_text=lambda _: shown.set())).text == "Hi there"


async def test_text_that_arrives_together_is_passed_on_together(server):
    together, shown = event(delta(content="Hi")) + event(delta(content=" there")), []
    await server.play(chat_stream(together, "!")).model().complete("Hi", stream=True, on_text=shown.append)
    assert shown == ["Hi there", "!"]


async def test_a_response_has_a_size_limit_after_decompression(server):
    bomb = Reply([gzip.compress(b" " * 2**26)], headers={"content-encoding": "gzip"})
    endless = events(*[event(delta(role="a" * 2**20))] * 40)
    for reply in (bomb, endless):
        error = await failure(server, reply)
        assert error.kind == "invalid"
        assert "longer than" in str(error)
