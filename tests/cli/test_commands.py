"""The real command, in its own process, against a loopback test double of a model."""

import json
import os
import pty
import re
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from multiagent.cli.project import init
from tests.cli.double import CANCEL, STARTER_SCENARIO, STATUS, call, model_server, to

COMMAND = [sys.executable, "-m", "multiagent"]
HOSTILE = "[red]x[/bold] :smile: \x1b]0;title\x07 \x9b2J \u202e"
SPELLED = r"[red]x[/bold] :smile: \u001b]0;title\u0007 \u009b2J \u202e"


@pytest.fixture(autouse=True)
def model(isolated, monkeypatch):
    init(Path())
    with model_server() as server:
        monkeypatch.setenv("MULTIAGENT_MODEL", "openai-chat:double")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def cli(*arguments, code=0, stdin=""):
    done = subprocess.run([*COMMAND, *arguments], input=stdin, capture_output=True, encoding="utf-8", timeout=120)
    assert "Traceback" not in done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return done


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def needs_operator():
    edit("tools.py", 'approval="customer"', 'approval="operator"')


def test_help_imports_nothing_heavy():
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "hand-back" in imported.stdout
    assert not re.search(r"\| +(pydantic|httpx|networkx|ruamel|structlog|rich)", imported.stderr)


def test_init_overwrites_nothing():
    cli("init", "new")
    assert Path("new/.gitignore").read_text() == ".multiagent/\n"
    Path("old").mkdir()
    Path("old/.gitignore").write_text("mine")
    cli("init", "old")
    assert Path("old/.gitignore").read_text() == "mine"
    Path("new/team.yaml").unlink()
    Path("new/tools.py").write_text("mine")
    assert "nothing was written" in cli("init", "new", code=2).stderr
    assert (Path("new/tools.py").read_text(), Path("new/team.yaml").exists()) == ("mine", False)


def test_run_passes_and_fails(model):
    Path("owners.yaml").write_text("team: payments")
    Path("stack.yaml").write_text("bucket: !Ref name")
    model.script += STARTER_SCENARIO
    assert "1 passed, 0 failed" in cli("run").stdout
    model.script += [*STATUS[:2], "It is lost."]
    assert (
        "scenario.yaml:9: reply_has\n    expected: 'shipped'\n    actual:   'It is lost.'" in cli("run", code=1).stdout
    )
    assert json.loads(cli("run", "scenario.yaml", "--json", code=1).stdout)["trials"][0]["passed"] is False


def test_a_bad_file_stops_a_run_before_any_model_call(model):
    Path("z.yaml").write_text("version: 1\nteam: team.yaml\nturns: [Hello]")
    assert cli("run", code=2).stderr.startswith("z.yaml:1: this scenario expects nothing")
    assert model.seen == []
    checked = json.loads(cli("check", "--json", code=2).stdout)
    assert {entry["file"]: entry["ok"] for entry in checked} == {
        "scenario.yaml": True,
        "team.yaml": True,
        "z.yaml": False,
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", "gone.yaml", "Hi"], "cannot read gone.yaml"),
        (["ask", "scenario.yaml", "Hi"], "is a scenario"),
        (["ask", "team.yaml", "Hi", "--model", "opnai:x"], "Did you mean 'openai'"),
        (["ask", "team.yaml", "Hi", "--fact", "x"], "NAME=VALUE"),
        (["ask", "tools.py", "Hi"], "write tools.py:NAME"),
        (["ask", "tools.py:get_order", "Hi"], "tools.py:get_order raised TypeError"),
        (["trace", "team.yaml"], "no conversation yet"),
        (["run", "team.yaml"], "not a scenario"),
        (["run", "--html", "scenario.yaml"], "cannot be a report"),
        (["approve", "team.yaml", "nope"], "nope"),
    ],
)
def test_bad_calls(arguments, message):
    assert message in cli(*arguments, code=2).stderr


def test_a_team_that_does_not_load_is_reported_once():
    for name in "ab":
        Path(f"{name}.yaml").write_text("version: 1\nteam: gone:team\nturns: [Hi]\nexpect: {status: answered}")
    for command in ("check", "run"):
        (problem,) = cli(command, code=2).stderr.splitlines()
        assert problem.startswith("a.yaml:2: cannot import gone")
        assert "PYTHONPATH" in problem


