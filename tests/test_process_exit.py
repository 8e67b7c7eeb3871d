"""A process whose team is never closed exits without printing anything to stderr."""

import subprocess
import sys

import pytest

from tests.cli.double import Handler, model_server

PRELUDE = """
import asyncio, gc, sys
from multiagent import Model, Team, Worker

def make_team():
    return Team([Worker("greeter", "Greets")], model=Model("openai-chat:double", base_url=sys.argv[1]), store="s.db")

async def print_reply(team=None):
    print((await (team or make_team()).run("Hi")).reply)
"""
PROGRAMS = {
    "asyncio.run, global team": "team = make_team(); asyncio.run(print_reply(team))",
    "asyncio.run, local team": "asyncio.run(print_reply())",
    "asyncio.run, collected team": """
async def main():
    await print_reply()
    gc.collect()
asyncio.run(main())
""",
    "asyncio.run, stream": """
async def main():
    async for event in make_team().stream("Hi"):
        if event.type == "done":
            print(event.result.reply)
            break
asyncio.run(main())
""",
    "run_sync, global team": "team = make_team(); print(team.run_sync('Hi').reply)",
    "run_sync, temporary team": "print(make_team().run_sync('Hi').reply)",
    "run_sync, collected team": "print(make_team().run_sync('Hi').reply); gc.collect()",
    "run_sync after asyncio.run": "team = make_team(); asyncio.run(team.run('Hi')); print(team.run_sync('Hi').reply)",
    "run_sync, closed on another loop": """
team = make_team()
print(team.run_sync("Hi").reply)
asyncio.run(team.aclose())
""",
    "event loop closed without shutdown": """
import warnings
warnings.simplefilter("ignore", ResourceWarning)  # Python's default; only a running loop can close its sockets
team, loop = make_team(), asyncio.new_event_loop()
loop.run_until_complete(print_reply(team))
loop.close()
""",
    "event loop left open": """
import warnings
warnings.simplefilter("ignore", ResourceWarning)
team = make_team()
asyncio.new_event_loop().run_until_complete(print_reply(team))
""",
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_an_unclosed_team_exits_silently(program, monkeypatch):
    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")  # keep-alive leaves a pooled connection open
    with model_server("Hello.", "Hello.") as server:
        command = [sys.executable, "-W", "error", "-c", PRELUDE + program, server.url]
        process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stdout, process.stderr) == (0, "Hello.\n", "")
