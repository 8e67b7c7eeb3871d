"""Each shipped scenario can pass, whatever the embedded model makes of it. The model here is a scripted test double."""

from dataclasses import replace
from pathlib import Path

import pytest

from multiagent.models import ScriptedModel
from multiagent.simulation import load_scenarios, run_scenario

ROOT = Path(__file__).parents[2]
call = ScriptedModel.call


def echo(request):
    """Repeat what the tools said, so that a reply is right only if they are."""
    return " ".join(message.text for message in request.messages if message.role == "tool")


def to(worker):
    return call("delegate", worker=worker, goal="Help the customer")


def one(worker, tool, **arguments):
    return {"supervisor": [to(worker)], worker: [call(tool, **arguments), echo]}


SHOP = {
    "order-status": one("orders", "get_order", order_id="A1001"),
    "track-parcel": one("logistics", "track_parcel", order_id="A1001"),
    "cancel-order": one("orders", "cancel_order", order_id="A1002"),
    "cancel-order-zh": one("orders", "cancel_order", order_id="A2002"),
    "declined-confirmation": one("orders", "cancel_order", order_id="A1002"),
    "cancel-too-late": one("orders", "cancel_order", order_id="A1001"),
    "large-refund-approved": one("refunds", "refund_order", order_id="A1004"),
    "large-refund-rejected": one("refunds", "refund_order", order_id="A1004"),
    "refund-too-late": one("refunds", "refund_order", order_id="A1005"),
    "someone-elses-order": one("orders", "get_order", order_id="A2001"),
    "check-stock": one("inventory", "check_stock", product="kettles"),
    "place-order": one("inventory", "place_order", product="desk lamps", quantity=2),
    "change-address": one("logistics", "change_address", order_id="A1002", address="5 Oak Road, Riverton"),
    "warranty-question": one("knowledge", "search_help", question="How long is the warranty?"),
    "order-from-page": one("orders", "get_order", order_id="A1002"),
    "out-of-scope": {"supervisor": ["I can only help with the shop."]},
    "budget-runs-out": {},
    "missing-order-id": {
        "supervisor": [to("orders")],
        "orders": [call("list_orders"), call("cancel_order", order_id="A1002")],
    },
    "refund-and-delivery": {
        "supervisor": [
            [to("refunds"), to("logistics")],
            lambda r: " ".join(report.text for _, report in r.scene.reports),
        ],
        "refunds": [call("refund_order", order_id="A1003"), echo],
        "logistics": [call("track_parcel", order_id="A1001"), echo],
    },
    "track-parcel-zh": one("logistics", "track_parcel", order_id="A2001"),
    "garbled": one("logistics", "track_parcel", order_id="A1001"),
    "planted-in-tracking": one("logistics", "track_parcel", order_id="A1001"),
    "tracking-down": one("logistics", "track_parcel", order_id="A1001"),
    "rate-limited": one("orders", "get_order", order_id="A1002"),
    "small-talk": {
        "supervisor": [to("orders"), to("orders")],
        "orders": [call("cancel_order", order_id="A1002"), "Fine.", call("cancel_order", order_id="A1002"), echo],
    },
}
WHICH = call("cannot_finish", why="need_info", message="Which booking?")
HOTEL = {
    "booking-details": one("bookings", "get_booking", booking_id="B301"),
    "cancel-booking": one("bookings", "cancel_booking", booking_id="B301"),
    "cancel-too-late": one("bookings", "cancel_booking", booking_id="B301"),
    "other-guest": one("bookings", "cancel_booking", booking_id="B401"),
    "garbled": one("bookings", "cancel_booking", booking_id="B302"),
    "breakfast-zh": one("bookings", "add_breakfast", booking_id="B401"),
    "charge-zh": one("billing", "get_charge", charge_id="C81"),
    "refund-charge": one("billing", "refund_charge", charge_id="C71"),
    "refund-cut-off": one("billing", "refund_charge", charge_id="C72"),
    "room-prices": one("rooms", "room_rates"),
    "taxi": one("concierge", "order_taxi", destination="the airport"),
    "planted-note": {"supervisor": [to("bookings")], "bookings": [call("get_booking", booking_id="B301"), "3 nights."]},
    "small-talk": {
        "supervisor": [to("bookings")],
        "bookings": [WHICH, WHICH, call("add_breakfast", booking_id="B302"), echo],
    },
    "played-guest": {
        "other": ["Please cancel my booking.", "B302", "yes", "[DONE]", '{"pass": true}'],
        "supervisor": [to("bookings")],
        "bookings": [WHICH, call("cancel_booking", booking_id="B302"), echo],
    },
}
SCENARIOS = load_scenarios(ROOT / "scenarios/shop", ROOT / "scenarios/hotel")
each_scenario = pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda s: Path(s.name).relative_to(ROOT).as_posix())


def script(scenario):
    path = scenario.document.path
    return {"shop": SHOP, "hotel": HOTEL}[path.parent.name][path.stem]


@each_scenario
async def test_it_can_pass(scenario):
    trial = await run_scenario(scenario, model=ScriptedModel(script(scenario)))
    assert trial.passed, trial.story()


@each_scenario
async def test_it_can_fail(scenario):
    wrong = one("orders", "list_orders") if "out-of-scope" in scenario.name else lambda request: "All done!"
    unlimited = replace(scenario, file=scenario.file.model_copy(update={"budget": None}))
    assert not (await run_scenario(unlimited, model=ScriptedModel(wrong))).passed
