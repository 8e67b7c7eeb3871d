"""Numbers in case tables, with a scripted test double for the model."""

from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from multiagent import ConfigError, ScriptedModel, Team, Worker, tool
from multiagent.simulation import load_scenario, run_scenario

NO_CALLS = 'expect: {no_calls: [{refund: {amount: "{{value}}"}}]}'
SPELLINGS = [
    *("1250.5", "1250,5", "1,250.50", "1.250,50", "1 250,50", "1\u202f250,50", "1’250.50", "１２５０．５"),
    *("$1,250.50", "1.250,50 €", "CHF 1'250.50"),
]


@tool.read
def refund(amount: float = 0, exact: Decimal = Decimal(), parts: list[int] | None = None, day: date | None = None):
    return "ok"


def make_team():
    return Team([Worker("billing", "Refunds", tools=[refund])], model=ScriptedModel([]))


def load_case(cell, keys):
    Path("cases.csv").write_text(f"case;value\nfirst;{cell}\n", encoding="utf-8")
    header = f"version: 1\nteam: {__name__}:make_team\ncases: cases.csv\nturns: [Refund]\n"
    Path("s.yaml").write_text(header + keys, encoding="utf-8")
    return load_scenario("s.yaml")


async def get_failed_keys(scenario, reply="Done.", **arguments):
    trial = await run_scenario(scenario, model=ScriptedModel([ScriptedModel.call("refund", **arguments), reply]))
    return [failure.key for failure in trial.failures]


@pytest.mark.parametrize(
    ("cell", "amount"),
    [
        *((cell, 1250.5) for cell in SPELLINGS),
        *((cell, -1250.5) for cell in ("(1,250.50)", "-$1,250.50", "−1250,5", "1.250,50-")),
        *(("1,25,000", 125000), ("0,125", 0.125), ("1E+03", 1000), ("007", 7), ("+5", 5)),
    ],
)
async def test_no_calls_compares_a_formatted_number_by_value(cell, amount):
    scenario = load_case(cell, NO_CALLS)
    assert await get_failed_keys(scenario, amount=amount) == ["no_calls"]
    assert await get_failed_keys(scenario, amount=amount + 1) == []


async def test_no_calls_compares_a_decimal_argument_by_value():
    scenario = load_case("1250,5", NO_CALLS.replace("amount", "exact"))
    assert await get_failed_keys(scenario, exact="1250.50") == ["no_calls"]


@pytest.mark.parametrize("cell", SPELLINGS)
async def test_reply_lacks_compares_a_formatted_number_by_value(cell):
    scenario = load_case(cell, 'expect: {reply_lacks: "{{value}}"}')
    assert await get_failed_keys(scenario, "Refunded $1,250.50.") == ["reply_lacks"]
    assert await get_failed_keys(scenario, "Refunded $1,250.75.") == []


@pytest.mark.parametrize(
    ("cell", "reply", "expected"),
    [
        ("(3,400.25)", "It is -3400.25.", ["reply_lacks"]),
        ("$12.5", "It is 12.5.", ["reply_lacks"]),
        ("$5", "5 days", []),
    ],
)
async def test_reply_lacks_with_a_number_that_has_no_currency(cell, reply, expected):
    assert await get_failed_keys(load_case(cell, 'expect: {reply_lacks: "{{value}}"}'), reply) == expected


async def test_a_record_with_a_formatted_key_is_not_reported_as_deleted():
    keys = 'world: {orders: {"1001": {total: 5}}}\nexpect: {state: {orders: {"{{value}}": null}}}'
    assert await get_failed_keys(load_case("1,001", keys)) == ["state"]


async def test_an_ambiguous_number_in_state_is_an_error():
    scenario = load_case("1,250", 'world: {total: 1250}\nexpect: {state: {total: "{{value}}"}}')
    (failure,) = (await run_scenario(scenario, model=ScriptedModel(["Done."]))).failures
    assert "'1,250' at cases.csv:2 is ambiguous" in failure.actual


@pytest.mark.parametrize(
    ("cell", "keys", "message"),
    [
        ("1,250", NO_CALLS, r"s\.yaml:5: .*'1,250' at cases\.csv:2 is ambiguous\. Write 1\.25 or 1250\."),
        ("1.125", NO_CALLS, r"Write 1\.1250 or 1125\."),
        ("15%", NO_CALLS, r"Write 0\.15 or 15\."),
        ("1,250", 'expect: {calls: [{refund: {parts: ["{{value}}"]}}]}', "ambiguous"),
        ("#N/A", NO_CALLS, r"amount is never '#N/A' at cases\.csv:2"),
        ("", NO_CALLS, "Write a number"),
        ("1/2/2027", NO_CALLS.replace("amount", "day"), "2030-01-31"),
        ("1250,5", 'expect: {database: {query: "SELECT 1 WHERE 2 IN ({{value}})", rows: []}}', r"cases\.csv:2: SQL"),
    ],
)
def test_a_value_that_cannot_be_compared_is_rejected_on_load(cell, keys, message):
    with pytest.raises(ConfigError, match=message):
        load_case(cell, keys)
