"""A team for the console's tests. Its model is a test double that obeys the first word of a message."""

import asyncio

from multiagent import ScriptedModel, Team, ToolError, Worker, tool
from multiagent.agents.flows import Flow, Step

call = ScriptedModel.call
PHONE, SECRET = "415-555-0134", "hunter2-very-secret"
TOOLS = {"refund": "refund_order", "cancel": "cancel_order", "ship": "ship_order", "break": "broken_lookup"}


def markup(who):
    """If it were taken for HTML, the page would hold an element of the class `planted`."""
    return f'</textarea></pre>"><img class="planted" src="x" onerror="document.title=1"><b class="planted">{who}</b>'


class Desk:
    def __init__(self, store="desk.db", **options):
        self.refunds, self.go_on = [], asyncio.Event()
        self.go_on.set()

        @tool.read
        def get_order(order_id: str):
            """An order."""
            return {"order_id": order_id, "note": markup("tool"), "phone": PHONE, "password": SECRET}

        @tool.read
        def broken_lookup(order_id: str):
            """Always fails."""
            raise ToolError(markup("error"))

        @tool.write(confirm="Refund {order_id}: {reason}")
        def refund_order(order_id: str, reason: str):
            """Refund an order."""
            self.refunds.append(order_id)

        @tool.write(approval="customer")
        def cancel_order(order_id: str):
            """Cancel an order."""

        @tool.write(approval=False, confirm="Ship {order_id}")
        def ship_order(order_id: str):
            """Ship an order."""
            raise OSError

        tools = [get_order, broken_lookup, refund_order, cancel_order, ship_order]
        parcels = Team([Worker("tracker", "Tracks")], name="parcels", description="Parcels")
        steps = [Step("draft", Worker("drafter", "Drafts")), Step("sign", Worker("signer", "Signs"))]
        workers = [Worker("orders", "Orders", tools=tools), parcels, Flow("letter", "Letters", steps)]
        self.model = ScriptedModel(self._answer)
        self.team = Team(workers, model=self.model, store=store, keep_prompts=True, router=False, **options)

    async def _answer(self, request):
        if request.scene is None:
            return "A summary."
        handoff, first = request.scene.handoff, request.messages[-1].role != "tool"
        verb, order, *_ = [*handoff.message.split(), ""]
        if request.scene.role == "supervisor":
            return self._plan(verb) if first else f"All done. {markup('model')}"
        if handoff.worker != "orders":
            await self.go_on.wait()
        elif first:
            reason = {"reason": markup("model")} if verb == "refund" else {}
            return call(TOOLS.get(verb, "get_order"), order_id=order, **reason)
        return f"{handoff.worker} says {markup('model')}"

    def _plan(self, verb):
        if verb == "human":
            return call("delegate", worker="human", goal=markup("reason"))
        if verb == "everything":
            later = [call("delegate", worker=name, goal=markup("goal"), after=[1]) for name in ("parcels", "letter")]
            return [call("delegate", worker="orders", goal="Find the order"), *later]
        return call("delegate", worker="orders", goal="Help") if verb in (*TOOLS, "look") else "Hello."
