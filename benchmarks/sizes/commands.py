"""Commands, each in a process of its own, so that its start counts."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.desk import Desk
from benchmarks.peers.jobs import MODEL, desk
from benchmarks.peers.stages import ROOT, mock
from benchmarks.sizes import Clock, expect
from multiagent import ScriptedModel

TEAM_FILE = "version: 1\nname: team\nworkers:\n  orders: {description: Orders}\n"
TOOL = '''

@tool.read
async def {name}(order_id: str) -> dict:
    """Get the {name} record of an order."""
    return await desk.{source}(order_id)
'''
TEAM_MODULE = """from pathlib import Path
from benchmarks.desk import Desk
team = Desk(Path("ledger")).team(":memory:")
"""
SCENARIO = """version: 1
team: scripted:team
user: u{number}
turns:
  - say: look A{number}
    expect:
      status: answered
      calls: [{{look: {{order_id: A{number}}}}}]
      reply_has: [packed]
  - say: look B{number}; look C{number}
    expect: {{reply_has: [C{number}]}}
"""


def multiagent(folder: Path, *arguments: str) -> str:
    env = {"PATH": os.defpath, "HOME": str(folder), "PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)])}
    command = [sys.executable, "-m", "multiagent", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    expect(done.returncode and done.stdout[-1000:] + done.stderr[-1000:], 0)
    return done.stdout


async def usage(folder: Path, size: int, clock: Clock) -> None:
    with clock("`--help`"):
        multiagent(folder, "--help")


async def team_file(folder: Path, size: int, clock: Clock) -> None:
    """The peer benchmark's desk job, among more workers that each have three tools of their own."""
    own = desk.JOB.workers[:2]
    workers = {
        w.name: {
            "description": w.description,
            "instructions": w.instructions,
            "tools": [f"tools.py:{w.tools[0].__name__}"],
        }
        for w in own
    }
    tools = {w.tools[0].__name__: w.tools[0].__name__ for w in own}
    for number in range(size - len(own)):
        names = [f"{kind}_{number}" for kind in ("invoice", "warranty", "voucher")]
        workers[f"branch{number}"] = {"description": f"Branch {number}", "tools": [f"tools.py:{n}" for n in names]}
        tools |= dict.fromkeys(names, "get_order_status")
    code = [TOOL.format(name=name, source=source) for name, source in tools.items()]
    (folder / "tools.py").write_text(
        "".join(["from benchmarks.peers.jobs import desk\nfrom multiagent import tool\n", *code])
    )
    turn = desk.JOB.turns[0]
    with mock() as port:
        model = {"name": f"openai-chat:{MODEL}", "base_url": f"http://127.0.0.1:{port}/v1"}
        team = {"version": 1, "model": model, "instructions": desk.JOB.supervisor, "router": False, "workers": workers}
        (folder / "team.yaml").write_text(json.dumps(team, indent=1))
        with clock("`check`"):
            multiagent(folder, "check", "team.yaml")
        with clock("`ask`"):
            expect(multiagent(folder, "ask", "team.yaml", turn.message).strip(), turn.reply)


async def suite(folder: Path, size: int, clock: Clock) -> None:
    (folder / "scripted.py").write_text(TEAM_MODULE)
    (folder / "suite").mkdir()
    for number in range(size):
        (folder / f"suite/{number}.yaml").write_text(SCENARIO.format(number=number))
    with clock("`check`"):
        multiagent(folder, "check", "suite")
    for mode in ("--record", "--replay"):
        with clock(f"`run {mode}`"):
            printed = multiagent(folder, "run", "suite", mode)
        expect(printed.splitlines()[-1], f"{size} passed, 0 failed")


class Crash(BaseException):
    pass


async def conversation(folder: Path, size: int, clock: Clock) -> None:
    desk, store = Desk(folder / "ledger"), folder / "desk.db"
    async with desk.team(store) as team:
        for number in range(size):
            await team.run(f"look A{number}", conversation="long")
    async with desk.team(store, model=ScriptedModel([Crash()])) as team:
        with suppress(Crash):
            await team.run("look B1", conversation="long")
    with clock("`Team.resume`"):
        async with desk.team(store) as team:
            result = await team.resume("long")
    expect("B1" in result.reply, True)

    (folder / "team.yaml").write_text(TEAM_FILE)
    for step, options in {"`trace`": [], "`trace --export`": ["--export", "exported.yaml"]}.items():
        with clock(step):
            multiagent(folder, "trace", "team.yaml", "long", "--store", str(store), *options)
