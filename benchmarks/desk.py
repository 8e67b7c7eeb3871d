"""A support desk for trials of the runtime: real tools and a real store, under a scripted model.

The model is a test double that keeps no state, so any process can carry on any conversation. It understands commands
such as "refund A1001 20; look B2002", where each part goes to the worker that has that tool.
"""

import asyncio
import json
import random
from itertools import takewhile
from pathlib import Path
from typing import Any

from multiagent import Context, Team, ToolError, Worker, tool
from multiagent.models import ScriptedModel
from multiagent.records.calls import Request
from multiagent.tools import Tool

WORKER_OF = {"look": "orders", "cancel": "orders", "refund": "billing", "credit": "billing", "ship": "depot"}
call = ScriptedModel.call


def decide(request: Request) -> Any:
    scene, last = request.scene, request.messages[-1]
    if scene is None:
        return "The customer asked about several orders, and each was answered. " * 8
    trailing_results = takewhile(lambda message: message.role == "tool", reversed(request.messages))
    results = " ".join(reversed([message.text for message in trailing_results]))
    if scene.role == "worker":
        verb, *rest = scene.handoff.goal.split()
        if (
            scene.handoff.direct
            and scene.workers
            and (WORKER_OF.get(verb) != scene.handoff.worker or ";" in scene.handoff.goal)
        ):
            return call("cannot_finish", why="not_my_job", message="")
        asked = last.call and last.call.name == "cannot_finish"
        if last.role == "tool" and not asked and "did not happen" not in last.text:
            return f"Result: {last.text}"
        if verb not in WORKER_OF:
            return "Hello."
        if not (rest := rest or [answer for _, answer in scene.answers[-1:] if answer[-1].isdigit()]):
            return call("cannot_finish", why="need_info", message="Which order?")
        return call(verb, order_id=rest[0], **({"amount": json.loads(rest[1])} if rest[1:] else {}))
    if results:
        return results
    if scene.handoff.message.startswith("I prefer"):
        return call("remember", quote=scene.handoff.message)
    goals = [(part.split()[0], part.strip()) for part in scene.handoff.message.split(";")]
    workers = WORKER_OF | {"human": "human"}
    return [call("delegate", worker=workers[verb], goal=goal) for verb, goal in goals if verb in workers] or "Hello."


class Desk:
    """The back end is a file with a line for each write, so it outlives a killed process."""

    def __init__(self, ledger: Path, latency: float = 0) -> None:
        self.ledger, self.latency = ledger, latency
        self.reads: list[str] = []
        self.model = ScriptedModel(self._think)
        self.tools = {
            "look": tool.read(self.look),
            "cancel": tool.write(self.cancel, approval="customer", confirm="Cancel order {order_id}"),
            "refund": tool.write(
                self.refund,
                approval=lambda amount: "operator" if amount > 100 else False,
                confirm="Refund {amount:g} for {order_id}",
            ),
            "credit": tool.write(self.credit, approval=False, confirm="Credit {order_id}"),
            "ship": tool.write(self.ship, approval=False, idempotent=True, confirm="Ship {order_id}"),
        }

    def team(self, store: str | Path, *changed: Tool, without: str = "", **options: Any) -> Team:
        tools = self.tools | {each.name: each for each in changed}
        workers = [
            Worker(
                name, f"The {name} desk", tools=[t for v, t in tools.items() if WORKER_OF[v] == name and v != without]
            )
            for name in dict.fromkeys(WORKER_OF.values())
        ]
        return Team(workers, store=store, **{"model": self.model, **options})

    @property
    def entries(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.ledger.read_text().splitlines()] if self.ledger.exists() else []

    @property
    def writes(self) -> list[str]:
        return sorted(entry["what"] for entry in self.entries)

    async def _wait(self) -> None:
        await asyncio.sleep(random.random() * self.latency)

    async def _think(self, request: Request) -> Any:
        await self._wait()
        return decide(request)

    async def record(self, ctx: Context, what: str) -> dict[str, str]:
        await self._wait()
        with self.ledger.open("a") as file:
            file.write(json.dumps({"what": what, "key": ctx.idempotency_key, "user": ctx.user}) + "\n")
        await self._wait()
        return {"done": what}

    async def look(self, ctx: Context, order_id: str) -> dict[str, Any]:
        """An order's status."""
        self.reads.append(order_id)
        await self._wait()
        return {"order_id": order_id, "status": "packed", "owner": ctx.user, "deps": ctx.deps}

    async def cancel(self, ctx: Context, order_id: str) -> dict[str, str]:
        """Cancel an order."""
        return await self.record(ctx, f"cancel {order_id}")

    async def refund(self, ctx: Context, order_id: str, amount: float) -> dict[str, str]:
        """Pay money back."""
        if amount <= 0:
            raise ToolError("the amount must be above 0")
        return await self.record(ctx, f"refund {order_id} {amount:g}")

    async def credit(self, ctx: Context, order_id: str) -> dict[str, str]:
        """Give a voucher. The back end does it, and then drops the connection."""
        await self.record(ctx, f"credit {order_id}")
        raise ConnectionResetError

    async def ship(self, ctx: Context, order_id: str) -> dict[str, str]:
        """Send an order. The back end ignores a key that it has seen."""
        if any(entry["key"] == ctx.idempotency_key for entry in self.entries):
            return {"done": f"ship {order_id}"}
        return await self.record(ctx, f"ship {order_id}")
