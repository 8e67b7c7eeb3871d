"""The catalogue is public. An order is placed for the signed-in customer, to their last address."""

from typing import Annotated, Any

from pydantic import Field

from multiagent import Context, ToolError, tool

MATCHING = """SELECT * FROM products
              WHERE instr(lower(?1), lower(name)) OR instr(lower(name), rtrim(lower(?1), 's'))
                 OR instr(?1, name_zh) OR sku = ?1"""


def find(ctx: Context, product: str) -> dict[str, Any]:
    found = ctx.deps.db.query(MATCHING, product.strip())
    if len(found) == 1:
        return dict(found[0])
    names = ", ".join(row["name"] for row in (found or ctx.deps.db.query("SELECT name FROM products LIMIT 20"))[:20])
    raise ToolError(f"Which one: {names}?" if found else f"We do not sell {product}. We sell: {names}.")


@tool.read
def check_stock(ctx: Context, product: str) -> dict[str, Any]:
    """Get the price of a product and how many are in stock.

    Args:
        product: The product's name.
    """
    item = find(ctx, product)
    return {"product": item["name"], "price": item["price"], "in_stock": item["stock"] or "sold out"}


def last_address(ctx: Context) -> str:
    for order in ctx.deps.db.query("SELECT address FROM orders WHERE customer = ? ORDER BY id DESC LIMIT 1", ctx.user):
        return str(order["address"])
    raise ToolError("There is no delivery address on this account.")


def available(ctx: Context, product: str, quantity: int = 1) -> None:
    last_address(ctx)
    if (item := find(ctx, product))["stock"] < quantity:
        raise ToolError(f"Cannot order {quantity} x {item['name']}: {item['stock']} in stock.")


def confirmation(ctx: Context, product: str, quantity: int = 1) -> str:
    item = find(ctx, product)
    return f"Order {quantity} x {item['name']} for ${quantity * item['price']:.2f}"


@tool.write(approval="customer", confirm=confirmation, check=available)
def place_order(ctx: Context, product: str, quantity: Annotated[int, Field(ge=1, le=99)] = 1) -> dict[str, Any]:
    """Buy a product.

    Args:
        product: The product's name.
        quantity: How many to buy.
    """
    with ctx.deps.db.transaction() as sql:
        available(ctx, product, quantity)  # again, now that no one else can write
        item = find(ctx, product)
        total = round(quantity * item["price"], 2)
        (order_id,) = sql.execute("SELECT 'A' || (max(CAST(substr(id, 2) AS INT)) + 1) FROM orders").fetchone()
        row = [order_id, ctx.user, item["sku"], quantity, total, last_address(ctx)]
        sql.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ?, 'processing', ?)", row)
        sql.execute("UPDATE products SET stock = stock - ? WHERE sku = ?", [quantity, item["sku"]])
    return {"order_id": order_id, "status": "placed", "total": total}
