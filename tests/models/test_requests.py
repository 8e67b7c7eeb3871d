"""What is sent: checked against the vendors' own request types, and each profile's rules."""

import re
from dataclasses import replace

import jsonschema_rs
import pytest
from anthropic.types.message_create_params import MessageCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from multiagent.models.profiles import PROFILES
from multiagent.records.calls import Completion, Message, Request, Settings, ToolCall
from multiagent.records.errors import ModelError
from multiagent.records.scene import ToolSpec

from .loopback import GET_ORDER, ORDER_ID, anthropic, chat, chat_stream, delta, events, function, responses

OPENING = (Message("system", "Answer in JSON."), Message("user", "Where is A1?"))
THINKING = {"type": "thinking", "thinking": "", "signature": "signed"}
TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": "get_order", "input": {"order_id": "A1"}}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
COMMENT = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "Looking.", "annotations": []}],
}
FUNCTION = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "get_order", "arguments": "{}"}
CALLING = {
    "chat": chat(None, tool_calls=[function()], reasoning_content="mused"),
    "responses": responses(REASONING, COMMENT, FUNCTION),
    "anthropic": anthropic(THINKING, {"type": "text", "text": "Looking."}, TOOL_USE, stop="tool_use"),
}


class Item(BaseModel):
    title: str = Field(min_length=1)
    count: int = Field(ge=1)


class Answer(BaseModel):
    items: list[Item]
    note: str | None


def answered(completion):
    """The completion as the journal gives it back, and a result for each call."""
    stored = Completion.model_validate_json(completion.model_dump_json())
    return [Message("assistant", completion=stored), *(Message("tool", "ok", call=c) for c in stored.tool_calls)]


async def send(server, name, messages=OPENING, tools=(GET_ORDER,), reply=None, options=None, **fields):
    server.play(reply or CALLING[PROFILES[name.partition(":")[0]].protocol])
    return await server.model(name, **options or {}).send(Request(messages, tools, **fields), lambda _: None)


async def body(server, *arguments, **fields):
    await send(server, *arguments, **fields)
    return server.seen[-1].body


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("openai-chat:gpt-4o-mini", CompletionCreateParams),
        ("openai:gpt-5-mini", ResponseCreateParams),
        ("anthropic:claude-sonnet-5-5", MessageCreateParams),
        ("anthropic:claude-haiku-4-5", MessageCreateParams),
    ],
)
async def test_requests_fit_the_vendors_types(server, name, published):
    schema = TypeAdapter(published | None, config=ConfigDict(extra="forbid")).json_schema()
    for definition in schema["$defs"].values():
        definition.setdefault("additionalProperties", False)
    validator = jsonschema_rs.validator_for(schema)
    foreign = Completion(text="Hm.", tool_calls=[ToolCall(id="functions.x:0", name="a.b", malformed="{")])
    first = await send(server, name)
    history = [*OPENING, *answered(first), *answered(foreign), Message("user", "Go on."), Message("assistant", "Ok.")]
    history.append(Message("user", "Thanks."))
    await send(server, name, history, stream=True, require_tool=True)
    await send(server, name, history, output=Answer.model_json_schema())
    await send(server, name, OPENING, (), output=ORDER_ID, settings=Settings(reasoning_effort="low", seed=1))
    await send(server, name, settings=Settings(reasoning_effort="none"))
    for seen in server.seen:
        validator.validate(seen.body)
    sent = server.seen[0].body
    assert not validator.is_valid(sent | {"invented": 1})
    assert not validator.is_valid(sent | {"tools": [{**sent["tools"][0], "invented": 1}]})


@pytest.mark.parametrize(
    ("provider", "cap"),
    [
        *((each, "max_completion_tokens") for each in ("azure-chat", "qwen", "groq")),
        *((each, "max_output_tokens") for each in ("openai", "azure")),
        *((each, "max_tokens") for each in ("anthropic", "gemini", "deepseek", "kimi", "glm", "mistral")),
        *((each, "max_tokens") for each in ("openrouter", "ollama", "vllm", "llamacpp", "openai-chat")),
    ],
)
async def test_one_cap_field_and_nothing_that_was_not_set(server, provider, cap):
    sent = await body(server, f"{provider}:m", tools=(), max_tokens=77)
    assert sent[cap] == 77
    assert sent.keys() - {"messages", "input", "system", "store"} == {"model", cap}
    assert not sent.get("store")


async def test_a_gateway_to_an_openai_reasoner_gets_the_newer_cap_field(server):
    assert "max_completion_tokens" in await body(server, "openai-chat:gpt-5-mini")


