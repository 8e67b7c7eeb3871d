from collections import defaultdict
from datetime import timedelta

from pydantic import BaseModel

from multiagent import Context, tool


class Customer(BaseModel):
    name: str
    orders: int
    total: float


@tool.read(permission="analyst")
def large_orders(ctx: Context, minimum: float) -> list[dict]:
    """List the orders of last week, Monday to Sunday, whose total is at least the minimum."""
    monday = ctx.now.date() - timedelta(days=ctx.now.weekday())
    return ctx.deps.db.query(
        "SELECT id, customer, total FROM sales WHERE total >= ? AND day >= ? AND day < ? ORDER BY id",
        minimum,
        str(monday - timedelta(weeks=1)),
        str(monday),
    )


def by_customer(orders: list[dict]) -> list[Customer]:
    totals = defaultdict(list)
    for order in orders:
        totals[order["customer"]].append(order["total"])
    customers = [Customer(name=name, orders=len(each), total=round(sum(each), 2)) for name, each in totals.items()]
    return sorted(customers, key=lambda customer: -customer.total)
