"""One message for two of three workers, in parallel: 6 model calls, 4 deep, and 2 tool calls."""

from typing import Any

from benchmarks.peers.jobs import Job, Json, Part, Specialist, Step, Turn


def _ran(tool: str, **result: Any) -> Json:
    JOB.ran.append(tool)
    return result


async def get_order_status(order_id: str) -> Json:
    """Get the shipping status of an order."""
    return _ran("get_order_status", order_id=order_id, status="shipped", tracking="TRK-7731")


async def list_orders(customer_id: str, limit: int) -> Json:
    """List a customer's most recent orders."""
    return _ran("list_orders", customer_id=customer_id, orders=["A1001", "A1002"][:limit])


async def cancel_order(order_id: str, reason: str) -> Json:
    """Cancel an order that has not shipped yet."""
    return _ran("cancel_order", order_id=order_id, cancelled=True, reason=reason)


async def get_refund_status(order_id: str) -> Json:
    """Get the status of the refund for an order."""
    return _ran("get_refund_status", order_id=order_id, status="approved", refund="RFD-4410")


async def create_refund(order_id: str, amount: float) -> Json:
    """Open a refund for an order."""
    return _ran("create_refund", order_id=order_id, amount=amount, status="pending")


async def get_refund_policy(category: str) -> Json:
    """Get the refund policy for a product category."""
    return _ran("get_refund_policy", category=category, days=30)


async def check_stock(sku: str) -> Json:
    """Get the number of units in stock for a product."""
    return _ran("check_stock", sku=sku, units=12)


async def reserve_stock(sku: str, quantity: int) -> Json:
    """Reserve units of a product."""
    return _ran("reserve_stock", sku=sku, reserved=quantity)


async def get_restock_date(sku: str) -> Json:
    """Get the next restock date for a product."""
    return _ran("get_restock_date", sku=sku, date="2030-01-15")


def _worker(name: str, description: str, *tools: Any) -> Specialist:
    instructions = f"You are the {name} specialist. Use your tools to do the task, then answer briefly."
    return Specialist(name, description, instructions, tools)


ORDER = Part(
    "orders",
    "Find where order A1001 is.",
    (Step("get_order_status", {"order_id": "A1001"}, "TRK-7731"),),
    "Order A1001 has shipped and is with the carrier now. It left the warehouse yesterday "
    "afternoon, passed the regional hub this morning and should reach the customer within two "
    "business days. No signature is needed on delivery.",
)
REFUND = Part(
    "refunds",
    "Find the refund status of order A1002.",
    (Step("get_refund_status", {"order_id": "A1002"}, "RFD-4410"),),
    "The refund for order A1002 has been approved in full. The money goes back to the original "
    "payment method and usually shows on the statement within five business days. The customer "
    "does not need to do anything else.",
)
JOB = Job(
    "You supervise a customer support desk. Split the customer's request into tasks, delegate "
    "each task to the right specialist, in parallel when possible, then write one short answer.",
    (
        _worker(
            "orders", "Handles order status, history and cancellation.", get_order_status, list_orders, cancel_order
        ),
        _worker(
            "refunds",
            "Handles refund status, new refunds and refund policy.",
            get_refund_status,
            create_refund,
            get_refund_policy,
        ),
        _worker(
            "inventory",
            "Handles stock levels, reservations and restock dates.",
            check_stock,
            reserve_stock,
            get_restock_date,
        ),
    ),
    (
        Turn(
            "Where is order A1001, and what is the refund status of order A1002?",
            (ORDER, REFUND),
            "Your order A1001 is on its way and should arrive within two business days. Your refund for "
            "order A1002 is approved and will reach your original payment method within five business days. "
            "Let us know if there is anything else we can do.",
        ),
    ),
    writes=frozenset({"cancel_order", "create_refund", "reserve_stock"}),
)