async def test_the_requests_settings_override_the_models(server):
    options = {"temperature": 0.5, "seed": 1, "max_tokens": 50, "extra": {"a": 1, "stream_options": {"b": 2}}}
    settings = Settings(temperature=0, extra={"a": 3})
    sent = await body(server, "openai-chat:m", options=options, settings=settings, stream=True)
    assert (sent["temperature"], sent["seed"], sent["max_tokens"], sent["a"]) == (0, 1, 50, 3)
    assert sent["stream_options"] == {"include_usage": True, "b": 2}
    assert (await body(server, "mistral:m", options={"seed": 1}))["random_seed"] == 1


async def test_extra_cannot_lift_the_cap(server):
    with pytest.raises(ModelError, match="extra cannot set 'max_tokens'"):
        await send(server, "openai-chat:m", options={"extra": {"max_tokens": 10**6}})
    assert not server.seen


@pytest.mark.parametrize(
    ("name", "choice"),
    [
        ("openai:gpt-5", "required"),
        ("deepseek:deepseek-chat", "required"),
        ("deepseek:deepseek-v4-pro", None),
        ("glm:glm-4", None),
        ("anthropic:claude-haiku-4-5", {"type": "any"}),
        ("anthropic:claude-opus-5-5", None),
    ],
)
async def test_a_call_is_forced_only_where_that_is_allowed(server, name, choice):
    assert (await body(server, name, require_tool=True)).get("tool_choice") == choice


async def test_tool_names_are_made_legal_and_mapped_back(server):
    names = ["uber.ride", "uber_ride", "uber/ride", "a.b", "查询", "取消", "x" * 70, "x" * 71]
    tools = [ToolSpec(name, "", ORDER_ID) for name in names]
    sent = [tool["function"]["name"] for tool in (await body(server, "openai-chat:m", tools=tools))["tools"]]
    assert len(set(sent)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in sent)
    assert (sent[1], sent[3]) == ("uber_ride", "a_b")
    got = await send(server, "openai-chat:m", tools=tools, reply=chat(tool_calls=[function(name) for name in sent]))
    assert [call.name for call in got.tool_calls] == names
    again = await body(server, "openai-chat:m", [*OPENING, *answered(got)], tools)
    assert [call["function"]["name"] for call in again["messages"][2]["tool_calls"]] == sent


@pytest.mark.parametrize(("provider", "legal"), [("mistral", "[A-Za-z0-9]{9}"), ("azure-chat", r"[\w-]{1,40}")])
async def test_other_servers_call_ids_become_legal_and_unique(server, provider, legal):
    turn = Completion(tool_calls=[ToolCall(id=i, name="get_order") for i in ("functions.a:0", "", "", "x" * 50, "0")])
    messages = (await body(server, f"{provider}:m", [*OPENING, *answered(turn), *answered(turn)]))["messages"]
    ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert ids == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert len(set(ids)) == 10
    assert all(re.fullmatch(legal, each) for each in ids)


async def test_mistral_gets_no_user_message_straight_after_a_result(server):
    history = [*OPENING, *answered(await send(server, "mistral:m")), Message("user", "Go on.")]
    roles = [message["role"] for message in (await body(server, "mistral:m", history))["messages"]]
    assert roles[-3:] == ["tool", "assistant", "user"]


@pytest.mark.parametrize(
    ("name", "secret"),
    [
        ("deepseek:m", "mused"),
        ("kimi:m", "mused"),
        ("glm:m", "mused"),
        ("openai:m", "sealed"),
        ("anthropic:m", "signed"),
    ],
)
async def test_reasoning_goes_back_to_its_origin_only(server, other, name, secret):
    history = [*OPENING, *answered(await send(server, name))]
    assert secret in str(await body(server, name, history))
    assert secret not in str(await body(other, name, history))
    for elsewhere in (f"{name}2", "openai-chat:m", "azure:m"):
        assert secret not in str(await body(server, elsewhere, history))


async def test_groq_gets_no_reasoning_back_and_deepseek_always_gets_some(server):
    history = [*OPENING, *answered(await send(server, "groq:m"))]
    assert "reasoning_content" not in (await body(server, "groq:m", history))["messages"][2]
    assert (await body(server, "deepseek:m", history))["messages"][2]["reasoning_content"] == " "


async def test_gemini_signatures(server):
    extra = {"google": {"thought_signature": "signed"}}
    parts = [function(), {"extra_content": extra}, function(id="call_2")]
    got = await send(server, "gemini:m", reply=chat_stream(*(delta(tool_calls=[part]) for part in parts)))
    first, second = (await body(server, "gemini:m", [*OPENING, *answered(got)]))["messages"][2]["tool_calls"]
    assert (first["extra_content"], "extra_content" in second) == (extra, False)
    assert "skip_thought_signature_validator" in str(await body(server, "gemini:other", [*OPENING, *answered(got)]))


