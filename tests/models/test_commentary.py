"""The `phase` of a Responses message."""

import pytest

from multiagent import Team, Worker

from .loopback import GET_ORDER, events, responses

CALL = {"type": "function_call", "call_id": "call_1", "name": "get_order", "arguments": '{"order_id":"A1"}'}


def make_message(phase, text):
    return {"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]}


def make_stream(*items):
    stream_events = []
    for item in items:
        stream_events.append({"type": "response.output_item.added", "item": item | {"content": []}})
        for part in item.get("content", ()):
            stream_events.append({"type": "response.output_text.delta", "delta": part["text"]})
        stream_events.append({"type": "response.output_item.done", "item": item})
    return events(*stream_events, {"type": "response.completed", "response": {"output": items}})


COMMENTARY, ANSWER = make_message("commentary", "Checking."), make_message("final_answer", "It shipped.")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([COMMENTARY, ANSWER], "It shipped."),
        ([COMMENTARY, make_message(None, "It shipped.")], "It shipped."),
        ([COMMENTARY, CALL], "Checking."),
    ],
)
async def test_commentary_is_the_text_only_without_an_answer(server, stream, items, expected):
    model = server.play((make_stream if stream else responses)(*items)).model("openai:test")
    assert (await model.complete("Hi", tools=[GET_ORDER], stream=stream)).text == expected


async def test_commentary_is_not_streamed_to_the_customer(server):
    model, received = server.play(make_stream(COMMENTARY, ANSWER)).model("openai:test"), []
    async with Team([Worker("orders", "Orders")], model=model, store=":memory:") as team:
        await team.run("Where is it?", on_event=received.append)
    assert "".join(event.text for event in received if event.type == "delta") == "It shipped."
