"""The retail team: three workers, with authentication and confirmation enforced by code."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from benchmarks.tau_retail import reads, writes
from multiagent import Context, Model, Refused, Team, Tool, Worker
from multiagent.records.base import Json
from multiagent.records.calls import ToolCall


class Domain(NamedTuple):
    description: str
    writes: list[Callable[..., Json]]
    instructions: str = ""


DOMAINS = {
    "account": Domain(
        "Authenticates the customer, answers questions on profile, orders and products, changes the default address",
        [writes.modify_user_address],
    ),
    "orders": Domain(
        "Cancels pending orders, or changes their address, payment method or items",
        [
            writes.cancel_pending_order,
            writes.modify_pending_order_address,
            writes.modify_pending_order_payment,
            writes.modify_pending_order_items,
        ],
        "Change an order's address and payment method before its items.",
    ),
    "returns": Domain(
        "Returns or exchanges the items of delivered orders",
        [writes.return_delivered_order_items, writes.exchange_delivered_order_items],
    ),
}
TEAM_INSTRUCTIONS = "Every worker can authenticate the customer and look up orders and products."
WORKER_INSTRUCTIONS = "Look up what you can instead of asking. Never transfer what another worker can do."
CONFIRMATION = """\
This overrides the policy and the tools' descriptions: the system obtains the confirmation when you call the tool, and \
you may write text beside that call."""
ACTION_TITLES = {
    "modify_user_address": "Change your default address",
    "cancel_pending_order": "Cancel order",
    "modify_pending_order_address": "Change the address of order",
    "modify_pending_order_payment": "Change the payment method of order",
    "modify_pending_order_items": "Change items of order",
    "return_delivered_order_items": "Return items of order",
    "exchange_delivered_order_items": "Exchange items of order",
}
ACTION_WARNINGS = {
    "modify_pending_order_items": "the order cannot be changed or cancelled afterwards",
    "exchange_delivered_order_items": "an order can be exchanged only once",
}


class Authentication:
    """Hooks that tie a conversation to the first customer who is found."""

    def before_tool(self, ctx: Context, worker: str, call: ToolCall) -> None:
        db, arguments = ctx.deps.db, call.arguments
        if not arguments.keys() & {"user_id", "order_id"}:
            return
        if not (customer := db["session"].get("user_id")):
            raise Refused("Authenticate the customer first, by email or by name and zip code.")
        order = db["orders"].get(arguments.get("order_id"), {})
        if order.get("user_id", arguments.get("user_id", customer)) != customer:
            raise Refused("That belongs to another customer.")

    def after_tool(self, ctx: Context, call: ToolCall, result: Any) -> None:
        is_login = any(call.name == login.__name__ for login in reads.LOGINS)
        if is_login and ctx.deps.db["session"].setdefault("user_id", result) != result:
            raise Refused("This conversation is with another customer.")


def _rehearse(write: Callable[..., Json], ctx: Context, **arguments: Any) -> None:
    """Run a write on copies, so that nobody is asked to confirm what would fail."""
    db = ctx.deps.db
    orders = {key: db["orders"][key] for key in [arguments.get("order_id")] if key in db["orders"]}
    user_ids = [arguments.get("user_id"), *(order["user_id"] for order in orders.values())]
    users = {key: db["users"][key] for key in user_ids if key in db["users"]}
    draft = db | deepcopy({"orders": orders, "users": users})
    write(replace(ctx, deps=SimpleNamespace(db=draft)), **arguments)


def _describe(name: str, ctx: Context, **arguments: Any) -> str:
    """What the customer confirms. They know items and cards by their looks, not by their ids."""
    db = ctx.deps.db
    order = db["orders"].get(arguments.get("order_id"))
    parts = [f"{ACTION_TITLES[name]} {arguments.get('order_id', '')}".strip()]
    if "new_item_ids" in arguments:
        pairs = writes.swaps(ctx, order, arguments["item_ids"], arguments["new_item_ids"], differ=False)
        parts += [f"{line['name']} {_looks(line)} becomes {_looks(variant)}" for line, variant in pairs]
        owed = writes.difference(pairs)
        parts.append(f"you {'pay' if owed > 0 else 'get back'} ${abs(owed):.2f}")
    elif "item_ids" in arguments:
        lines = [writes.line_of(order, item_id) for item_id in arguments["item_ids"]]
        parts += [f"{line['name']} {_looks(line)}" for line in lines]
        parts.append(f"you get back ${sum(line['price'] for line in lines):.2f}")
    elif "reason" in arguments:
        parts += [", ".join(line["name"] for line in order["items"]), f"reason: {arguments['reason']}"]
        total = sum(line["price"] for line in order["items"])
        parts.append(f"you get back ${total:.2f} on the original payment method")
    elif "zip" in arguments:
        fields = ("address1", "address2", "city", "state", "zip", "country")
        parts.append("to " + ", ".join(filter(None, map(arguments.get, fields))))
    if method_id := arguments.get("payment_method_id"):
        method = db["users"][order["user_id"]]["payment_methods"][method_id]
        card = f" ({method['brand']} ending in {method['last_four']})" if "brand" in method else ""
        parts.append(f"using {method_id}{card}")
    return "; ".join(filter(None, [*parts, ACTION_WARNINGS.get(name)]))


def _looks(item: Json) -> str:
    options = ", ".join(f"{name}: {value}" for name, value in item["options"].items())
    return f"({options}, ${item['price']:.2f})"


def make_tools(schemas: list[Json]) -> dict[str, Tool]:
    """A tool that has no schema is described by its own signature and docstring."""
    given = {schema["function"]["name"]: schema["function"] for schema in schemas}
    tools = [Tool(read, writes=False, **given.get(read.__name__, {})) for read in reads.READS]
    for write in (write for domain in DOMAINS.values() for write in domain.writes):
        check, confirm = partial(_rehearse, write), partial(_describe, write.__name__)
        tools.append(Tool(write, approval="customer", check=check, confirm=confirm, **given.get(write.__name__, {})))
    return {tool.name: tool for tool in tools}


def make_team(policy: str, tools: dict[str, Tool], model: str | Model, *, supervisor_has_policy: bool = True) -> Team:
    rules = [policy, CONFIRMATION]
    workers = [
        Worker(
            name,
            description,
            tools=[tools[f.__name__] for f in (*reads.READS, *own)],
            instructions=f"{WORKER_INSTRUCTIONS} {instructions}".strip(),
            constraints=() if supervisor_has_policy else rules,
        )
        for name, (description, own, instructions) in DOMAINS.items()
    ]
    return Team(
        workers,
        name="retail",
        model=model,
        instructions=TEAM_INSTRUCTIONS,
        constraints=rules if supervisor_has_policy else (),
        hooks=[Authentication()],
    )
