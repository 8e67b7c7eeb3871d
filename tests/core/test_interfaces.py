import asyncio
import json
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import anyio
import pytest

import multiagent
from multiagent import ModelError, ScriptedModel, Team, Worker, tool
from multiagent.records.calls import Completion
from tests.core.desk import call, delegate, desk, solo


def shown(events):
    text = ""
    for event in events:
        text = event.text if event.type == "reset" else text + event.text if event.type == "delta" else text
    return text


async def test_one_stream_has_every_step_and_the_stored_ones_are_numbered():
    team = desk([delegate("orders"), call("get_order", order_id="A1"), "It has shipped."])
    events = [event async for event in team.stream("Where is A1?", conversation="c")]
    kinds = "message brief thinking thought handoff thinking thought tool_start tool_end thinking thought"
    kinds += " history report history done"
    assert [event.type for event in events if event.seq] == kinds.split()
    assert [event for event in events if event.seq] == await team.events("c")
    assert [event.seq for event in events if event.seq] == list(range(1, 16))
    assert [event.text for event in events if event.type == "delta"] == ["It", " has", " shipped."]


async def test_only_the_reply_is_streamed_and_discarded_text_is_reset():
    preamble = Completion(text="Let me see.", tool_calls=(delegate("orders"), delegate("parcels")))
    team = desk({"supervisor": [preamble, "Both."], "orders": ["internal"], "parcels": ["internal"]})
    events = [event async for event in team.stream("Two things")]
    assert "internal" not in "".join(event.text for event in events if event.type == "delta")
    assert "reset" in [event.type for event in events]
    assert shown(events) == events[-1].result.reply == "Both."


async def test_the_streamed_text_ends_equal_to_a_reply_that_code_wrote():
    events = [event async for event in desk([ModelError("down")]).stream("Hi")]
    assert shown(events) == events[-1].result.reply != ""


async def test_a_slow_reader_neither_stalls_the_turn_nor_piles_up_deltas():
    reply = "word " * 300 + "end"
    team, finished = solo([reply]), asyncio.Event()
    team.subscribers.append(lambda _, event: event.type == "done" and finished.set())
    events = []
    async for event in team.stream("Hi"):
        await asyncio.wait_for(finished.wait(), 10)
        events.append(event)
    assert [event.text for event in events if event.type == "delta"] == [reply]


async def test_a_failing_listener_does_not_fail_the_turn():
    assert (await solo(["Hello."]).run("Hi", on_event=lambda _: 1 / 0)).reply == "Hello."


@pytest.mark.parametrize("how", ["task", "stream"])
async def test_cancellation_reaches_every_worker_and_frees_the_conversation(how):
    started, stopped = asyncio.Barrier(3), []

    async def hang(request):
        try:
            await started.wait()
            await asyncio.Event().wait()
        finally:
            stopped.append(request.scene.handoff.worker)

    team = desk(
        {"supervisor": [[delegate("orders"), delegate("parcels")], "Hello."], "orders": [hang], "parcels": [hang]}
    )
    before = asyncio.all_tasks()
    if how == "task":
        task = asyncio.create_task(team.run("Two things", conversation="c"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    else:
        async with aclosing(team.stream("Two things", conversation="c")) as events:
            await anext(events)
            await started.wait()
    assert sorted(stopped) == ["orders", "parcels"]
    assert asyncio.all_tasks() == before
    assert (await team.run("Hi", conversation="c")).reply == "Hello."


async def test_a_write_outlives_cancellation_and_is_recorded():
    @tool.write(approval=False)
    async def pay():
        scope.cancel()
        await asyncio.sleep(0.05)
        return "paid"

    team = solo([call("pay")], pay)
    with anyio.CancelScope() as scope:
        await team.run("Pay", conversation="c")
    assert scope.cancelled_caught
    assert [record.call.result for record in await team.audit("c")] == ["paid"]


def test_run_sync_works_inside_a_loop_across_loops_and_from_threads():
    team = Team([Worker("a", "A")], model=ScriptedModel(lambda _: "Hello."))

    async def inside_a_loop():
        return team.run_sync("Hi", conversation="c"), await team.run("Hi", conversation="c")

    results = [team.run_sync("Hi", conversation="c"), *asyncio.run(inside_a_loop()), *asyncio.run(inside_a_loop())]
    with ThreadPoolExecutor(4) as pool:
        results += pool.map(lambda _: team.run_sync("Hi", conversation="c"), range(4))
    assert [result.reply for result in results] == ["Hello."] * 9


def test_run_sync_works_inside_a_tool_of_another_run_sync():
    @tool.read
    async def inner():
        return solo(["Deep."]).run_sync("Hi").reply

    assert solo([call("inner"), "Done."], inner).run_sync("Hi").calls[0].result == "Deep."


async def test_many_slow_sync_tools_do_not_queue_behind_each_other():
    everyone = threading.Barrier(60)
    wait = tool.read(lambda n: everyone.wait(20), name="wait")
    result = await solo([[call("wait", n=n) for n in range(60)], "Done."], wait).run("Go")
    assert [made.outcome for made in result.calls] == ["ok"] * 60


async def test_logs_are_structured_and_masked(caplog):
    caplog.set_level(logging.DEBUG, "multiagent")
    await solo(["Hello."]).run("I am ann@example.com", conversation="c")
    first = json.loads(caplog.records[0].getMessage())
    assert (first["event"], first["conversation"], first["text"]) == ("message", "c", "I am [email]")
    assert "ann@" not in caplog.text


def test_importing_and_running_leave_the_host_alone(tmp_path):
    program = """
import logging, os, sys, threading
from multiagent import *
assert threading.active_count() == 1 and not os.listdir()
assert not {"networkx", "structlog", "numpy", "mcp", "fastapi", "rich"} & set(sys.modules)
logging.getLogger("multiagent").setLevel(logging.INFO)
Team([Worker("a", "A")], model=ScriptedModel(["Hi."]), store=":memory:").run_sync("Hi")
assert not sys.modules["structlog"].is_configured() and not logging.root.handlers
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_every_public_name_resolves_and_the_designed_ones_are_there():
    assert all(getattr(multiagent, name) for name in multiagent.__all__)
    assert {"Budget", "Context", "Model", "ModelError", "Result", "Team", "ToolError", "Worker", "tool"} <= set(
        multiagent.__all__
    )


def test_a_key_in_the_environment_does_not_choose_the_model(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-unused")
    assert Team([Worker("a", "A")]).model.name == "local"
    monkeypatch.setenv("MULTIAGENT_MODEL", "ollama:small")
    assert Team([Worker("a", "A")]).model.name == "ollama:small"


def test_a_write_that_the_loops_shutdown_cuts_short_reaches_the_inbox():
    started = asyncio.Event()

    @tool.write(approval=False)
    async def pay():
        started.set()
        await asyncio.Event().wait()

    async def leave_early():
        running = asyncio.create_task(team.run("Pay"))
        await started.wait()
        assert not running.done()

    team = solo([call("pay")], pay)
    asyncio.run(leave_early())
    assert [(item.kind, item.tool) for item in asyncio.run(team.inbox())] == [("doubt", "pay")]
