"""The shop's roles, on a real database."""

import asyncio
from pathlib import Path

import pytest

from multiagent import Context, ToolError
from multiagent.files import Database, Deps, load_role
from multiagent.files.code import load_object
from multiagent.simulation import run_scenario

ROOT = Path(__file__).parents[2]


@pytest.mark.integration
async def test_the_demo_on_the_embedded_model():
    trial = await run_scenario(ROOT / "scenarios/shop/refund-and-delivery.yaml", model="local")
    assert trial.passed, "\n".join(map(str, trial.failures))


@pytest.fixture
def db():
    return Database(Path("shop.db"), seed=ROOT / "roles/shop.sql")


@pytest.fixture
def use(db):
    def use(name, user="u7", **arguments):
        role, _, tool = name.partition(".")
        return load_object(f"{role}/tools.py:{tool}", ROOT / "roles")(Context(user=user, deps=Deps(db)), **arguments)

    return use


@pytest.mark.parametrize("user", ["u7", None, "u8' OR '1'='1"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("orders.get_order", {"order_id": "A2001"}),
        ("orders.cancel_order", {"order_id": "A2002"}),
        ("refunds.refund_order", {"order_id": "A2003"}),
        ("refunds.get_refund", {"order_id": "A2003"}),
        ("logistics.track_parcel", {"order_id": "A2001"}),
        ("logistics.change_address", {"order_id": "A2002", "address": "Elsewhere"}),
    ],
)
def test_only_its_owner_reaches_an_order(db, use, user, name, arguments):
    db.query("SELECT 1")  # which makes the file
    before = db.path.read_bytes()
    with pytest.raises(ToolError, match="no order"):
        use(name, user, **arguments)
    assert db.path.read_bytes() == before
    assert use(name, "u8", **arguments)["order_id"] == arguments["order_id"]


def test_lists_and_purchases_are_the_customers_own(use):
    assert [order["order_id"] for order in use("orders.list_orders", "u8")] == ["A2001", "A2002", "A2003"]
    assert use("orders.list_orders", None) == []
    with pytest.raises(ToolError, match="no delivery address"):
        use("inventory.place_order", None, product="kettle")


async def test_racing_writes_pay_once_and_never_oversell(db, use):
    async def successes(name, **arguments):
        attempts = [asyncio.to_thread(use, name, **arguments) for _ in range(8)]
        results = await asyncio.gather(*attempts, return_exceptions=True)
        assert all(isinstance(result, dict | ToolError) for result in results)
        return sum(isinstance(result, dict) for result in results)

    assert await successes("refunds.refund_order", order_id="a1003") == 1
    assert await successes("inventory.place_order", product="耳机") == 3
    assert db.query("SELECT order_id, amount FROM refunds") == [{"order_id": "A1003", "amount": 49}]


def test_roles_load_by_name():
    assert load_role("orders", name="sales").name == "sales"
