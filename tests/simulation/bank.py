"""A small team on a JSON world, and a scripted test double for its model."""

import asyncio
import random
import re
from itertools import takewhile

from multiagent import Context, ScriptedModel, Team, Tool, ToolError, Worker, tool
from multiagent.simulation import make_scenario

call = ScriptedModel.call
WORLD = {"accounts": {"A1": {"balance": 10, "tags": []}, "A2": {"balance": 20, "tags": []}}}
SENT = []  # stands for a service outside the world


@tool.read
def balance(ctx: Context, account_id: str):
    """An account's balance."""
    if account_id not in ctx.deps.db["accounts"]:
        raise ToolError("No such account.")
    return {"balance": ctx.deps.db["accounts"][account_id]["balance"], "day": ctx.now.date()}


@tool.write(approval=False)
def credit(ctx: Context, account_id: str):
    """Add 5 to an account."""
    ctx.deps.db["accounts"][account_id]["balance"] += 5
    return "credited"


@tool.write(confirm=lambda ctx, account_id: f"Close {account_id} at {ctx.deps.db['accounts'][account_id]['balance']}")
def close(ctx: Context, account_id: str):
    """Close an account."""
    del ctx.deps.db["accounts"][account_id]
    return "closed"


@tool.write(approval=False)
def post(account_id: str):
    """Send a letter."""
    SENT.append(account_id)
    return "sent"


async def obey(request):
    """Make each call that the customer spells out, such as "credit A1", and repeat the results."""
    await asyncio.sleep(random.random() / 1000)  # so that parallel work ends in any order
    scene = request.scene
    requested = re.findall(r"(balance|credit|close|post) (A\d)", scene.handoff.goal)
    # The history also has earlier handoffs, so read only the results since the last user message.
    recent_messages = list(takewhile(lambda message: message.role != "user", reversed(request.messages)))[::-1]
    results = [message.text for message in recent_messages if message.role == "tool"]
    if scene.role == "supervisor":
        reports = [report for _, report in scene.reports if report.status != "declined"]
        if reports or not requested:
            return " ".join(report.text for report in reports) or "Hello."
        return [
            call("delegate", worker="reader" if t == "balance" else "writer", goal=f"{t} {a}") for t, a in requested
        ]
    tool_names = {tool.name for tool in request.tools}
    if (
        scene.handoff.direct
        and scene.workers
        and (not requested or any(name not in tool_names for name, _ in requested))
    ):
        return call("cannot_finish", why="not_my_job", message="")
    if results and not request.messages[-1].failed:
        return " ".join(results)[:200]
    return "It failed." if len(results) > 1 else [call(name, account_id=account) for name, account in requested]


def make_team(model=None, instructions="Be brief.", **options):
    reader = Worker("reader", "Balances", tools=[balance], instructions=instructions)
    writer = Worker("writer", "Changes", tools=[credit, close, post])
    return Team([reader, writer], model=model or ScriptedModel(obey), **options)


def make_confirming_team(model):
    """A single worker whose `credit` waits for the customer."""
    return Team([Worker("writer", "Changes", tools=[Tool(credit.function, approval="customer")])], model=model)


def scenario(*turns, name="s", **keys):
    defaults = {"team": keys.get("team") or make_team(), "world": WORLD, "expect": {"status": "answered"}}
    return make_scenario(name, **defaults | {"turns": list(turns)} | keys)
