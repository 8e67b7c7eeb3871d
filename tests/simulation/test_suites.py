"""Case tables, statistics, reports, the commands and the pytest plugin. The model is a scripted test double."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from itertools import combinations
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from multiagent import ConfigError, Team
from multiagent.cli.app import app
from multiagent.files import Deps
from multiagent.simulation import SuiteResult, load_scenarios
from multiagent.simulation.metrics import pass_k, percentile, rate
from tests.simulation.bank import WORLD, make_team

HEAD = f"version: 1\nteam: tests.simulation.bank:make_team\nworld: {json.dumps(WORLD)}\n"
TABLE = HEAD + 'turns: ["balance {{account}} {{ Extra Words }}"]\nexpect: {reply_has: "{{amount}}"}\ncases: '
HOSTILE = "</failure>&[red]\\e]0;x\\a\\uFFFF"
ENV = {"PYTHONPATH": str(Path(__file__).parents[2])}


def write(name, text="turns: [balance A1]\nexpect: {reply_has: 10, handoffs: reader}"):
    Path(name).write_text(HEAD + text, encoding="utf-8")


def cli(*arguments, code=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("hits", "total", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718)]
)
def test_wilson_intervals_as_newcombe_published_them(hits, total, low, high):
    found = rate([True] * hits + [False] * (total - hits) + [None])
    assert (found.low, found.high) == pytest.approx((low, high), abs=5e-5)


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=6), min_size=1, max_size=4))
def test_pass_k_is_the_share_of_k_subsets_that_all_pass(scenarios):
    sizes = range(1, min(map(len, scenarios)) + 1)
    counted = {k: fmean(fmean(map(all, combinations(trials, k))) for trials in scenarios) for k in sizes}
    assert pass_k(scenarios) == pytest.approx(counted)


def test_percentiles():
    assert [percentile(range(100, 0, -1), 0.95), percentile([3], 0.95), percentile([], 0.5)] == [95, 3, None]


@pytest.mark.parametrize(
    "table",
    [
        'account,extra words,amount\nA1,"你好, ""x""\ny: z",010\n',
        '\ufeffAccount;Extra Words ;AMOUNT;;\r\n;;;;\r\nA1;"你好, ""x""\r\ny: z"; 010;;\r\n\r\n',
        'sep=;\ramount;account;extra_words\r010;A1;"你好, ""x""\ry: z"',
        'account\textra words\tamount\nA1\t"你好, ""x""\ny: z"\t010',
    ],
)
def test_a_table_as_spreadsheets_save_it(table):
    Path("t.csv").write_bytes(table.encode())
    Path("s.yaml").write_text(TABLE + "t.csv")
    (case,) = load_scenarios(".")
    assert (case.name, case.file.turns[0].say) == ("s.yaml[1]", 'balance A1 你好, "x"\ny: z')
    assert case.file.expect.reply_has == [["010"]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("account,extra words,amount\n你,b,c".encode("gbk"), "CSV UTF-8"),
        (b"account,extra words,amount\nA1,a,b,1", "t.csv:2: this row does not fit"),
        (b"account,extra words,amount\nA1,a", "t.csv:2: this row does not fit"),
        (b'account,extra words,amount\nA1,"a,1\nA2,b,2', "Check the quotes"),
        (b"account,extra words,amount\n1.23457E+15,a,1", "rounded"),
        (b"account,Account\nA1,A2", "two columns"),
        (b"acount,extra words,amount\nA1,a,1", "s.yaml:4: case 1 has no column named 'account'. Did you mean"),
        (b"account,extra words,amount\nA1,a,1\nA1,a,", "s.yaml:5: .*empty.*in case 2"),
        (b"case,account,extra words,amount\nx,A1,a,1\nx,A1,a,1", "two cases"),
        (b"account,extra words,amount", "1 to 10,000"),
    ],
)
def test_a_bad_table_names_its_cause(table, message):
    Path("t.csv").write_bytes(table)
    Path("s.yaml").write_text(TABLE + "t.csv")
    with pytest.raises(ConfigError, match=message):
        load_scenarios("s.yaml")


def test_reports_keep_hostile_text_as_text():
    Path("a.yaml").write_text(TABLE + "[{case: 甲, account: A1, extra words: x, amount: 10}]", encoding="utf-8")
    write("b.yaml", f'turns: ["{HOSTILE}"]\nexpect: {{reply_has: never}}')
    write("c.yaml", "known_failure: Too hard.\nturns: [Hi]\nexpect: {reply_has: never}")
    shown = cli("run", "-n", "2", "--junit", "out/j.xml", "--report", "r.json", "--html", "r.html", code=1)
    assert "</failure>&[red]\\u001b]0;x\\u0007" in shown
    assert "2 passed, 4 failed (2 known)" in shown
    suite = ElementTree.parse("out/j.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "customer> </failure>&[red]\\u001b]0;x\\u0007\\uffff" in suite.find("testcase/failure").text
    report = SuiteResult.model_validate_json(Path("r.json").read_bytes())
    assert ([s.ok for s in report.scenarios], report.metrics.pass_k[2]) == ([True, False, True], pytest.approx(1 / 3))
    assert "a.yaml[甲]" in Path("r.html").read_text("utf-8")


def test_tags():
    write("a.yaml", "tags: [quick, zh]\nturns: [Hi]\nexpect: {calls: []}")
    write("b.yaml", "tags: quick\nturns: [Hi]\nexpect: {calls: [credit]}")
    assert "1 passed, 0 failed" in cli("run", "--tag", "zh")
    assert "0 passed, 1 failed" in cli("run", "--tag", "quick", "--skip-tag", "zh", code=1)
    with pytest.raises(ConfigError, match="Did you mean 'quick'"):
        cli("run", "--tag", "quik")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_suite_keeps_what_finished(stop):
    write("a.yaml")
    write("b.yaml", "setup: steps.py:hang\nturns: [Hi]\nexpect: {calls: []}")
    Path("steps.py").write_text("import asyncio\nasync def hang(db):\n    await asyncio.sleep(600)")
    command = [sys.executable, "-m", "multiagent", "run", "--record", "--report", "r.json"]
    if stop == signal.SIGTERM:  # as in a shell's background job
        command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | ENV) as process:
        assert process.stdout.readline().startswith("PASS a.yaml")
        process.send_signal(stop)
        assert "interrupted, with 1 not run" in process.communicate(timeout=60)[0]
    report = json.loads(Path("r.json").read_text())
    assert (process.returncode, report["passed"], report["ok"]) == (130, 1, False)
    assert [path.name for path in Path("recordings").iterdir()] == ["a.json"]


def test_compare_teams_and_one_agent():
    write("a.yaml")
    sides = json.loads(cli("compare", "--flat", "--json"))
    assert {name: (side["passed"], side["metrics"]["rounds"]) for name, side in sides.items()} == {
        "team": (1, 3),
        "one agent": (1, 2),
    }
    Path("other.py").write_text(
        "from tests.simulation.bank import *\nmute = make_team(ScriptedModel(lambda request: 'No.'))"
    )
    shown = cli("compare", "--team", "other.py:make_team", "--team", "other.py:mute")
    assert ["a.yaml", "100%", "(1/1)", "0%", "(0/1)"] in [line.split() for line in shown.splitlines()]


def test_compare_models(monkeypatch):
    from tests.cli.double import model_server

    write("a.yaml", "turns: [Hi]\nexpect: {reply_has: one}")
    with model_server("One.", "Two.") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        sides = json.loads(cli("compare", "-m", "openai-chat:a", "-m", "openai-chat:b", "--json"))
    assert [(side["models"], side["passed"]) for side in sides.values()] == [
        (["openai-chat:a"], 1),
        (["openai-chat:b"], 0),
    ]


def test_a_baseline_fails_only_on_a_regression():
    write("a.yaml")
    write("b.yaml", "turns: [Hi]\nexpect: {calls: [credit]}")
    cli("run", "--report", "base.json", code=1)
    assert "Regressions: none" in cli("compare", "--baseline", "base.json")
    assert "b.yaml is in the baseline, and was not run" in cli("compare", "a.yaml", "--baseline", "base.json", code=1)
    write("a.yaml", "turns: [balance A2, balance A2]\nexpect: {reply_has: [a hundred]}")
    write("b.yaml")
    shown = cli("compare", "--baseline", "base.json", code=1)
    assert "a.yaml fell from 100% (1/1) to 0% (0/1)" in shown
    assert "tokens rose by" in shown


def test_trace_shows_and_exports():
    Path("team.yaml").write_text(
        "version: 1\nstore: j.db\nworkers:\n  reader: {description: R, tools: ['tests.simulation.bank:balance']}"
    )

    async def talk():
        async with Team.from_file("team.yaml", model=make_team().model) as team:
            await team.run("balance A1 \x1b[2J 13812345678", conversation="c", deps=Deps(WORLD))

    asyncio.run(talk())
    shown = cli("trace", "team.yaml", "c")
    assert "customer balance A1 \\u001b[2J" in shown
    assert 'reader balance(account_id=A1) ok: {"balance":10' in shown
    Path("cases").mkdir()
    cli("trace", "team.yaml", "c", "--export", "cases/c.yaml")
    assert load_scenarios("cases")[0].file.turns[0].say == "balance A1 \x1b[2J [phone]"
    with pytest.raises(ConfigError, match="exists"):
        cli("trace", "team.yaml", "c", "--export", "cases/c.yaml")


def run_pytest(*arguments):
    plugins = ["-p", "multiagent.pytest_plugin", "-p", "xdist.plugin", "-p", "pytest_asyncio.plugin"]
    env = os.environ | ENV | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "--asyncio-mode=auto", *plugins, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300).stdout


def test_the_plugin_replays_scenarios_beside_async_tests():
    Path("a.yaml").write_text(
        TABLE + "[{account: A1, extra words: x, amount: 10}, {account: A2, extra words: x, amount: 20}]"
    )
    write("b.yaml", "known_failure: Too hard.\nturns: [Hi]\nexpect: {reply_has: never}")
    cli("run", "--record")
    write("unrecorded.yaml")
    Path("test_async.py").write_text("async def test_it(): pass")
    shown = run_pytest("-n", "2")
    assert "1 failed, 3 passed, 1 xfailed" in shown
    assert "Make one with --record" in shown


def test_the_plugin_reports_a_scenario_that_lacks_its_version_or_team():
    Path("a.yaml").write_text("team: team.yaml\nturns: [Hi]\nexpect: {status: answered}")
    Path("b.yaml").write_text("version: 1\nteams: team.yaml\nturns: [Hi]\nexpect: {status: answered}")
    assert "2 errors" in run_pytest()


def test_the_plugin_costs_other_projects_nothing():
    Path("stack.yaml").write_text("bucket: !Ref name\n\tbroken")
    Path("account.yml").write_text("version: 1\nteam: sales\ncustomer: Acme")
    Path("game.yaml").write_text("team: red\nturns: 3")
    Path("test_it.py").write_text(
        "import sys\ndef test_it():\n"
        "    loaded = [m for m in sys.modules if m.startswith(('multiagent.', 'pydantic'))]\n"
        "    assert loaded == ['multiagent.pytest_plugin']"
    )
    assert "1 passed in" in run_pytest()
