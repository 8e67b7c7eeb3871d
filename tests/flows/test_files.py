"""Every shape of team from YAML, and the commands that check and draw one. Models are scripted test doubles."""

import json
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent, indent

import pytest

from multiagent import ConfigError, Flow, ScriptedModel, Step, Team, Tool, Worker
from multiagent.cli.graph import mermaid
from multiagent.cli.lint import warnings
from multiagent.models import embedding

ROOT = Path(__file__).parents[2]
CODE = '''
from multiagent import tool

@tool.write(approval="customer", confirm="Pay {order_id}")
def pay(order_id: str) -> str:
    """Pay for an order."""
    return f"paid {order_id}"

def hours(handoff):
    """Opening hours"""
    return "Nine to five."

def shout(item: str) -> str:
    return item.upper()

@tool.read
def vague(x: int): ...
'''


def team_file(workers, name="team.yaml"):
    Path("code_.py").write_text(CODE)
    Path(name).write_text("version: 1\nworkers:\n" + indent(dedent(workers).strip(), "  ") + "\n", encoding="utf-8")
    return name


def flow_file(steps):
    """The first step stands on line 6."""
    return team_file("job:\n  description: A job\n  steps:\n" + indent(dedent(steps).strip(), "    "))


def cli(*arguments):
    return subprocess.run([sys.executable, "-m", "multiagent", *map(str, arguments)], capture_output=True, text=True)


async def test_every_kind_of_step():
    team_file("hours: {function: code_.py:hours}", "inner.yaml")
    path = flow_file("""
        订单: {ask: "Which order?"}
        payment: {tool: code_.py:pay, args: {order_id: "{{订单}}"}}
        loud: {function: code_.py:shout, each: "[payment, 'ok']"}
        open: {worker: {team: inner.yaml}, after: []}
        note: {worker: {role: writer, model: "openai:unused"}, after: [loud, open]}
        end: {reply: {all: "{{join(loud)}} {{open}} {{note}}", rate: 1.10}}
    """)
    async with Team.from_file(path, model=ScriptedModel(["Bye."])) as team:
        assert (await team.run("Pay", conversation="c")).reply == "Which order?"
        assert (await team.run("A7", conversation="c")).status == "needs_approval"
        assert (await team.run("Yes", conversation="c")).output == {
            "all": "PAID A7, OK Nine to five. Bye.",
            "rate": 1.1,
        }


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ("a: {ask: Hi}\nb:\n  reply: Bye\n  when: aa == 1", "team.yaml:9: step b: when: no step or value named 'aa'"),
        ("g:\n  steps:\n    a: {ask: Hi}\n    b: {reply: '{{a.x}}'}", "team.yaml:9: step g.b: reply: a is text"),
        ("g:\n  steps:\n    a: {ask: Hi}\n    b: {ask: Hi, after: b}", "team.yaml:9: step g.b: after: this cycle"),
        ("g:\n  steps:\n    a: {ask: Hi, until: a}", "team.yaml:8: step a: this loop has no bound"),
        ("a: {worker: reviewer}\nb: {ask: Hi, when: a.pased}", "team.yaml:7: step b: when: a has no field named"),
        ("a: {ask: Hi, when: false}", "team.yaml:6: step a: when: 'false' is never true"),
        ("a:\n  ask: Hi\n  when:", "`when` has no value"),
        ("a: {ask: Hi, if: b}", "team.yaml:6: no key named 'if'. Did you mean 'when'?"),
        ("a: {worker: {role: writer, tols: []}}", "team.yaml:6: no key named 'tols'. Did you mean 'tools'?"),
        ("a: {ask: Hi, reply: Bye}", "a step has exactly one of"),
        ("a: {worker: writter}", "team.yaml:6: no role named 'writter'. Did you mean 'writer'?"),
        ("a: {function: code_.py:shuot}", "team.yaml:6: code_.py has no definition named 'shuot'"),
        ("a: {worker: {team: team.yaml}}", "would be nested in itself"),
        ("a:\n  reply: {{message}}", "team.yaml:7: a key must be plain text"),
    ],
)
def test_a_bad_step_is_reported_with_its_line(steps, problem):
    with pytest.raises(ConfigError, match=re.escape(problem)):
        Team.from_file(flow_file(steps))


