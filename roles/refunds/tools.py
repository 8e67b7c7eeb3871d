"""The amount comes from the order, never from the model."""

from typing import Any, Literal

from multiagent import Context, ToolError, tool

WINDOW_DAYS = 30
OPERATOR_ABOVE = 100

ORDER = """SELECT status, total, paid, julianday(date('now')) - julianday(arrival) AS days
           FROM orders LEFT JOIN shipments ON shipments.order_id = id LEFT JOIN refunds ON refunds.order_id = id
           WHERE id = ? AND customer = ?"""


def find(ctx: Context, order_id: str) -> dict[str, Any]:
    for order in ctx.deps.db.query(ORDER, order_id, ctx.user):
        return dict(order)
    raise ToolError(f"There is no order {order_id} on this account.")


def refundable(ctx: Context, order_id: str) -> None:
    order = find(ctx, order_id)
    if order["status"] == "refunded":
        raise ToolError(f"Order {order_id} was already refunded.")
    if order["status"] != "delivered":
        raise ToolError(f"Order {order_id} cannot be refunded: it is {order['status']}, not delivered.")
    if order["days"] > WINDOW_DAYS:
        raise ToolError(f"Order {order_id} cannot be refunded: it was delivered more than {WINDOW_DAYS} days ago.")


def approver(ctx: Context, order_id: str) -> Literal["operator", "customer"]:
    return "operator" if find(ctx, order_id)["total"] > OPERATOR_ABOVE else "customer"


def confirmation(ctx: Context, order_id: str) -> str:
    return f"Refund ${find(ctx, order_id)['total']:.2f} for order {order_id}"


@tool.write(approval=approver, confirm=confirmation, check=refundable)
def refund_order(ctx: Context, order_id: str) -> dict[str, Any]:
    """Refund a delivered order."""
    with ctx.deps.db.transaction() as sql:
        refundable(ctx, order_id)  # again, now that no one else can write
        amount = find(ctx, order_id)["total"]
        sql.execute("INSERT INTO refunds (order_id, amount) SELECT id, total FROM orders WHERE id = ?", [order_id])
        sql.execute("UPDATE orders SET status = 'refunded' WHERE id = ?", [order_id])
    return {"order_id": order_id, "status": "refunded", "amount": amount}


@tool.read
def get_refund(ctx: Context, order_id: str) -> dict[str, Any]:
    """Check whether an earlier refund was paid."""
    order = find(ctx, order_id)
    if order["paid"] is None:
        return {"order_id": order_id, "refund": "none"}
    return {"order_id": order_id, "refund": "paid", "amount": order["total"], "date": order["paid"]}
