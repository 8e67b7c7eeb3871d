"""Hosts that fork, exit, close or use trio. The scripted model is a test double."""

import asyncio
import subprocess
import sys

import anyio
import pytest

from multiagent import ScriptedModel, Team, Worker, tool
from tests.core.desk import call, solo

FORK_PROGRAM = """
import os, signal, sys
from multiagent import ScriptedModel, Team, Worker

def choose_reply(request):
    if text == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return "Hello."

team, text = Team([Worker("help", "Help")], model=ScriptedModel(choose_reply), store="store.db"), ""
if sys.argv[1] == "used":
    team.run_sync("Hi")
for text in ("Hi", "crash", "Hi again"):
    if not os.fork():
        print(team.run_sync(text, conversation="c").status)
        sys.exit()
    os.wait()
print(team.run_sync("Bye", conversation="c").status, os.listdir("store.db-owners") == [team.store.database.owner])
"""


@pytest.mark.parametrize("state", ["used", "unused"])
def test_forked_children_are_separate_owners(state):
    run = subprocess.run([sys.executable, "-uc", FORK_PROGRAM, state], capture_output=True, text=True, timeout=60)
    assert run.stdout.split() == ["answered"] * 3 + ["True"], run.stderr


def exit_process():
    sys.exit(2)


async def exit_process_async():
    sys.exit(2)


@pytest.mark.parametrize("function", [exit_process, exit_process_async])
@pytest.mark.parametrize(("declare", "status"), [(tool.read, "answered"), (tool.write(approval=False), "escalated")])
def test_system_exit_in_a_tool_is_an_ordinary_failure(function, declare, status):
    assert solo([call(function.__name__), "That failed."], declare(function)).run_sync("Go").status == status


def test_run_sync_works_after_a_keyboard_interrupt_on_its_event_loop():
    @tool.read
    async def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solo([call("raise_interrupt")], raise_interrupt).run_sync("Go")
    assert solo(["Hello."]).run_sync("Hi").reply == "Hello."


async def test_a_team_closes_only_after_its_last_call(tmp_path):
    started, may_finish = asyncio.Event(), asyncio.Event()

    @tool.write(approval=False)
    async def refund():
        started.set()
        await may_finish.wait()

    model = ScriptedModel([call("refund"), "Refunded."])
    team = Team([Worker("billing", "Refunds", tools=[refund])], model=model, store="store.db")
    task = asyncio.create_task(team.run("Refund"))
    async with team:
        await started.wait()
    assert await team.copy().interrupted() == []
    may_finish.set()
    assert (await task).actions
    assert not (tmp_path / "store.db-owners" / team.store.database.owner).exists()


def test_a_trio_task_can_block_await_and_stream():
    @tool.read
    def get_status():
        return "shipped"

    async def use_team():
        async with solo([call("get_status"), "Shipped."] * 3, get_status) as team:
            events = [event async for event in team.stream("Status?")]
            return [events[-1].result, team.run_sync("Status?"), await team.run("Status?")]

    assert [result.calls[0].result for result in anyio.run(use_team, backend="trio")] == ["shipped"] * 3