def test_a_flow_takes_no_tools_of_its_own():
    with pytest.raises(ConfigError, match="`tools` does not go with `steps`"):
        Team.from_file(team_file("job: {description: A, tools: code_.py:pay, steps: {a: {ask: Hi}}}"))


def test_shipped_teams_and_roles_are_clean():
    done = cli("check", "--json", ROOT / "scenarios", ROOT / "roles", ROOT / "multiagent/cli/starter")
    faulty = {
        Path(entry["file"]).parent.name for entry in json.loads(done.stdout) if entry["problems"] or entry["warnings"]
    }
    assert faulty == (set() if embedding.available() else {"router"})  # that team requires the embedding model


def test_a_warning_has_its_line_and_does_not_fail_the_check():
    done = cli("check", flow_file("a: {ask: Hi}\nb: {worker: {tools: code_.py:vague}}"))
    assert done.returncode == 0
    assert "warning: team.yaml:7: worker b: tool vague has no description" in done.stderr


def described(name, description, **parameters):
    return Tool(lambda **_: None, name=name, description=description, parameters={"properties": parameters})


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"tools": [described("a", "")]}, "tool a has no description"),
        ({"tools": [described("a", "Get one order."), described("b", "get one order now")]}, "a and b have nearly"),
        ({"tools": [described("a", "查询订单状态"), described("b", "查询订单的状态")]}, "a and b have nearly"),
        ({"tools": [described("a", "Get an order.", orderId={}, q={}, n={"description": "N"})]}, "not explain q."),
        ({"tools": [described("a", "Set p.", **{f"p_{n}": {} for n in range(9)})]}, "has 9 parameters"),
        ({"tools": [described(f"t{n}", f"w{n}") for n in range(21)]}, "it has 21 tools"),
        ({"instructions": "word " * 1000, "constraints": ["word " * 1000]}, "9,998 bytes"),
    ],
)
def test_warnings(options, warning):
    inner = Team([Worker("w", "Works", **options)], name="inner", description="Inner")
    ((names, text),) = warnings(Team([inner, Worker("other", "Other")]))
    assert names == ("inner", "w")
    assert warning in text


def test_workers_that_a_supervisor_cannot_tell_apart():
    ((_, text),) = warnings(Team([Worker("a", "Order status"), Worker("b", "Status, order")]))
    assert "workers a and b have nearly the same description" in text


def test_graph_draws_nested_teams_and_flows():
    team_file("a: {function: code_.py:hours}\nb: writer", "inner.yaml")
    path = team_file("""
        desk: {team: inner.yaml, description: The desk}
        job:
          description: A job
          steps:
            payment: {tool: code_.py:pay, args: {order_id: A1}, until: payment, at_most: 2}
            end: {reply: Done, when: payment}
    """)
    assert cli("graph", path).stdout == dedent("""\
        flowchart TD
          n1{{"supervisor"}}
          subgraph n2 ["desk"]
            n3{{"supervisor"}}
            n4["a"]
            n3 --> n4
            n5["b"]
            n3 --> n5
          end
          n1 --> n2
          subgraph n6 ["job"]
            n7["payment<br>pay - write"]
            n8(["end<br>when payment"])
            n7 -.->|"until payment<br>at most 2 times"| n7
            n7 --> n8
          end
          n1 --> n6
        """)


def test_graph_keeps_text_as_text():
    condition = """message == '"]\\n click n1 <img src=x> `a` %%{init}%% #35; _b_ 订单'"""
    _, line = mermaid(Flow("job", "A job", [Step("a", ask="Hi", when=condition)])).splitlines()
    label = line.removeprefix('  n1["a<br>').removesuffix('"]')
    assert re.fullmatch(r"([^\W_]| |#\d+;)+", label)
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == f"when {condition}"
