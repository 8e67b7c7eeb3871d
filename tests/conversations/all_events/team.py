"""The team that wrote `store.db.gz`. The generator and the tests share it, so it uses only the public API.

Do not edit a tool's body or signature: a stored approval is valid only for the tool version that requested it.
"""

from datetime import datetime
from pathlib import Path

from multiagent import Budget, Cache, Flow, Step, Team, Worker, tool

STORE_ARCHIVE = Path(__file__).with_name("store.db.gz")
FIXED_TIME = datetime(2027, 1, 9, 12)
OPERATOR_TOKEN = "operator-token-for-the-store-fixture"
USER = "ann"


def make_team(store, model, writes, **options):
    """Build the team. Each write that reaches the back end is appended to `writes`."""

    @tool.read
    def get_order(order_id: str) -> dict:
        """Get the status of an order."""
        return {"order_id": order_id, "status": "packed", "invoice_id": "INV-77"}

    @tool.write(approval="customer", confirm="Cancel order {order_id}")
    def cancel_order(order_id: str) -> str:
        """Cancel an order."""
        writes.append(f"cancel {order_id}")
        return "cancelled"

    @tool.write(approval="operator", confirm="Refund invoice {invoice_id}")
    def refund_invoice(invoice_id: str) -> str:
        """Refund an invoice."""
        writes.append(f"refund {invoice_id}")
        return "refunded"

    @tool.write(approval=False, confirm="Credit invoice {invoice_id}")
    def credit_invoice(invoice_id: str) -> str:
        """Issue a voucher for an invoice."""
        writes.append(f"credit {invoice_id}")
        if invoice_id == "INV-500":
            raise ConnectionResetError
        return "credited"

    closure_steps = [
        Step("order", get_order, args={"order_id": "{{facts.order}}"}),
        Step("reason", ask="Why do you want to close the order?"),
        Step("cancelled", cancel_order, args={"order_id": "{{order.order_id}}"}),
        Step("end", reply="Closed {{order.order_id}}: {{reason}}"),
    ]
    workers = [
        Worker(
            "orders",
            "Tracks and cancels orders.",
            tools=[get_order, cancel_order],
            examples=["Cancel my order", "Please cancel order A-1000", "Where is my order?"],
        ),
        Worker("billing", "Refunds and credits invoices.", tools=[refund_invoice, credit_invoice]),
        Worker("faq", "Answers questions about policies.", cache=Cache(public=True)),
        Flow("closure", "Runs the exit survey.", closure_steps),
    ]
    return Team(
        workers,
        model=model,
        store=store,
        clock=lambda: FIXED_TIME,
        conversation_budget=Budget(tokens=1_000_000),
        daily_budget=Budget(tokens=10_000_000),
        **{"router": False, **options},
    )
