"""Every query names `ctx.user`, so another customer's order looks like one that does not exist."""

from typing import Any

from multiagent import Context, ToolError, tool

ORDERS = """SELECT id AS order_id, status, name AS item, quantity, total
            FROM orders JOIN products USING (sku) WHERE customer = ?"""


def find(ctx: Context, order_id: str) -> dict[str, Any]:
    for order in ctx.deps.db.query(f"{ORDERS} AND id = ?", ctx.user, order_id):
        return dict(order)
    raise ToolError(f"There is no order {order_id} on this account.")


@tool.read
def get_order(ctx: Context, order_id: str) -> dict[str, Any]:
    """Get the status, item and total of one order."""
    return find(ctx, order_id)


@tool.read
def list_orders(ctx: Context) -> list[dict[str, Any]]:
    """List all of the customer's orders."""
    return list(ctx.deps.db.query(f"{ORDERS} ORDER BY id", ctx.user))


def cancellable(ctx: Context, order_id: str) -> None:
    if (status := find(ctx, order_id)["status"]) != "processing":
        raise ToolError(f"Order {order_id} cannot be cancelled: it is already {status}.")


@tool.write(approval="customer", confirm="Cancel order {order_id}", check=cancellable)
def cancel_order(ctx: Context, order_id: str) -> dict[str, Any]:
    """Cancel an order that has not shipped."""
    with ctx.deps.db.transaction() as sql:
        cancellable(ctx, order_id)  # again, now that no one else can write
        sql.execute("UPDATE orders SET status = 'cancelled' WHERE id = ?", [order_id])
        sql.execute(
            "UPDATE products SET stock = stock + quantity FROM orders WHERE id = ? AND products.sku = orders.sku",
            [order_id],
        )
    return {"order_id": order_id, "status": "cancelled"}
