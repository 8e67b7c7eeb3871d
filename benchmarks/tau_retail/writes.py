"""The retail tools that write. Their quirks are tau2-bench's, and its database hashes depend on them."""

from benchmarks.tau_retail.reads import entry, get_order_details, get_user_details, require
from multiagent import Context
from multiagent.records.base import Json

ITEM_MODIFIED = "pending (item modified)"
NOT_PENDING = "Non-pending order cannot be modified"
UNEQUAL = "The number of items to be exchanged should match"


def _order(ctx: Context, order_id: str, message: str, *statuses: str) -> Json:
    order = get_order_details(ctx, order_id)
    require(order["status"] in statuses, message)
    return order


def _method(ctx: Context, order: Json, method_id: str) -> Json:
    return entry(get_user_details(ctx, order["user_id"])["payment_methods"], method_id, "Payment method")


def _require_funds(method: Json, amount: float, purpose: str) -> None:
    enough = method["source"] != "gift_card" or method["balance"] >= amount
    require(enough, f"Insufficient gift card balance to pay for the {purpose}")


def _book(order: Json, kind: str, amount: float, method: Json) -> None:
    order["payment_history"].append({"transaction_type": kind, "amount": amount, "payment_method_id": method["id"]})
    if method["source"] == "gift_card":
        method["balance"] = round(method["balance"] + (amount if kind == "refund" else -amount), 2)


def _require_lines(order: Json, item_ids: list[str], message: str) -> None:
    held = [line["item_id"] for line in order["items"]]
    for item_id in item_ids:
        require(item_ids.count(item_id) <= held.count(item_id), message.format(item_id))


def line_of(order: Json, item_id: str) -> Json:
    lines: list[Json] = order["items"]
    return next(line for line in lines if line["item_id"] == item_id)


def swaps(
    ctx: Context, order: Json, old_ids: list[str], new_ids: list[str], *, differ: bool
) -> list[tuple[Json, Json]]:
    """Each order line, with the variant that is to replace it."""
    pairs = []
    for old, new in zip(old_ids, new_ids, strict=True):
        require(old != new or not differ, "The new item id should be different from the old item id")
        line = line_of(order, old)
        variant = entry(ctx.deps.db["products"][line["product_id"]]["variants"], new, "Variant")
        require(variant["available"], f"New item {new} not found or available")
        pairs.append((line, variant))
    return pairs


def difference(pairs: list[tuple[Json, Json]]) -> float:
    total = 0
    for line, variant in pairs:  # not sum(), which from Python 3.12 removes float noise that the hashes hold
        total += variant["price"] - line["price"]
    return total


def cancel_pending_order(ctx: Context, order_id: str, reason: str) -> Json:
    """Cancel a whole pending order and refund it. `reason` is "no longer needed" or "ordered by mistake"."""
    order = _order(ctx, order_id, "Non-pending order cannot be cancelled", "pending")
    require(reason in ("no longer needed", "ordered by mistake"), "Invalid reason")
    for paid in list(order["payment_history"]):  # earlier refunds too
        _book(order, "refund", paid["amount"], _method(ctx, order, paid["payment_method_id"]))
    order.update(status="cancelled", cancel_reason=reason)
    return order


def modify_pending_order_address(
    ctx: Context, order_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> Json:
    """Change where a pending order is sent."""
    order = _order(ctx, order_id, NOT_PENDING, "pending", ITEM_MODIFIED)
    order["address"].update(address1=address1, address2=address2, city=city, country=country, state=state, zip=zip)
    return order


def modify_user_address(
    ctx: Context, user_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> Json:
    """Change the address in the customer's profile. Orders keep theirs."""
    user = get_user_details(ctx, user_id)
    user["address"].update(address1=address1, address2=address2, city=city, country=country, state=state, zip=zip)
    return user


def modify_pending_order_payment(ctx: Context, order_id: str, payment_method_id: str) -> Json:
    """Pay for a pending order with another method. Possible once, and not after its items have changed."""
    order = _order(ctx, order_id, NOT_PENDING, "pending", ITEM_MODIFIED)
    method, ledger = _method(ctx, order, payment_method_id), order["payment_history"]
    kinds = [paid["transaction_type"] for paid in ledger]
    require(kinds == ["payment"], "There should be exactly one payment for a pending order")
    amount, old = ledger[0]["amount"], ledger[0]["payment_method_id"]
    require(old != payment_method_id, "The new payment method should be different from the current one")
    _require_funds(method, amount, "order")
    _book(order, "payment", amount, method)
    _book(order, "refund", amount, _method(ctx, order, old))
    return order


def modify_pending_order_items(
    ctx: Context, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
) -> Json:
    """Swap a pending order's items, pair by pair, for other variants of the same products. Once for each order."""
    order = _order(ctx, order_id, NOT_PENDING, "pending")
    _require_lines(order, item_ids, "{} not found")
    require(len(item_ids) == len(new_item_ids), UNEQUAL)
    pairs = swaps(ctx, order, item_ids, new_item_ids, differ=True)
    method, owed = _method(ctx, order, payment_method_id), difference(pairs)
    _require_funds(method, owed, "new item")
    _book(order, "payment" if owed > 0 else "refund", float(abs(owed)), method)
    for old, new in zip(item_ids, new_item_ids, strict=True):
        last = pairs[-1][1]  # upstream's fault: every line gets the last variant's price and options
        line_of(order, old).update(item_id=new, price=last["price"], options=dict(last["options"]))
    order["status"] = ITEM_MODIFIED
    return order


def exchange_delivered_order_items(
    ctx: Context, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
) -> Json:
    """Exchange delivered items, pair by pair, for variants of the same products. One exchange or return an order."""
    order = _order(ctx, order_id, "Non-delivered order cannot be exchanged", "delivered")
    _require_lines(order, item_ids, "Number of {} not found.")
    require(len(item_ids) == len(new_item_ids), f"{UNEQUAL}.")
    owed = round(difference(swaps(ctx, order, item_ids, new_item_ids, differ=False)), 2)
    _require_funds(_method(ctx, order, payment_method_id), owed, "price difference")
    order.update(
        status="exchange requested",
        exchange_items=sorted(item_ids),
        exchange_new_items=sorted(new_item_ids),
        exchange_payment_method_id=payment_method_id,
        exchange_price_difference=owed,
    )
    return order


def return_delivered_order_items(ctx: Context, order_id: str, item_ids: list[str], payment_method_id: str) -> Json:
    """Take delivered items back, refunding the method that paid or a gift card. One exchange or return an order."""
    order = _order(ctx, order_id, "Non-delivered order cannot be returned", "delivered")
    is_gift_card = _method(ctx, order, payment_method_id)["source"] == "gift_card"
    original = order["payment_history"][0]["payment_method_id"]
    require(is_gift_card or payment_method_id == original, "Payment method should be the original payment method")
    _require_lines(order, item_ids, "Some item not found")
    order.update(status="return requested", return_items=sorted(item_ids), return_payment_method_id=payment_method_id)
    return order
