"""Parcels and addresses, of the signed-in customer's orders only."""

from typing import Annotated, Any

from pydantic import Field

from multiagent import Context, Grounded, ToolError, tool

PARCEL = """SELECT id AS order_id, status, carrier, location, arrival
            FROM orders LEFT JOIN shipments ON order_id = id WHERE id = ? AND customer = ?"""


def find(ctx: Context, order_id: str) -> dict[str, Any]:
    for parcel in ctx.deps.db.query(PARCEL, order_id, ctx.user):
        return {key: value for key, value in parcel.items() if value is not None}
    raise ToolError(f"There is no order {order_id} on this account.")


@tool.read
def track_parcel(ctx: Context, order_id: str) -> dict[str, Any]:
    """Get where an order's parcel is and when it arrives."""
    return find(ctx, order_id)


def unsent(ctx: Context, order_id: str, address: str) -> None:
    if (status := find(ctx, order_id)["status"]) != "processing":
        raise ToolError(f"The address of order {order_id} cannot be changed: it is already {status}.")


@tool.write(approval="customer", idempotent=True, confirm="Send order {order_id} to {address}", check=unsent)
def change_address(
    ctx: Context, order_id: str, address: Annotated[str, Grounded, Field(min_length=5, max_length=200)]
) -> dict[str, Any]:
    """Change the delivery address of an order that has not shipped."""
    with ctx.deps.db.transaction() as sql:
        unsent(ctx, order_id, address)  # again, now that no one else can write
        sql.execute("UPDATE orders SET address = ? WHERE id = ?", [address, order_id])
    return {"order_id": order_id, "address": address}
