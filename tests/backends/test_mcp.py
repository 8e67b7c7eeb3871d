import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from multiagent.concurrency import wait_for
from multiagent.records.errors import ConfigError, MultiagentError, ToolError
from multiagent.tools import Context
from multiagent.tools.mcp import MCPServer
from multiagent.tools.remote import InDoubt

SHOP = [sys.executable, str(Path(__file__).with_name("mcp_shop.py"))]
LEGACY = [sys.executable, str(Path(__file__).with_name("mcp_legacy.py"))]
ALL = ["get_order", "cancel_order", "pid", "die", "wait_for", "settings", "photo"]
READS = ["get_order", "pid", "settings", "photo"]


def lines(file):
    return Path(file).read_text().splitlines() if Path(file).exists() else []


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.fixture
async def make():
    made = []
    yield lambda *args, **kwargs: made.append(MCPServer(*args, **kwargs)) or made[-1]
    for server in made:
        await server.aclose()


async def test_calls_and_their_errors(make, target, use):
    shop = make(**target, allow=ALL, reads=READS)
    tools = {tool.name: tool for tool in await shop.tools()}
    assert tools["get_order"].spec.description == "Delivery status of one order."
    assert tools["get_order"].spec.parameters["properties"] == {"order_id": {"type": "string"}}
    assert not tools["get_order"].writes
    # The server marks it read-only and idempotent.
    assert tools["cancel_order"].writes and not tools["cancel_order"].idempotent
    assert await tools["cancel_order"].approver(Context(), {"order_id": "A1"}) == "operator"

    assert (await use(shop, "get_order", {"order_id": "订单1"}))["order_id"] == "订单1"
    assert await use(shop, "cancel_order", {"order_id": "A1"}, idempotency_key="k1") == "cancelled"
    assert await use(shop, "photo") == ["the parcel", "[image not shown]"]
    with pytest.raises(ToolError, match="no such order"):
        await use(shop, "get_order", {"order_id": "A0"})
    with pytest.raises(ToolError, match="not an order number"):
        await use(shop, "cancel_order", {"order_id": "A-invalid"})
    with pytest.raises(InDoubt):
        await use(shop, "cancel_order", {"order_id": "A-crash"}, idempotency_key="k2")
    assert lines("writes") == ["A1 k1", "A-crash k2"]
    assert len(lines("starts")) == 1


async def test_an_atomic_write_may_refuse(make, use):
    shop = make(SHOP, allow=["cancel_order"], atomic=["cancel_order"], options={"cancel_order": {"approval": False}})
    with pytest.raises(ToolError, match="already shipped"):
        await use(shop, "cancel_order", {"order_id": "A0"})
    assert await (await shop.tools())[0].approver(Context(), {}) is None


async def test_workers_share_one_process(make, use, running):
    server = make(LEGACY, allow=["shop.tool0", "shop.tool4"])
    first, last = server.only("shop.tool0"), server.only("shop.tool4")
    listed = await asyncio.gather(first.tools(), last.tools())
    assert [[tool.name for tool in tools] for tools in listed] == [["shop.tool0"], ["shop.tool4"]]
    answers = await asyncio.gather(*(use(last, "shop.tool4", {"ctx": n}) for n in range(50)))
    assert answers == [{"ctx": n} for n in range(50)]
    assert len(lines("starts")) == 1
    await first.aclose()
    assert running() == []
    assert await last.tools() is listed[1] and running() == []
    assert await use(last, "shop.tool4") == {}


async def test_a_listing_is_only_data(make):
    [tool] = await make(LEGACY, allow=["shop.tool0"]).tools()
    assert tool.spec.identifiers == {"order_id"}
    assert len(tool.spec.description) <= 2001


async def test_an_unknown_name_gets_the_closest(make):
    with pytest.raises(ConfigError, match=r"mcp_legacy.py.*Did you mean 'shop.tool3'"):
        await make(LEGACY, allow=["shop.tol3"]).tools()


async def test_endless_pages_are_refused(make):
    with pytest.raises(MultiagentError, match="more than 1000 pages"):
        await make([*LEGACY, "endless"], allow=["shop.tool0"]).tools()


@pytest.mark.parametrize(("reads", "error"), [(["die"], ToolError), ([], InDoubt)])
async def test_a_server_that_dies_in_a_call_is_started_again(make, use, reads, error):
    shop = make(SHOP, allow=["die", "pid"], reads=["pid", *reads])
    before = await use(shop, "pid")
    with pytest.raises(error):
        await use(shop, "die")
    assert await use(shop, "pid") != before


async def test_a_write_is_not_in_doubt_for_an_earlier_death(make, use, running):
    server = make(LEGACY, allow=["shop.tool0"])
    await server.tools()
    os.kill(running()[0], signal.SIGKILL)
    await until(lambda: not running())
    assert await use(server, "shop.tool0", {"order_id": "A1"}) == {"order_id": "A1"}


@pytest.mark.parametrize(("reads", "error"), [(["shop.tool1"], ToolError), ([], InDoubt)])
async def test_a_server_that_hangs_is_replaced(make, use, reads, error, running):
    server = make(LEGACY, allow=["shop.tool0", "shop.tool1"], reads=reads, options={"shop.tool1": {"timeout": 0.1}})
    with pytest.raises(error, match="no answer in time"):
        await use(server, "shop.tool1")
    assert await use(server, "shop.tool0") == {}
    await server.aclose()
    assert len(lines("starts")) == 2 and running() == []


