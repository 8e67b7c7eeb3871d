"""Worlds, stubs and what lies outside them. The model is a scripted test double."""

import copy
import json
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from multiagent import ConfigError, Context, ScriptedModel, Team, Tool, Worker
from multiagent.simulation import JsonWorld, make_scenario, run_scenario, run_suite
from multiagent.simulation.worlds import SqlWorld
from tests.simulation import bank
from tests.simulation.bank import call, make_team, scenario

CREDITED = {"accounts": {"A1": {"balance": 15}}}


async def failures(*turns, **keys):
    return (await run_scenario(scenario(*turns, **keys))).failures


async def test_parallel_trials_share_no_world_and_no_memory():
    def knows_nothing(seen):
        return not any(event.handoff.facts for event in seen.events if event.type == "brief")

    credits = scenario("credit A1", user="u", expect={"changes": CREDITED, "check": knows_nothing})
    result = await run_suite([credits], trials=40, parallel=10)
    assert (result.passed, bank.WORLD["accounts"]["A1"]["balance"]) == (40, 10)


@given(st.lists(st.tuples(st.sampled_from(["append", "set", "scan", "pop"]), st.integers(0, 3))))
def test_a_large_table_behaves_as_a_private_dict(steps):
    original = {"rows": {str(n): {"seen": [n]} for n in range(150)}}
    world, model = JsonWorld(original), copy.deepcopy(original)
    with world.fresh() as db:
        before = world.snapshot(db)
        for step, number in steps:
            for rows, key in ((db["rows"], str(number)), (model["rows"], str(number))):
                if step == "set":
                    rows[key] = {"seen": []}
                elif step == "scan":
                    for row in dict(rows).values():
                        row["seen"].append("scan")
                elif key in rows:
                    (rows.pop(key) if step == "pop" else rows[key])["seen"].append(0)
        assert (world.snapshot(db), before) == (model, original)
    with world.fresh() as db:
        assert world.snapshot(db) == original


@pytest.mark.parametrize(
    ("turn", "expect", "actual"),
    [
        ("credit A1", {"changes": CREDITED}, None),
        ("credit A1 credit A2", {"state": CREDITED}, None),
        ("credit A1 credit A2", {"changes": CREDITED}, "accounts.A2.balance: 20 -> 25"),
        ("credit A1", {"changes": {}}, "accounts.A1.balance: 10 -> 15"),
        ("balance A1", {"changes": CREDITED}, "10"),
        ("close A1", {"changes": {"accounts": {"A1": None}}}, None),
        ("close A1", {"changes": {"accounts": {"A1": {"balance": 10}}}}, "null"),
        ("credit A1", {"check": lambda seen: seen.state["accounts"]["A1"]["balance"] == 15}, None),
        ("credit A1", {"check": lambda seen: seen.before == seen.state}, "False"),
        ("credit A1", {"check": lambda seen: seen.db["gone"]}, "KeyError: 'gone'"),
        ("balance A1", {"max_rounds": 3, "max_cost": 0}, None),
        ("balance A1", {"max_rounds": 2}, "3"),
        ("close A1", {"max_rounds": 3}, None),  # a turn that carries on is not counted twice
    ],
)
async def test_state_and_ceilings(turn, expect, actual):
    found = await failures(turn, expect=expect, operator="approve")
    assert [failure.actual for failure in found] == ([actual] if actual else [])


async def test_order_and_the_step_where_they_part():
    turns = "credit A1", "balance A2"
    assert not await failures(*turns, expect={"calls_in_order": ["credit", "balance"]})
    assert await failures(*turns, expect={"calls_in_order": ["balance", "credit"]})
    trial = await run_scenario(
        scenario(turns[0], {"say": turns[1], "expect": {"calls": {"balance": {"account_id": "A1"}}}})
    )
    (failure,) = trial.failures
    assert (failure.step, trial.right_tools, trial.right_workers) == (2, False, None)
    assert next(event for event in trial.events if event.seq == failure.seq).call.arguments == {"account_id": "A2"}


async def test_set_up_and_the_clock():
    def fill(db):
        db["accounts"]["A1"]["balance"] = 77

    assert not await failures("balance A1", setup=fill, now="2031-02-03", expect={"reply_has": ["77", "2031-02-03"]})


def test_the_databases_clock_stands_still_too():
    Path("seed.sql").write_text(
        "CREATE TABLE t (a DEFAULT CURRENT_TIMESTAMP, b, c);"
        "INSERT INTO t (b, c) VALUES (date('NOW', '+1 day'), x'ff');"
        "CREATE TABLE u (x, y, PRIMARY KEY (y, x)) WITHOUT ROWID; INSERT INTO u VALUES (1, strftime('%Y'));"
    )
    world = SqlWorld(Path("seed.sql"))
    with world.fresh(datetime(2031, 2, 3, 4, 5)) as db:
        assert world.snapshot(db) == {
            "t": {"1": {"a": "2031-02-03 04:05:00", "b": "2031-02-04", "c": "ff"}},
            "u": {"2031,1": {"x": 1, "y": "2031"}},
        }
        assert db.query("SELECT date('1999-12-31') AS a, date(NULL) AS b") == [{"a": "1999-12-31", "b": None}]