async def test_openrouter_details_are_joined_and_returned(server):
    parts = [{"text": "a"}, {"text": "b"}, {"signature": "s"}]
    chunks = [delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **part}]) for part in parts]
    got = await send(server, "openrouter:m", reply=chat_stream(*chunks, delta(tool_calls=[function()])))
    message = (await body(server, "openrouter:m", [*OPENING, *answered(got)]))["messages"][2]
    assert message["reasoning_details"] == [{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}]


async def test_responses_items_go_back_whole_and_in_order(server):
    added = {"type": "response.output_item.added", "item": {**REASONING, "encrypted_content": "sea"}}
    done = [{"type": "response.output_item.done", "item": item} for item in (REASONING, COMMENT, FUNCTION, REASONING)]
    got = await send(server, "openai:m", reply=events(added, *done, {"type": "response.completed", "response": {}}))
    result = {"type": "function_call_output", "call_id": "call_1", "output": "ok"}
    sent = await body(server, "openai:m", [*OPENING, *answered(got)])
    assert sent["input"][2:] == [REASONING, COMMENT, FUNCTION, result]


async def test_signed_thinking_is_dropped_once_what_it_signs_has_changed(server):
    name = "anthropic:claude-sonnet-5-5"

    async def thoughts(*arguments, model=name):
        messages = (await body(server, model, *arguments))["messages"]
        return [THINKING in message["content"] for message in messages if message["role"] == "assistant"]

    history = [*OPENING, *answered(await send(server, name))]
    more = [GET_ORDER, replace(GET_ORDER, name="read_more")]
    assert await thoughts(history) == [True]
    assert await thoughts(history, more) == [False]
    assert await thoughts([Message("system", "Edited."), *history[1:]]) == [False]
    history += answered(await send(server, name, history, more))
    assert await thoughts(history, more) == [False, True]
    older = "anthropic:claude-haiku-4-5"
    assert await thoughts([*OPENING, *answered(await send(server, older))], more, model=older) == [True]


async def test_anthropic_gets_results_first_and_cache_marks(server):
    calls = [ToolCall(id=i, name="get_order") for i in "12"]
    turn = Message("assistant", completion=Completion(tool_calls=calls))
    later = [
        Message("tool", "ok", call=calls[0]),
        Message("system", "Note."),
        Message("tool", "no", None, calls[1], True),
    ]
    sent = await body(server, "anthropic:m", [*OPENING, turn, *later])
    blocks = sent["messages"][-1]["content"]
    assert [(b["type"], b.get("is_error")) for b in blocks] == [("tool_result", 0), ("tool_result", 1), ("text", None)]
    assert sent["cache_control"] == sent["system"][-1]["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" in str(await body(server, "openrouter:anthropic/claude-sonnet-5"))


async def test_native_output_is_strict_when_the_schema_can_be(server):
    form = (await body(server, "azure-chat:m", output=Answer.model_json_schema()))["response_format"]["json_schema"]
    assert form["strict"]
    assert form["schema"]["properties"]["items"]["items"] == {
        "type": "object",
        "required": ["title", "count"],
        "properties": {"title": {"type": "string"}, "count": {"type": "integer"}},
        "additionalProperties": False,
    }
    recursive = {"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]}
    for loose in ({"type": "object"}, recursive):
        form = (await body(server, "openai:m", output=loose))["text"]["format"]
        assert (form["strict"], form["schema"]) == (False, loose)
        assert "output_config" not in await body(server, "anthropic:m", output=loose)
    assert "text" not in await body(server, "openai:m", output={"type": "array"})
    assert (await body(server, "anthropic:m", output=ORDER_ID))["output_config"]["format"]["type"] == "json_schema"


async def test_json_mode_is_used_only_where_it_is_accepted(server):
    assert (await body(server, "deepseek:m", tools=(), output=ORDER_ID))["response_format"] == {"type": "json_object"}
    assert "response_format" not in await body(server, "deepseek:m", OPENING[1:], (), output=ORDER_ID)
    assert "response_format" not in await body(server, "groq:m", output=ORDER_ID)


GRAMMAR = 'root ::= "yes"'


@pytest.mark.parametrize(
    ("provider", "fields"),
    [
        ("llamacpp", {"grammar": GRAMMAR}),
        ("vllm", {"structured_outputs": {"grammar": GRAMMAR}}),
        ("ollama", {"response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": ORDER_ID}}}),
    ],
)
async def test_each_server_gets_one_constraint_in_its_own_form(server, provider, fields):
    sent = await body(server, f"{provider}:m", tools=(), grammar=GRAMMAR, output=ORDER_ID, options={"guided": True})
    assert {key: sent[key] for key in sent.keys() - {"model", "messages", "max_tokens"}} == fields
