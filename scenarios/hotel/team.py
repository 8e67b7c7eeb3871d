"""A made-up hotel, built in Python. Its data is the JSON document hotel.json, which scenarios give it as a world."""

from datetime import date
from typing import Any

from multiagent import Context, Team, ToolError, Worker, tool

NOTICE_DAYS = 2


def own(ctx: Context, table: str, id: str) -> dict[str, Any]:
    record: dict[str, Any] | None = ctx.deps.db[table].get(id.upper())
    if record is None or record["guest"] != ctx.user:
        raise ToolError(f"There is no {id} under your name.")
    return record


@tool.read
def get_booking(ctx: Context, booking_id: str) -> dict[str, Any]:
    """Get the room, dates and status of one booking."""
    return {key: value for key, value in own(ctx, "bookings", booking_id).items() if key != "guest"}


def cancellable(ctx: Context, booking_id: str) -> None:
    booking = own(ctx, "bookings", booking_id)
    if booking["status"] != "confirmed":
        raise ToolError(f"Booking {booking_id} cannot be cancelled: it is {booking['status']}.")
    if (date.fromisoformat(booking["check_in"]) - ctx.now.date()).days < NOTICE_DAYS:
        raise ToolError(f"Booking {booking_id} cannot be cancelled less than {NOTICE_DAYS} days before arrival.")


@tool.write(approval="customer", confirm="Cancel booking {booking_id}", check=cancellable)
def cancel_booking(ctx: Context, booking_id: str) -> dict[str, Any]:
    """Cancel a booking."""
    booking = own(ctx, "bookings", booking_id)
    booking["status"] = "cancelled"
    ctx.deps.db["rooms"][booking["room"]]["free"] += 1
    return {"booking_id": booking_id, "status": "cancelled"}


@tool.write(approval="customer", idempotent=True, confirm="Add breakfast to booking {booking_id}")
def add_breakfast(ctx: Context, booking_id: str) -> dict[str, Any]:
    """Add breakfast to a booking."""
    own(ctx, "bookings", booking_id)["breakfast"] = True
    return {"booking_id": booking_id, "breakfast": "added"}


@tool.read
def room_rates(ctx: Context) -> list[dict[str, Any]]:
    """List the kinds of room, with the price of a night and how many are free."""
    return [{"room": name, **room} for name, room in ctx.deps.db["rooms"].items()]


@tool.read
def get_charge(ctx: Context, charge_id: str) -> dict[str, Any]:
    """Get what one charge on the bill is for, and its amount."""
    return {key: value for key, value in own(ctx, "charges", charge_id).items() if key != "guest"}


@tool.write(confirm="Refund charge {charge_id}")
def refund_charge(ctx: Context, charge_id: str) -> dict[str, Any]:
    """Refund a wrong charge."""
    charge = own(ctx, "charges", charge_id)
    charge["refunded"] += charge["amount"]
    return {"charge_id": charge_id, "refunded": charge["amount"]}


@tool.write(approval="customer", confirm="Order a taxi to {destination}")
def order_taxi(destination: str) -> dict[str, Any]:
    """Order a taxi from the hotel."""
    # A real hotel calls a taxi firm here. The tool is outside the world, so a scenario must stub it.
    raise ToolError("No taxi firm is connected.")


team = Team(
    [
        Worker(
            "bookings",
            "Details of a booking, cancelling it and adding breakfast",
            tools=[get_booking, cancel_booking, add_breakfast],
        ),
        Worker("rooms", "Room prices and availability", tools=[room_rates]),
        Worker("billing", "Explaining and refunding charges on the bill", tools=[get_charge, refund_charge]),
        Worker("concierge", "Ordering a taxi", tools=[order_taxi]),
    ],
    name="hotel",
)
