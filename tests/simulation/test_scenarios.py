"""The scenario format and runner, with a scripted test double for the model."""

from pathlib import Path

import pytest

from multiagent import Team
from multiagent.models import ScriptedModel
from multiagent.records.errors import ConfigError
from multiagent.simulation import load_scenario, run_scenario

call = ScriptedModel.call
TEAM = """version: 1
name: shop
model: local
budget: {tokens: 20000, rounds: 20}
workers:
  orders: {role: orders}
  billing:
    description: Bills and disputes
    tools: [tools.py:get_bill]
"""
HEAD = "version: 1\nteam: team.yaml\nuser: u7\n"
ASK = HEAD + "turns:\n  - say: Where are orders A1001 and A1002?\n    expect:\n      "
CANCEL = HEAD + "turns:\n  - Cancel A1002\n  - Yes\nexpect:\n  "
TO_ORDERS = call("delegate", worker="orders", goal="Help")


@pytest.fixture(autouse=True)
def team():
    Path("tools.py").write_text("def get_bill(bill_id: str):\n    'A bill.'\n\ndef make(user):\n    return 1\n")
    Path("team.yaml").write_text(TEAM)


def scenario(text):
    Path("s.yaml").write_text(text, encoding="utf-8")
    return "s.yaml"


def looks_up():
    both = [call("get_order", order_id="A1001"), call("get_order", order_id="A1002")]
    return ScriptedModel([TO_ORDERS, both, "A1001 has Shipped."])


def cancels():
    return ScriptedModel([TO_ORDERS, call("cancel_order", order_id="A1002"), "Done."])


@pytest.mark.parametrize(
    ("right", "wrong", "actual"),
    [
        ("status: [answered, failed]", "status: needs_input", "answered"),
        ("handoffs: orders", "handoffs: [billing]", "orders"),
        ("handoffs: [orders]", "handoffs: []", "orders"),
        ("calls: [{get_order: {order_id: A1001}}]", "calls: [{get_order: {order_id: A1}}]", "order_id=A1001"),
        ("calls: [get_order, {get_order: {order_id: A1001}}]", "calls: [get_order, get_order, get_order]", "A1002"),
        ("no_calls: [list_orders]", "no_calls: [{get_order: {order_id: A1002}}]", "A1002"),
        ("failed_calls: []", "failed_calls: [get_order]", "A1001"),
        ("actions: []", "calls: []", "A1001"),
        ("approvals: []", "approvals: [cancel_order]", "none"),
        ("reply_has: [shipped, [x, Ａ1001]]", "reply_has: [shipped, late]", "has Shipped"),
        ("reply_lacks: late", "reply_lacks: SHIPPED", "has Shipped"),
        ("database_changed: false", "database_changed: true", "no change"),
        ("database: {query: SELECT 1 AS a, rows: [{a: 1}]}", "database: {query: SELECT 1 AS a, rows: []}", "'a': 1"),
        ("status: answered", "output: {total: 1}", "null"),
    ],
)
async def test_each_expectation_can_pass_and_fail(right, wrong, actual):
    assert (await run_scenario(scenario(ASK + right), model=looks_up())).failures == []
    (failure,) = (await run_scenario(scenario(ASK + wrong), model=looks_up())).failures
    assert failure.where == f"s.yaml:7: {wrong.partition(':')[0]}"
    assert actual in failure.actual


async def test_a_dead_model_does_not_pass_negative_checks():
    (failure,) = (await run_scenario(scenario(ASK + "actions: []"), model=ScriptedModel([]))).failures
    assert failure.actual.startswith("failed")


async def test_a_change_is_shown():
    (failure,) = (await run_scenario(scenario(CANCEL + "database_changed: false"), model=cancels())).failures
    assert "orders.A1002.status: processing -> cancelled" in failure.actual


async def test_fresh_data_each_time_and_the_teams_own_untouched():
    async with Team.from_file("team.yaml", model=cancels()) as team:
        await team.run("Cancel A1002", user="u7", conversation="c")
        assert (await team.run("Yes", user="u7", conversation="c")).actions
    before = {path: path.read_bytes() for path in Path(".multiagent").glob("*.db")}
    loaded = load_scenario(scenario(CANCEL + "actions: [cancel_order]"))
    assert [(await run_scenario(loaded, model=cancels())).failures for _ in range(2)] == [[], []]
    assert {path: path.read_bytes() for path in Path(".multiagent").glob("*.db")} == before


async def test_an_operator_cannot_stand_in_for_the_customer():
    text = HEAD + "turns: [Cancel A1002, {approve: cancel_order}]\nexpect: {status: answered}"
    (failure,) = (await run_scenario(scenario(text), model=cancels())).failures
    assert failure.actual == "cancel_order waiting for the customer"


@pytest.mark.parametrize(("permissions", "passes"), [("[billing]", True), ("[]", False)])
async def test_permissions_reach_the_team(permissions, passes):
    Path("tools.py").write_text(
        "from multiagent import tool\n@tool.read(permission='billing')\ndef get_bill(): return 1"
    )
    model = ScriptedModel([call("delegate", worker="billing", goal="Help"), call("get_bill"), "One."])
    trial = await run_scenario(scenario(f"{ASK}calls: get_bill\npermissions: {permissions}"), model=model)
    assert trial.passed is passes


def test_a_budget_replaces_only_the_limits_that_it_names():
    budget = load_scenario(scenario(ASK + "status: answered\nbudget: {rounds: 2}")).budget
    assert (budget.tokens, budget.rounds) == (20000, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "turns: [Hello]", "1: this scenario expects nothing"),
        (HEAD + "turns: [{say: Hello, expect: {}}]", "1: this scenario expects nothing"),
        (ASK + "reply_has: []", "7: .*at least 1"),
        (ASK + "reply_has: ['']", "7: .*is empty"),
        (ASK + "reply_has: ' '", "7: .*is empty"),
        (ASK + "status:", "7: .*status has no value"),
        (ASK + "status: anwsered", "7: .*'answered'"),
        (ASK + "no_calls: [cancel_ordr]", "7: .*Did you mean 'cancel_order'"),
        (ASK + "no_calls: [{cancel_order: {orderid: 1}}]", "7: .*Did you mean 'order_id'"),
        (ASK + "handoffs: [biling]", "7: .*Did you mean 'billing'"),
        (ASK + "database: [{query: SELECT * FROM ordres, rows: []}]", "7: .*no such table: ordres"),
        (ASK + "database: [{query: DELETE FROM refunds, rows: []}]", "7: .*readonly"),
        (ASK + "calls: []\nsetup: DROP TABLE gone", "8: .*no such table"),
        (HEAD + "turns:\n  - user: Hello", "5: .*Did you mean 'say'"),
        (HEAD + "turns:\n  - {say: Hello, approve: get_bill}", "5: .*exactly one of"),
        (ASK.replace("team.yaml", "taem.yaml") + "calls: []", "2: cannot read taem.yaml"),
    ],
)
def test_mistakes_are_refused_before_it_runs(text, message):
    with pytest.raises(ConfigError, match=f"^s.yaml:{message}"):
        load_scenario(scenario(text))


@pytest.mark.parametrize(
    ("key", "message"), [("database: {path: tools.py}", "`seed`"), ("deps: tools.py:make", "`deps`")]
)
def test_it_will_not_run_on_real_data(key, message):
    Path("team.yaml").write_text(f"version: 1\nworkers: {{a: {{description: A}}}}\n{key}")
    with pytest.raises(ConfigError, match=f"^s.yaml:2: .*{message}"):
        load_scenario(scenario(ASK + "status: answered"))
