import pytest

from multiagent.models import ScriptedModel
from multiagent.records.calls import Completion, Message, Request, Usage
from multiagent.records.errors import ConfigError, ModelError
from multiagent.records.handoffs import Handoff
from multiagent.records.scene import Scene
from multiagent.tools import tool

from .loopback import GET_ORDER, ORDER_ID

call = ScriptedModel.call


async def test_every_kind_of_step():
    async def echo(request):
        return request.messages[-1].text

    exact = Completion(text="exact", usage=Usage(input_tokens=7))
    steps = [
        "text",
        call("a", tool=1),
        [call("a"), call("b")],
        exact,
        ModelError("busy", "transient"),
        echo,
        KeyError(),
    ]
    model = ScriptedModel(steps)
    text, one, two, given, echoed = [await model.complete("Hi") for _ in range(5)]
    assert (text.text, one.tool_calls[0].arguments, given.usage.tokens, echoed.text) == ("text", {"tool": 1}, 7, "Hi")
    assert len({each.id for each in one.tool_calls + two.tool_calls}) == 3
    with pytest.raises(KeyError):
        await model.complete("Hi")
    assert len(model.requests) == 7
    model.assert_done()


async def test_steps_by_agent():
    def request(role):
        handoff = Handoff(id="h", worker="orders", goal="", message="", date="")
        return Request([], scene=role and Scene(role, handoff, "", list, str))

    model = ScriptedModel({"supervisor": ["s"], "orders": ["w"], "other": ["o"]})
    assert [(await model.send(request(role), print)).text for role in (None, "worker", "supervisor")] == list("ows")


async def test_surplus_calls_and_unused_steps_are_reported():
    model = ScriptedModel({"orders": ["never said"]})
    with pytest.raises(ModelError, match="no step left for call 1, by other, after 'Hi'"):
        await model.complete("Hi")
    with pytest.raises(AssertionError, match=r"no step left.*unused steps for orders: \['never said'\]"):
        model.assert_done()


async def test_usage_stays_within_the_bound_and_cap_and_text_comes_in_pieces():
    model, shown = ScriptedModel(["many words \n" * 20]), []
    request = Request([Message("user", "Hi")], [GET_ORDER], max_tokens=9, stream=True)
    got = await model.send(request, shown.append)
    assert (got.usage.input_tokens, got.usage.output_tokens) == (model.input_bound(request), 9)
    assert len(shown) > 20
    assert "".join(shown) == got.text


async def test_complete_takes_tools_in_every_form():
    def get_order(order_id: str):
        """Look an order up."""

    fields = {"name": "get_order", "description": "Look an order up.", "parameters": ORDER_ID}
    model = ScriptedModel(["ok"])
    await model.complete("Hi", tools=[GET_ORDER, get_order, tool.read(get_order), fields, {"function": fields}])
    specs = model.requests[0].tools
    assert [(s.name, s.description, s.parameters["required"]) for s in specs] == [
        ("get_order", "Look an order up.", ["order_id"])
    ] * 5
    with pytest.raises(ConfigError, match="needs name"):
        await model.complete("Hi", tools=[{"title": "x"}])