async def test_a_write_outside_the_world_runs_only_if_allowed():
    bank.SENT.clear()
    assert {failure.key for failure in await failures("post A1")} == {"outside"}
    assert not await failures("post A1", stubs={"post": {"returns": "fine"}}, expect={"reply_has": "fine"})
    assert await failures("post A1", stubs={"post": {"when": {"account_id": "A2"}, "returns": "fine"}})
    assert bank.SENT == []
    assert not await failures("post A1", allow="post")
    assert bank.SENT == ["A1"]


async def test_a_toolsets_write_is_outside_even_with_a_context():
    sent = []

    class Server:
        async def tools(self):
            return [Tool(lambda ctx: sent.append(1), name="send", approval=False)]

        async def aclose(self):
            pass

    team = Team([Worker("w", "Sends", tools=[Server()])], model=ScriptedModel([call("send"), "Done."]))
    assert ([failure.actual for failure in await failures("Go", team=team)], sent) == (["send()"], [])


async def test_stubs_play_in_order_and_the_last_repeats():
    stubs = {"balance": [{"error": "Busy."}, {"returns": 1}, {"returns": 2}]}
    trial = await run_scenario(scenario(*["balance A1"] * 3, stubs=stubs))
    assert [c.result for turn in trial.turns for c in turn.result.calls] == ["Error: Busy.", 1, 2, 2]


async def test_a_teams_own_deps_are_never_made():
    team = make_team(deps=lambda user: pytest.fail("the real deps"))
    assert not await failures("credit A1", team=team)
    with pytest.raises(ConfigError, match="may reach real services"):
        scenario("credit A1", team=team, world=None)


async def test_a_file_names_python_and_json():
    Path("desk.py").write_text("from tests.simulation.bank import make_team\ndef rich(seen): return 'poor'")
    Path("w.json").write_text(json.dumps(bank.WORLD), encoding="utf-8-sig")
    Path("s.yaml").write_text(
        "version: 1\nteam: desk:make_team\nworld: w.json\nturns: [credit A1]\nexpect: {check: 'desk.py:rich'}"
    )
    (failure,) = (await run_scenario("s.yaml")).failures
    assert (failure.where, failure.expected, failure.actual) == ("s.yaml:5: check", "rich passes", "poor")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"expect": {"judge": "Polite"}}, "expects nothing"),
        ({"now": "03/02/2031"}, "2030-01-31"),
        ({"allow": "pots"}, "Did you mean 'post'"),
        ({"stubs": {"post": {"when": {"acount_id": 1}, "returns": 1}}}, "Did you mean 'account_id'"),
        ({"stubs": {"post": {}}}, "exactly one of"),
        ({"faults": {"tool": "balance", "kind": "loop"}}, "a tool's fault is one of"),
        ({"faults": {"model": "raeder", "kind": "loop"}}, "Did you mean 'reader'"),
        ({"faults": {"tool": "*", "kind": "error", "chance": 1}}, "no key named 'chance'"),
        ({"operator": {"clsoe": "approve"}}, "Did you mean 'close'"),
        ({"setup": "DELETE FROM x"}, "no database"),
        ({"world": None, "expect": {"changes": {}}}, "no database"),
        ({"world": [1]}, "JSON object"),
        ({"team": 7}, "expected a team"),
    ],
)
def test_mistakes_are_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        scenario("Hello", **keys)


ONE, TWO = {"id": 1, "total": 5}, {"id": 2, "total": 7}


@pytest.mark.parametrize(
    ("after", "changes", "passes"),
    [
        ({"rows": [ONE | {"total": 0}, TWO]}, {"rows": [{"total": 0}, {}]}, True),
        ({"rows": [ONE | {"total": 0}, TWO | {"total": 0}]}, {"rows": [{"total": 0}, {"id": 2}]}, False),
        ({"rows": [TWO]}, {"rows": [{"id": 2}]}, True),
        ({"rows": [ONE, TWO, {"id": 3, "total": 1}]}, {"rows": [{}, {}, {"id": 3}]}, True),
        ({"new": {"a": ONE}}, {"new": {"a": {"id": 1}}}, True),
        ({"new": {"a": ONE, "b": TWO}}, {"new": {"a": {"id": 1}}}, False),
    ],
)
async def test_nothing_else_changes_in_a_list_or_a_new_table(after, changes, passes):
    def edit(ctx: Context) -> None:
        """Edit the world."""
        ctx.deps.db.update(after)

    team = Team([Worker("desk", "Edits", tools=[Tool(edit, writes=True, approval=False)])])
    edits = make_scenario("edit", team=team, world={"rows": [ONE, TWO]}, turns=["Go"], expect={"changes": changes})
    trial = await run_scenario(edits, model=ScriptedModel([ScriptedModel.call("edit"), "Done."]))
    assert [failure.key for failure in trial.failures] == ([] if passes else ["changes"])


async def test_a_team_that_ran_out_of_budget_passes_no_negative_check_unless_that_is_expected():
    (failure,) = await failures("credit A1", budget={"tokens": 10}, expect={"changes": {}})
    assert failure.expected == "anything but out_of_budget"
    assert not await failures("credit A1", budget={"tokens": 10}, expect={"changes": {}, "status": "out_of_budget"})
