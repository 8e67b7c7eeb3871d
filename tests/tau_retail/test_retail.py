"""Every model here is a test double, so these tests say nothing of a real model's score."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from retail_double import Double, call, gold_double, gold_script, recorded_script

from benchmarks.tau_retail.__main__ import NOTICE, main
from benchmarks.tau_retail.tasks import Retail
from benchmarks.tau_retail.verify import database_hash, verify
from multiagent import ConfigError
from multiagent.records.events import ToolEnd
from multiagent.simulation import SuiteResult, run_scenario

ROOT = Path(__file__).parents[2]
LOGINS = ("find_user_id_by_email", "find_user_id_by_name_zip")


@pytest.fixture(scope="module")
def retail(outside_data):
    return Retail(outside_data / "tau-retail")


def linked(retail, folder, *names):
    for name in ("db.json", "policy.md", "tasks.json", *names):
        (folder / name).symlink_to(retail.folder / name)
    return folder


def recordings(retail):
    return [json.loads(line) for line in (retail.folder / "conversations.jsonl").read_bytes().splitlines()]


def calls_in(trial):
    return [event.call for event in trial.events if isinstance(event, ToolEnd)]


async def play(retail, key, script):
    model = Double({key: script}, {key: [retail.customers[key]["goal"]]}).model()
    return await run_scenario(retail.scenarios(model, [key])[key])


async def test_gold_actions_and_recorded_conversations_agree_with_upstream(retail):
    found = await verify(retail)
    assert found.disagreements == []
    assert (found.tasks, found.actions, found.verdicts.count(True), found.verdicts.count(False)) == (74, 365, 61, 11)
    with retail.world.fresh() as db:
        expected = json.loads((retail.folder / "expected.json").read_bytes())
        assert database_hash(retail.world.snapshot(db)) == expected["initial_db_hash"]


async def test_verifying_notices_a_wrong_result_hash_and_verdict(retail, tmp_path):
    recorded = recordings(retail)[0]
    key, expected = recorded["task_id"], json.loads((retail.folder / "expected.json").read_bytes())
    expected["tasks"][key]["db_hash"] = expected["tasks"][key]["actions"][0]["content"] = "other"
    (tmp_path / "expected.json").write_text(json.dumps(expected))
    (tmp_path / "conversations.jsonl").write_text(json.dumps(recorded | {"db_match": not recorded["db_match"]}))
    broken = Retail(linked(retail, tmp_path))
    broken.gold = {key: broken.gold[key]}
    result, hashed, verdict = (await verify(broken)).disagreements
    assert "result" in result and "hash" in hashed and "verdict" in verdict


def test_recorded_calls_get_their_recorded_results(retail):
    compared = 0
    for recorded in recordings(retail):
        results = {message["id"]: message["content"] for message in recorded["messages"] if "id" in message}
        with retail.world.fresh() as db:
            for each in (each for message in recorded["messages"] for each in message.get("tool_calls") or ()):
                assert retail.perform(db, each) == results[each["id"]]
                compared += 1
    assert compared == 555


async def test_recorded_conversations_keep_their_verdicts_through_the_team(retail):
    unauthenticated = 0
    for recorded in recordings(retail):
        key, script = recorded["task_id"], recorded_script(recorded["messages"])
        made = [each for _, calls in script for each in calls]
        if made[0]["name"] not in LOGINS:
            unauthenticated += 1  # it logs in late, which is against the policy and which the team would refuse
            script[0][1].insert(0, next(each for each in made if each["name"] in LOGINS))
        trial = await play(retail, key, script)
        assert {failure.key for failure in trial.failures} == (set() if recorded["db_match"] else {"check"}), key
    assert unauthenticated == 4


def test_one_command_passes_every_task_against_a_double_that_plays_gold_actions(retail, tmp_path):
    report = tmp_path / "report.json"
    command = [sys.executable, "-m", "benchmarks.tau_retail", retail.folder, "--model", "openai-chat:test-double"]
    with gold_double(retail).serving() as url:
        env = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
        done = subprocess.run([*command, "--report", report], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "74 passed, 0 failed" in done.stdout and NOTICE in done.stdout
    trials = SuiteResult.model_validate_json(report.read_bytes()).trials
    # Three gold look-ups are of a product id that exists nowhere, and one gold exchange fails upstream too.
    refused = {(t.scenario, each.tool) for t in trials for each in calls_in(t) if each.outcome == "refused"}
    invented = {(f"retail-{key}", "get_product_details") for key in (2, 3, 4)}
    assert refused == {*invented, ("retail-105", "exchange_delivered_order_items")}
    assert {each.approved_by for t in trials for each in calls_in(t) if each.writes and each.outcome == "ok"} == {
        "customer"
    }
    assert {t.scenario for t in trials if t.turns[-1].result.status == "escalated"} == {
        f"retail-{key}" for key, gold in retail.gold.items() if any("transfer" in each["name"] for each in gold)
    }


def test_upstreams_three_files_are_enough_for_pass_k(retail, tmp_path, monkeypatch, capsys):
    double = gold_double(retail)
    del double.scripts["1"][-1]  # its write
    arguments = [str(linked(retail, tmp_path)), "--model", "openai-chat:test-double", "--trials", "2"]
    monkeypatch.setattr(sys, "argv", ["", *arguments, "--tasks", "0", "1"])
    with double.serving() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        assert main() == 1
    shown = capsys.readouterr().out
    assert "50%" in next(line for line in shown.splitlines() if "pass^2" in line)
    assert 'should be "exchange requested"' in " ".join(shown.split())


async def test_a_conversation_is_with_one_authenticated_customer(retail):
    (_, looks), (_, [exchange]) = gold_script(retail, "0")
    with retail.world.fresh() as db:
        other = next(user for user in db["users"].values() if user["orders"] and user["address"]["zip"] != "19122")
    own = call("get_order_details", order_id=exchange["arguments"]["order_id"])
    theirs = [
        call("find_user_id_by_email", email=other["email"]),
        call("get_user_details", user_id=other["user_id"]),
        call("cancel_pending_order", order_id=other["orders"][0], reason="no longer needed"),
    ]
    text = f"{own['arguments']['order_id']} {other['user_id']} {other['orders'][0]}"
    early, _, late, *others = calls_in(await play(retail, "0", [(text, [own, looks[0], own, *theirs])]))
    assert "Authenticate" in early.result and late.outcome == "ok"
    assert ["another customer" in each.result for each in others] == [True] * 3


async def test_nothing_is_written_until_the_customer_says_yes(retail):
    script = gold_script(retail, "0")
    double = Double({"0": script}, {"0": [retail.customers["0"]["goal"]]})
    scenario = retail.scenarios(double.model(), ["0"])["0"]
    scenario.file.customer = scenario.file.customer.model_copy(update={"max_turns": 2})
    trial = await run_scenario(scenario)
    reply = trial.turns[-1].result.reply
    assert "Exchange items of order #W2378156" in reply and "you get back $16.63" in reply and "only once" in reply
    assert 'status is "delivered"' in trial.failures[0].actual


def test_a_payment_change_then_a_cancellation_refunds_every_entry(retail):
    with retail.world.fresh() as db:
        order, card = next(
            (order, method)
            for order in db["orders"].values()
            for method in db["users"][order["user_id"]]["payment_methods"].values()
            if order["status"] == "pending" and len(ledger := order["payment_history"]) == 1
            if method["id"] != ledger[0]["payment_method_id"] and method.get("balance", 0) >= ledger[0]["amount"]
        )
        balance, amount = card["balance"], order["payment_history"][0]["amount"]
        change = call("modify_pending_order_payment", order_id=order["order_id"], payment_method_id=card["id"])
        retail.perform(db, change)
        assert card["balance"] == round(balance - amount, 2)
        assert "exactly one payment" in retail.perform(db, change)
        retail.perform(db, call("cancel_pending_order", order_id=order["order_id"], reason="no longer needed"))
    assert [paid["transaction_type"] for paid in order["payment_history"]] == ["payment"] * 2 + ["refund"] * 4
    assert card["balance"] == balance


@pytest.mark.parametrize(
    ("expression", "result"),
    [("2 + 2", "4.0"), (" -(1 + 2) / 7", "-0.43"), ("2**3 // 3", "2.0")]
    + [(bad, "Error: ") for bad in ("9**9**9**9", "1/0", "1 +", "()", "...", "1(2)", "x", "", "1+" * 999 + "1")],
)
def test_calculate(retail, expression, result):
    assert retail.perform({}, call("calculate", expression=expression)).startswith(result)


def test_without_data_the_command_says_why(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MULTIAGENT_TEST_DATA", str(tmp_path))
    for arguments, code in (([], 0), (["--short"], 0), ([str(tmp_path)], 2)):
        monkeypatch.setattr(sys, "argv", ["", *arguments])
        assert main() == code
        assert "has no expected.json" in capsys.readouterr().out


def test_wrong_data_is_named(retail, tmp_path):
    (tmp_path / "db.json").write_text("[]")
    with pytest.raises(ConfigError, match=r"db\.json is not as in"):
        Retail(tmp_path)
    with pytest.raises(ConfigError, match="task"):
        retail.scenarios("openai-chat:never-called", ["999"])