def test_a_store_that_was_named_is_used_by_trace_and_by_hints(model, monkeypatch):
    needs_operator()
    model.script += CANCEL
    asked = cli("ask", "team.yaml", "Cancel A1002", "-c", "c1", "--store", "my desk.db")
    assert "multiagent inbox team.yaml --store 'my desk.db'" in asked.stderr
    assert "no store" in cli("trace", "team.yaml", "c1", "--store", "typo.db", code=2).stderr
    monkeypatch.setenv("MULTIAGENT_STORE", "my desk.db")
    assert "Cancel A1002" in cli("trace", "team.yaml", "c1").stdout


def test_ask_prints_only_the_reply_when_piped(model):
    model.script += STATUS
    assert cli("ask", "team.yaml", "Where is A1001?").stdout == "Order A1001 has shipped.\n"
    assert "the script has ended" in cli("ask", "team.yaml", "Hello", code=1).stderr


def test_piped_text_is_utf8_in_any_locale(model, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    model.script += ["你好\tcafé"]
    assert cli("chat", "team.yaml", stdin="\ufeff在吗\r\n").stdout == "你好\tcafé\n"
    assert "\ufeff" not in str(model.seen[0][1]["messages"][-1]["content"])


def test_check_runs_the_seed():
    edit("data.sql", "CREATE TABLE", "CRATE TABLE")
    assert "data.sql does not make a database" in cli("check", "team.yaml", code=2).stderr


def test_json_survives_a_tool_that_prints(model):
    edit("tools.py", "    if not rows:", "    print('debug')\n    if not rows:")
    model.script += [to("orders"), call("get_order", order_id="A2001"), HOSTILE]
    printed = cli("ask", "team.yaml", "Where is it?", "--fact", "order=A2001", "--user", "u8", "--json").stdout
    assert "\x9b" not in printed
    assert json.loads(printed)["reply"] == HOSTILE
    assert json.loads(printed)["calls"][0]["result"]["item"] == "Headphones"


def test_an_operator_approves_audits_and_forgets(model):
    needs_operator()
    model.script += [*CANCEL, "Done."]
    assert "multiagent inbox" in cli("ask", "team.yaml", "Cancel A1002", "-c", "c1").stderr
    id, *_ = (listed := cli("inbox", "team.yaml").stdout).split()
    assert "Cancel order A1002" in listed
    assert json.loads(cli("approve", "team.yaml", id, "--by", "sam", "--json").stdout)["actions"]
    cli("reject", "team.yaml", id, code=2)
    assert "ok, approved by sam" in cli("audit", "team.yaml", "c1").stdout
    cli("forget", "team.yaml", "u7", code=1, stdin="n\n")
    assert "Done." in cli("resume", "team.yaml", "c1").stdout
    cli("forget", "team.yaml", "u7", "--yes")
    assert b"A1002" not in b"".join(
        path.read_bytes() for path in Path(".multiagent").glob("team.db*") if path.is_file()
    )


@pytest.mark.parametrize(("command", "action_count"), [("confirm", 1), ("decline", 0)])
def test_only_the_customer_decides_by_id(model, command, action_count):
    model.script += [*CANCEL, "Noted."]
    hint = cli("ask", "team.yaml", "Cancel A1002").stderr
    approval_id = re.search(r"multiagent confirm team.yaml (\w+) --user u7", hint)[1]
    assert "another user" in cli(command, "team.yaml", approval_id, "--user", "u8", code=2).stderr
    result = json.loads(cli(command, "team.yaml", approval_id, "--json").stdout)
    assert (len(result["actions"]), result["approvals"]) == (action_count, [])
    cli(command, "team.yaml", approval_id, code=2)


def test_an_operator_settles_a_write_in_doubt(model):
    edit("tools.py", 'approval="customer"', "approval=False")
    edit("tools.py", '    return {"id"', '    raise OSError("lost")\n    return {"id"')
    model.script += [*CANCEL, "Done."]
    (doubt,) = json.loads(cli("ask", "team.yaml", "Cancel A1002", "--json").stdout)["doubts"]
    cli("settle", "team.yaml", doubt["id"], code=2)
    assert json.loads(cli("settle", "team.yaml", doubt["id"], "--happened", "--json").stdout)["actions"]


def test_an_operator_replies_and_hands_back(model):
    model.script += [to("human")]
    cli("ask", "team.yaml", "A person, please", "-c", "c1")
    assert "escalation" in cli("inbox", "team.yaml").stdout
    cli("reply", "team.yaml", "c1", "I am here.")
    cli("hand-back", "team.yaml", "c1")
    assert json.loads(cli("inbox", "team.yaml", "--json").stdout) == []


def test_piped_chat_cannot_act_as_the_operator(model):
    needs_operator()
    model.script += [*CANCEL, "Please wait."]
    lines = cli("chat", "team.yaml", "--json", stdin="Cancel A1002\n\n/approve\n").stdout.splitlines()
    assert [json.loads(line)["actions"] for line in lines] == [[], []]


@contextmanager
def open_terminal_chat():
    """Yield a function that types a line into `multiagent chat`, and returns the output up to the next prompt."""
    ours, theirs = pty.openpty()

    def read_until_prompt(line=None):
        if line:
            os.write(ours, f"{line}\n".encode())
        screen = b""
        while b"you> " not in screen:
            assert select.select([ours], [], [], 120)[0], screen
            screen += os.read(ours, 65536)
        return screen.decode()

    command, environment = [*COMMAND, "chat", "team.yaml"], os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as chat:
        os.close(theirs)
        try:
            assert "sample customer u7" in read_until_prompt()
            yield read_until_prompt
            os.write(ours, b"/quit\n")
            assert chat.wait(60) == 0
        finally:
            chat.kill()
            os.close(ours)


def test_chat_confirms_and_declines_by_id(model):
    model.script += [*CANCEL, "Noted."]
    with open_terminal_chat() as type_line:
        assert "No write waits" in type_line("/confirm")
        type_line("Cancel A1002")
        approval_id = re.search(r"(\w+) \(Cancel order A1002", type_line("/decline wrong-id"))[1]
        type_line(f"/decline {approval_id}")
        type_line("/new")
        model.script[:] = [*CANCEL, "Noted."]
        type_line("Cancel A1002")
        assert '"status":"cancelled"' in type_line("/confirm")


def test_chat_in_a_terminal(model):
    needs_operator()
    model.script += [call("delegate", worker="orders", goal=HOSTILE), CANCEL[1], HOSTILE]
    with open_terminal_chat() as type_line:
        first = type_line("Cancel A1002")
        assert "Did you mean '/approve'" in type_line("/aprove")
        second = type_line("/approve")
    for text in (SPELLED, "220/60,000 tokens", "/approve or /reject: Cancel order A1002"):
        assert text in first
    assert SPELLED in second
    assert '"status":"cancelled"' in second
    assert not re.search("\x1b]|\x07|\x9b|\u202e", first + second)


def test_an_operator_command_refuses_a_store_that_is_not_there():
    assert "no store at typo.db" in cli("inbox", "team.yaml", "--store", "typo.db", code=2).stderr
    assert not Path("typo.db").exists()


def test_what_tools_print_stays_out_of_a_piped_result():
    Path("tools.py").write_text(Path("tools.py").read_text() + "\nprint('noise')\n")
    done = cli("inbox", "team.yaml")
    assert (done.stdout, "noise" in done.stderr) == ("", True)


def test_a_graph_shows_a_servers_tools_without_starting_it():
    server = "{mcp: {command: [absent], allow: [find, pay], reads: [find]}}"
    Path("mcp.yaml").write_text(f"version: 1\nworkers:\n  crm: {{description: Records, tools: [{server}]}}\n")
    assert "find - read<br>pay - write" in cli("graph", "mcp.yaml").stdout


def test_the_inbox_shows_a_turn_whose_process_died_in_a_write(model):
    edit("tools.py", 'approval="customer"', "approval=False")
    edit(
        "tools.py",
        "    with ctx.deps.db.transaction()",
        '    __import__("os")._exit(9)\n    with ctx.deps.db.transaction()',
    )
    model.script += CANCEL
    cli("ask", "team.yaml", "Cancel order A1002", "-c", "c1", code=9)
    assert "multiagent resume team.yaml c1" in cli("inbox", "team.yaml").stdout
    assert json.loads(cli("inbox", "team.yaml", "--json").stdout) == [{"kind": "interrupted", "conversation": "c1"}]
    cli("resume", "team.yaml", "c1")
    assert [item["kind"] for item in json.loads(cli("inbox", "team.yaml", "--json").stdout)] == ["doubt"]


def test_ctrl_c_during_a_write_says_how_to_finish_the_turn(model):
    edit("tools.py", 'approval="customer"', "approval=False")
    edit("tools.py", '    return {"id"', '    __import__("os").kill(__import__("os").getpid(), 2)\n    return {"id"')
    model.script += [*CANCEL, "Done."]
    stopped = cli("ask", "team.yaml", "Cancel A1002", "-c", "c1", code=130)
    assert "multiagent resume team.yaml c1" in stopped.stderr
    assert "Done: Cancel order A1002" in cli("resume", "team.yaml", "c1").stdout


APP = """
from multiagent import Team, Worker, tool

@tool.write
def renew(loan_id: str) -> None:
    "Renew a loan."

team = Team([Worker("loans", "Loans", tools=[renew])])
mixed = Team([Worker("loans", "Loans", model="openai-chat:own")])
"""


@pytest.mark.parametrize("team", ["app.py:team", "app:team"])
def test_commands_take_a_team_written_in_python(model, team):
    Path("app.py").write_text(APP)
    assert cli("check", team).stdout == f"ok  {team}\n"
    assert "renew - write" in cli("graph", team).stdout
    model.script += [call("renew", loan_id="L100"), "Renewed."] * 2
    assert f"multiagent inbox {team}" in cli("ask", team, "Renew L100", "-m", "openai-chat:other").stderr
    assert model.seen[0][1]["model"] == "other"
    assert "Done: Renew" in cli("approve", team, cli("inbox", team).stdout.split()[0]).stdout
    cli("trace", team, "--export", "renewal.yaml")
    cli("run", "renewal.yaml")


def test_a_model_option_that_would_miss_a_worker_is_refused(model):
    Path("app.py").write_text(APP)
    assert "cannot replace openai-chat:own" in cli("ask", "app.py:mixed", "Hi", "-m", "openai-chat:b", code=2).stderr
    assert model.seen == []


def test_the_latest_conversation_exports_to_a_scenario_that_passes_though_it_escalated(model):
    model.script += ["Hello.", to("human"), to("human")]
    cli("ask", "team.yaml", "Hi")
    cli("ask", "team.yaml", "A person, please", "-c", "c2")
    assert "latest conversation is c2" in cli("trace", "team.yaml", "--export", "tests/incident.yaml").stderr
    cli("run", "tests")


def test_a_failed_turn_says_how_to_see_its_steps():
    assert "multiagent trace team.yaml c1" in cli("ask", "team.yaml", "Hi", "-c", "c1", code=1).stderr


def test_a_tools_exception_is_shown_with_its_line(model):
    edit("tools.py", "    rows = ", "    {}['gone']\n    rows = ")
    model.script += STATUS
    shown = cli("ask", "team.yaml", "Where is A1001?", "-u", "u7").stderr
    assert shown == f"get_order: tool failed: KeyError: 'gone' (at {Path('tools.py').resolve()}:10)\n"


@pytest.mark.parametrize(
    ("file", "old", "new", "problem"),
    [
        ("team.yaml", "seed: data.sql", "path: data.sql", "team.yaml:7: cannot open .*not a database.*`seed`"),
        ("scenario.yaml", "{status: cancelled}", "{state: x}", "scenario.yaml:16: table orders .*mean 'status'"),
    ],
)
def test_check_looks_into_the_database(file, old, new, problem):
    edit(file, old, new)
    assert re.match(problem, cli("check", file, code=2).stderr)
