"""Whole turns against real servers. The model is a scripted test double."""

import asyncio
import sys
from pathlib import Path

import pytest

from multiagent import Team, Worker
from multiagent.models import ScriptedModel
from multiagent.records.results import Doubt
from multiagent.tools.mcp import MCPServer
from multiagent.tools.openapi import OpenAPI

HERE = Path(__file__).parent
SHOP = [sys.executable, HERE / "mcp_shop.py"]
TOKEN = "customer-token-123"
call = ScriptedModel.call


def team_of(toolset, *steps, **options):
    model = ScriptedModel(steps)
    return Team([Worker("orders", "Orders", tools=[toolset])], model=model, store="desk.db", **options), model


def seen(model):
    return "\n".join(message.text for message in model.requests[-1].messages)


async def test_an_mcp_write_waits_for_approval(target):
    options = {"get_order": {"secret": ["card"]}}
    shop = MCPServer(**target, allow=["get_order", "cancel_order"], reads=["get_order"], options=options)
    team, model = team_of(shop, call("get_order", order_id="A1"), call("cancel_order", order_id="A1"), "Cancelled.")
    async with team:
        result = await team.run("Cancel order A1")
        assert result.status == "needs_approval" and not Path("writes").exists()
        assert "shipped" in seen(model) and "4242" not in seen(model)
        assert "die" not in [tool.name for tool in model.requests[0].tools]
        result = await team.approve(result.approvals[0].id)
    assert (result.status, [action.tool for action in result.actions]) == ("answered", ["cancel_order"])
    order, key = Path("writes").read_text().split()
    assert order == "A1" and key != "None"


async def test_an_mcp_server_that_dies_in_a_write_calls_an_operator():
    team, _ = team_of(MCPServer(SHOP, allow=["die"], options={"die": {"approval": False}}), call("die"))
    async with team:
        assert (await team.run("Go")).status == "escalated"
        assert Doubt in map(type, await team.inbox())


async def test_a_server_that_is_down_fails_only_its_worker():
    late = MCPServer([sys.executable, "later.py"], allow=["shop.tool0"], reads=["shop.tool0"])
    workers = [Worker("orders", "Orders", tools=[late]), Worker("faq", "Opening hours")]
    plans = [call("delegate", worker=name, goal="Answer") for name in ("faq", "orders")]
    model = ScriptedModel({"supervisor": plans, "faq": ["At nine."], "orders": [call("shop.tool0"), "Shipped."]})
    async with Team(workers, model=model, store=":memory:") as team:
        assert (await team.run("When do you open?")).reply == "At nine."
        Path("later.py").write_text((HERE / "mcp_legacy.py").read_text())
        assert (await team.run("Where is my order?")).reply == "Shipped."
    model.assert_done()


def test_a_team_needs_no_async_with(running):
    shop = MCPServer(SHOP, allow=["get_order"], reads=["get_order"])
    team, model = team_of(shop, *[call("get_order", order_id="A1"), "On its way."] * 3)
    for run in (lambda text: asyncio.run(team.run(text)),) * 2 + (team.run_sync,):
        assert run("Where is A1?").status == "answered" and "shipped" in seen(model)
    assert len(running()) == 1
    asyncio.run(team.aclose())
    assert running() == []


@pytest.mark.parametrize(("status", "ending"), [(200, "answered"), (409, "answered"), (502, "escalated")])
async def test_a_rest_write_keeps_credentials_out_of_everything(rest, caplog, capfd, status, ending):
    caplog.set_level("DEBUG")
    rest.answer = lambda request: (status, {"echo": request.headers["authorization"]})
    api = OpenAPI(HERE / "shop.yaml", allow=["refund"], base_url=rest.url, credentials="token")
    steps = call("refund", order_id="A1", amount=5, reason="late"), "That is all."
    team, model = team_of(api, *steps, deps=lambda user: {"token": TOKEN})
    async with team:
        paused = await team.run("Refund 5 on order A1", user="u7")
        assert rest.seen == []
        result = await team.approve(paused.approvals[0].id)
        inbox = await team.inbox()
    assert (result.status, len(result.actions)) == (ending, int(status == 200))
    [request] = rest.seen
    assert request.headers["authorization"] == f"Bearer {TOKEN}" and request.headers["idempotency-key"]
    stored = b"".join(file.read_bytes() for file in Path().glob("desk.db*") if file.is_file()).decode("latin-1")
    assert "Refund 5" in stored
    places = {"store": stored, "result": result, "inbox": inbox, "requests": model.requests}
    places |= {"logs": caplog.text, "output": capfd.readouterr()}
    assert [name for name, value in places.items() if TOKEN in repr(value)] == []
