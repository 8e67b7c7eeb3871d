"""The back end of an invented kitchenware shop. Each tool acts for the customer who is signed in."""

from datetime import date, timedelta
from typing import Any

from benchmarks.peers.jobs import Json

RAN: list[str] = []
GOODS = ("Filter papers", "Espresso beans, 1 kg", "Descaler", "Tea towels", "Milk jug", "Decaf beans", "Storage jar")


def _ran(tool: str, **result: Any) -> Json:
    RAN.append(tool)
    return result


async def track_order(order_id: str) -> Json:
    """Get an order's items, shipping status, carrier scans and estimated delivery date."""
    scans = [
        {"at": "2030-06-04 17:20", "place": "Leeds", "event": "Collected from the warehouse"},
        {"at": "2030-06-05 03:10", "place": "Birmingham", "event": "Arrived at the hub"},
        {"at": "2030-06-09 21:45", "place": "Bristol", "event": "Delayed: sent to the wrong depot"},
    ]
    items = [{"sku": "GR-2210", "name": "Molino burr grinder", "quantity": 1}]
    shipment = {"carrier": "Parcelway", "tracking": "PW90417733", "estimated_delivery": "2030-06-12"}
    return _ran("track_order", order_id=order_id, status="in_transit", items=items, scans=scans, **shipment)


async def get_delivery_options(order_id: str) -> Json:
    """Get whether a delivery needs a signature, and where it can be left or redirected."""
    options = ["neighbour", "pickup_point"]
    return _ran("get_delivery_options", order_id=order_id, signature_required=True, redirect_to=options, hold_days=7)


async def change_address(order_id: str, street: str, city: str, postcode: str) -> Json:
    """Change the delivery address of an order that has not shipped yet."""
    return _ran("change_address", order_id=order_id, address=f"{street}, {city} {postcode}")


async def cancel_order(order_id: str, reason: str) -> Json:
    """Cancel an order that has not shipped yet and release its payment."""
    return _ran("cancel_order", order_id=order_id, cancelled=True, reason=reason)


async def check_return(order_id: str) -> Json:
    """List an order's items with whether, until when and for how much each can be returned."""
    items = [
        {"sku": "KT-3105", "name": "Alder electric kettle", "paid": "49.00", "returnable_until": "2030-06-24"},
        {"sku": "CB-0418", "name": "Espresso beans, 1 kg", "paid": "21.50", "returnable_until": None},
    ]
    return _ran("check_return", order_id=order_id, delivered="2030-05-25", currency="GBP", items=items)


async def create_return(order_id: str, sku: str, reason: str) -> Json:
    """Open a return for one item of an order and email the customer a prepaid label."""
    return _ran("create_return", return_id="RMA-66041", order_id=order_id, sku=sku, refund="49.00", label="emailed")


async def get_refund_status(return_id: str) -> Json:
    """Get the status, method and expected timing of the refund for a return."""
    timing = {"inspection_working_days": 2, "bank_working_days": 5}
    return _ran("get_refund_status", return_id=return_id, status="awaiting_parcel", method="Visa 4417", **timing)


async def list_transactions() -> Json:
    """List the charges and refunds on the customer's account, newest first."""
    rows = [
        {
            "transaction_id": f"TX-{880400 - 37 * n}",
            "date": str(date(2030, 6, 3) - timedelta(days=3 * n)),
            "type": "refund" if n % 17 == 9 else "charge",
            "amount": f"{6 + n * 7 % 53}.{n * 25 % 100:02}",
            "currency": "GBP",
            "card": "Visa 4417",
            "description": GOODS[n % len(GOODS)],
        }
        for n in range(128)
    ]
    rows[64] |= {"amount": "14.90", "description": "Coffee Club annual membership"}
    return _ran("list_transactions", transactions=rows)


async def get_invoice(order_id: str) -> Json:
    """Get the VAT invoice for an order, with a link to download it."""
    link = "https://shop.example/invoices/INV-30977"
    return _ran("get_invoice", order_id=order_id, invoice="INV-30977", total="129.00", vat="21.50", link=link)


async def dispute_charge(transaction_id: str, reason: str) -> Json:
    """Open a dispute about one charge, for the finance team to review."""
    return _ran("dispute_charge", transaction_id=transaction_id, status="opened", reason=reason)


async def search_products(query: str) -> Json:
    """Search the catalogue by name or keyword. Gives each match's price and stock."""
    matches = [
        {"sku": "KT-5520", "name": "Brenna gooseneck kettle, steel", "price": "58.00", "in_stock": 14},
        {"sku": "KT-5521", "name": "Brenna gooseneck kettle, copper", "price": "72.00", "in_stock": 0},
        {"sku": "TH-0870", "name": "Brenna lid thermometer", "price": "12.00", "in_stock": 31},
    ]
    return _ran("search_products", query=query, matches=matches)


async def get_product(sku: str) -> Json:
    """Get a product's specifications, care instructions and warranty."""
    details = {"material": "18/10 stainless steel", "capacity_ml": 1000, "base_cm": 14, "warranty_years": 2}
    return _ran("get_product", sku=sku, hobs=["gas", "ceramic", "induction"], care="Hand wash only", **details)


async def get_restock_date(sku: str) -> Json:
    """Get the date when a product that is out of stock is expected back."""
    return _ran("get_restock_date", sku=sku, date="2030-07-01")