async def test_one_timeout_does_not_cut_off_another_write(make, use, running):
    shop = make(SHOP, allow=["wait_for", "get_order"], options={"get_order": {"timeout": 1e-6}})
    slow = asyncio.create_task(use(shop, "wait_for", {"file": "go"}))
    await until(lambda: lines("waiting"))
    with pytest.raises(InDoubt):
        await use(shop, "get_order", {"order_id": "A1"})
    Path("go").touch()
    assert await slow == "done"
    await until(lambda: not running())


async def test_an_http_server_that_goes_away_and_returns(make, http_shop, use):
    shop = make(url=http_shop.url, allow=ALL, reads=READS)
    with pytest.raises(InDoubt):
        await use(shop, "die")
    http_shop.kill()
    with pytest.raises(ToolError, match="cannot be reached"):
        await use(shop, "cancel_order", {"order_id": "A1"})
    http_shop.start()
    assert await use(shop, "cancel_order", {"order_id": "A2"}) == "cancelled"
    http_shop.kill()
    with pytest.raises(ToolError, match="cannot be reached"):
        await use(shop, "cancel_order", {"order_id": "A3"})
    assert lines("writes") == ["A2 None"]


async def test_a_server_that_is_down_at_first_is_tried_again(make):
    server = make([sys.executable, "later.py"], allow=["shop.tool0"])
    with pytest.raises(MultiagentError, match=r"later.py` cannot be reached") as raised:
        await server.tools()
    assert not isinstance(raised.value, ConfigError)
    Path("later.py").write_text(Path(LEGACY[1]).read_text())
    assert len(await server.tools()) == 1


async def test_ways_of_being_down(make, rest, closed_port):
    rest.answer = lambda request: (401, {})
    cases = {
        "No such file": {"command": ["./missing"]},
        "no answer in time": {"command": [*LEGACY, "mute"], "timeout": 0.3},
        "ConnectError": {"url": f"http://127.0.0.1:{closed_port}/mcp?key=hunter2"},
        "HTTP 401": {"url": rest.url},
    }
    for reason, target in cases.items():
        with pytest.raises(MultiagentError, match=reason) as raised:
            await make(**target, allow=["a"]).tools()
        assert "hunter2" not in str(raised.value)


async def test_secrets_reach_the_server_and_do_not_come_back(make, http_shop, use, monkeypatch):
    monkeypatch.setenv("OTHER", "not for the server")
    local = make(SHOP, allow=["settings"], env={"SHOP_TOKEN": "tok-12345678", "SHOP_REGION": "europe-north"})
    expected = {"SHOP_TOKEN": "[secret]", "SHOP_REGION": "europe-north", "OTHER": None, "token": ""}
    assert await use(local, "settings") == expected
    hosted = make(url=http_shop.url, allow=["settings"], headers={"Authorization": "Bearer tok-12345678"})
    assert (await use(hosted, "settings"))["token"] == "[secret]"


def test_any_event_loop_may_call(use, running):
    server = MCPServer(LEGACY, allow=["shop.tool0"])
    for run in (asyncio.run, asyncio.run, wait_for):
        assert run(use(server, "shop.tool0")) == {}
    asyncio.run(server.aclose())
    assert len(lines("starts")) == 1 and running() == []


def test_no_process_is_left_at_exit(running):
    script = f"""
import asyncio, sys
from multiagent.tools.mcp import MCPServer
server = MCPServer({[*LEGACY, "stubborn"]!r}, allow=["shop.tool0"])
assert "mcp" not in sys.modules
asyncio.run(server.tools())
"""
    ended = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert len(lines("starts")) == 1 and running() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": None}, "either a command"),
        ({"url": "http://127.0.0.1/mcp"}, "either a command"),
        ({"command": "python server.py"}, "list of words"),
        ({"command": None, "url": "127.0.0.1/mcp"}, "whole http"),
        ({"command": None, "url": "http://u:p@127.0.0.1/"}, "user name or password"),
        ({"command": None, "url": "http://127.0.0.1/", "headers": {"A": "x\r\nB: y"}}, "one line"),
        ({"allow": []}, "allow is empty"),
        ({"allow": "get_order"}, "list of names"),
        ({"reads": ["get_ordr"]}, "Did you mean 'get_order'"),
        ({"options": {"get_order": {"aproval": False}}}, "Did you mean 'approval'"),
        ({"reads": ["get_order"], "options": {"get_order": {"approval": False}}}, "no option named 'approval'"),
        ({"env": {"TOKEN": None}}, "TOKEN must be text"),
        ({"timeout": 0}, "positive"),
    ],
)
def test_bad_settings_are_refused_at_once(arguments, message):
    with pytest.raises(ConfigError, match=message):
        MCPServer(**{"command": SHOP, "allow": ["get_order"], **arguments})


def test_a_missing_sdk_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match=r"\[mcp\]"):
        MCPServer(SHOP, allow=["get_order"])
