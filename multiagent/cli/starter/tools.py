"""The team's tools. The model sees each one's name, docstring and parameters, but never `ctx`."""

from typing import Any

from multiagent import Context, ToolError, tool


def own_record(ctx: Context, sql: str, id: str) -> dict[str, Any]:
    """Customers see only their own records: `ctx.user` comes from your application, not from the model."""
    rows = ctx.deps.db.query(f"{sql} WHERE id = ? AND customer = ?", id, ctx.user)
    if not rows:
        raise ToolError(f"There is no {id} on this account.")
    return dict(rows[0])


@tool.read
def get_order(ctx: Context, order_id: str) -> dict[str, Any]:
    """Get the status of one order."""
    return own_record(ctx, "SELECT id, item, status FROM orders", order_id)


@tool.read
def get_invoice(ctx: Context, invoice_id: str) -> dict[str, Any]:
    """Get the amount of one invoice and whether it is paid."""
    return own_record(ctx, "SELECT id, amount, status FROM invoices", invoice_id)


def cancellable(ctx: Context, order_id: str) -> None:
    if (status := get_order(ctx, order_id)["status"]) != "processing":
        raise ToolError(f"Order {order_id} cannot be cancelled: it is already {status}.")


@tool.write(approval="customer", confirm="Cancel order {order_id}", check=cancellable)
def cancel_order(ctx: Context, order_id: str) -> dict[str, Any]:
    """Cancel an order that has not shipped."""
    with ctx.deps.db.transaction() as sql:
        sql.execute("UPDATE orders SET status = 'cancelled' WHERE id = ? AND customer = ?", [order_id, ctx.user])
    return {"id": order_id, "status": "cancelled"}
