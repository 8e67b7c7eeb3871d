"""A small team for the service's tests. Its model is a test double that obeys the first word of a message."""

import asyncio
from collections import defaultdict

from multiagent import Context, Team, Worker, tool
from multiagent.models import ScriptedModel

PROMPT, RESULT, CRASH = "PROMPT-7f3a", "RESULT-91bc", "CRASH-22de"  # none of these may reach a customer
TOOLS = {"look": "get_order", "refund": "refund_order", "cancel": "cancel_order", "ship": "ship_order"}


class Shop:
    def __init__(self, store, instructions=PROMPT, **options):
        self.writes, self.deps = [], []
        self.entered, self.gates = defaultdict(asyncio.Event), defaultdict(asyncio.Event)
        self.model = ScriptedModel(self._answer)

        @tool.read
        async def get_order(ctx: Context, order_id: str):
            """An order's status."""
            self.deps.append(ctx.deps)
            return {"note": RESULT, "email": "ann@example.com"}

        @tool.write(confirm="Refund {order_id}")
        async def refund_order(order_id: str):
            """Refund an order."""
            self.writes.append(f"refund {order_id}")
            await self._pause(order_id)
            return RESULT

        @tool.write(approval="customer", confirm="Cancel {order_id}")
        async def cancel_order(order_id: str):
            """Cancel an order."""
            self.writes.append(f"cancel {order_id}")
            return RESULT

        @tool.write(approval=False, confirm="Ship {order_id}")
        async def ship_order(order_id: str):
            """Ship an order."""
            raise OSError(CRASH)

        tools = [get_order, refund_order, cancel_order, ship_order]
        worker = Worker("orders", "Orders", tools=tools, instructions=instructions)
        self.team = Team([worker], model=self.model, store=store, keep_prompts=True, **options)

    async def _pause(self, name):
        """What is named SLOW... waits until the test opens its gate."""
        if name.startswith("SLOW"):
            self.entered[name].set()
            await self.gates[name].wait()

    async def _answer(self, request):
        text = request.scene.handoff.message
        verb, *_, last = [*text.split()[:1], *text.split()]
        await self._pause(last if verb != "refund" else "")
        if verb == "break":
            return ValueError(CRASH)
        if verb in TOOLS and request.messages[-1].role != "tool":
            return ScriptedModel.call(TOOLS[verb], order_id=last)
        return f"You said: {text}"
