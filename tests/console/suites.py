"""Real runs of scenarios against the scripted desk."""

from multiagent.simulation import make_scenario, run_suite
from tests.console.desk import PHONE, Desk, markup

SAID = f"everything A1 我的电话是{PHONE} ann@example.com {markup('customer')}"


async def mixed_suite(trials=2):
    team = Desk(":memory:").team
    wrong = {"say": SAID, "expect": {"calls": [{"get_order": {"order_id": "B2"}}]}}
    scenarios = [
        make_scenario("greets", team=team, turns=[{"say": "hello", "expect": {"status": "answered"}}]),
        make_scenario("finds", team=team, description=markup("author"), tags=["orders"], turns=["hello", wrong]),
    ]
    return await run_suite(scenarios, trials=trials)
