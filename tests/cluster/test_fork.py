"""A team with a Postgres store in a process that forks, as under `gunicorn --preload`."""

import asyncio
import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration

# A separate program, since forking pytest would copy its threads' locks and its fixtures.
PARENT_PROGRAM = """
import asyncio, os, signal, sys
from multiagent import ScriptedModel, Team, Worker

SESSIONS_SQL = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"

async def respond(request):
    if request.scene.handoff.message == "crash":
        if os.fork() == 0:
            sys.stdin.read()  # outlives the parent, until the test closes the pipe
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    return "Hello."

def get_sessions():
    return set(asyncio.run(team.store.database.execute(SESSIONS_SQL)))

team = Team([Worker("help", "Help")], model=ScriptedModel(respond), store=sys.argv[1], name="forked")
parent_owner, parent_sessions = team.store.database.owner, get_sessions()
if os.fork() == 0:
    signal.alarm(20)
    assert team.store.database.owner != parent_owner
    assert team.run_sync("Hi").reply == "Hello."
    assert parent_sessions < get_sessions()
    sys.exit()  # runs the finalizers
assert os.wait()[1] == 0
assert parent_sessions <= get_sessions()
team.run_sync("crash", conversation="c")
"""


async def test_a_child_neither_closes_nor_keeps_its_parents_sessions(start, store):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PARENT_PROGRAM, store]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as parent:
        assert await asyncio.to_thread(parent.wait, 60) == -9
        conversations = start(name="forked").store
        assert await conversations.database.execute("SELECT count(*) FROM tickets") == [(1,)]
        async with asyncio.timeout(10), conversations.lease("c", None, 60, create=False):
            pass
