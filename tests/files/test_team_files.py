import inspect
import sys
from annotationlib import Format
from pathlib import Path

import pytest

from multiagent import Budget, Model, Team, Worker
from multiagent.files import load_role, load_team
from multiagent.files.format import TeamFile, WorkerEntry
from multiagent.files.resources import ModelEntry
from multiagent.models import ScriptedModel
from multiagent.records.errors import ConfigError
from tests.cli.double import model_server

call = ScriptedModel.call
TOOLS = '''
from multiagent import Context, Refused, tool
from pydantic import BaseModel

@tool.read
def get_bill(ctx: Context):
    """The bill."""
    return {"deps": repr(ctx.deps)}

class Bill(BaseModel):
    total: float

async def make(user):
    return f"client of {user}"

def before_tool(ctx, name, arguments):
    raise Refused("Closed today.")

def polite(draft):
    return None if "please" in draft.text else "Say please."

def with_db(user, db):
    return db.query("SELECT * FROM t")
'''
ONE = "version: 1\nworkers:\n  billing:\n    description: Bills\n"


@pytest.fixture(autouse=True)
def tools(write):
    write("tools.py", TOOLS)
    write("blank.md", " ")


def problems(write, text):
    with pytest.raises(ConfigError) as error:
        load_team(write("team.yaml", text))
    return str(error.value)


async def result_of(path, tool, **options):
    async with load_team(path, model=ScriptedModel([call(tool), "Done."])) as team:
        return (await team.run("Hello", **options)).calls[0].result


@pytest.mark.parametrize(
    ("kind", "entry", "python_only"),
    [
        (Model, ModelEntry, {"api_key"}),
        (Worker, WorkerEntry, {"name"}),
        (Team, TeamFile, {"clock", "outside", "share"}),
    ],
)
def test_every_python_option_has_a_key(kind, entry, python_only):
    assert (
        set(inspect.signature(kind, annotation_format=Format.FORWARDREF).parameters) - set(entry.model_fields)
        == python_only
    )


async def test_options_reach_the_model(write, monkeypatch):
    monkeypatch.setenv("DESK_KEY", "key-from-the-environment")
    monkeypatch.setenv("MULTIAGENT_MODEL", "ollama:unused")  # otherwise the team loads the embedded model
    Path("policy.md").write_bytes("\ufeffRefunds take 5 days.\r\n退款需要五天。".encode())
    with model_server('{"total": 12}') as server:
        team = Team.from_file(
            write(
                "desk/team.yaml",
                f"""
                version: 1
                name: 0123
                budget: {{tokens: 20_000, rounds: 7}}
                constraints: Never promise a date
                workers:
                  billing:
                    description: Bills
                    instructions: ../policy.md
                    constraints: [1.10, See terms.md]
                    output: ../tools.py:Bill
                    settings: {{seed: 4, extra: {{top_p: 0.90}}}}
                    model: {{name: "openai-chat:m", base_url: "{server.url}", api_key_env: DESK_KEY, temperature: 0}}
                """,
            )
        )
        async with team:
            result = await team.run("My bill?")
    assert (team.name, team.budget) == ("0123", Budget(tokens=20000, rounds=7))
    assert result.output.total == 12
    ((headers, body),) = server.seen
    assert "Bearer key-from-the-environment" in headers.values()
    assert (body["temperature"], body["seed"], body["top_p"]) == (0, 4, 0.9)
    prompt = "\n".join(message["content"] for message in body["messages"])
    for text in ("Refunds take 5 days.\n退款需要五天。", "Never promise a date", "1.10", "See terms.md"):
        assert text in prompt
    assert Path("desk/.multiagent/team.db").exists()


async def test_a_model_override_replaces_every_model(write):
    path = write("team.yaml", ONE + "    model: anthropic:x\nmodel: openai:y")
    async with load_team(path, model=ScriptedModel(["Scripted."])) as team:
        assert (await team.run("Hello")).reply == "Scripted."


def test_equal_model_entries_share_their_limits(write):
    team = load_team(write("team.yaml", ONE + "    model: &m {name: 'openai:y', concurrency: 2}\nmodel: *m"))
    assert team.workers["billing"].model is team.model


async def test_deps_factories(write):
    base = ONE + "    tools: [tools.py:get_bill]\n"
    assert await result_of(write("a.yaml", base + "deps: tools.py:make"), "get_bill", user="u1") == {
        "deps": "'client of u1'"
    }
    write("seed.sql", "CREATE TABLE t (a); INSERT INTO t VALUES (1);")
    path = write("b.yaml", base + "deps: tools.py:with_db\ndatabase: {seed: seed.sql}")
    assert await result_of(path, "get_bill") == {"deps": "[{'a': 1}]"}


async def test_a_nested_team_brings_its_data_and_takes_the_model_override(write):
    write("shop/team.yaml", "version: 1\ndescription: Shop\nmodel: openai:x\nworkers: {orders: {role: orders}}")
    path = write("team.yaml", "version: 1\nworkers: {shop: {team: shop/team.yaml, share: 0.5}}")
    async with load_team(path, model=ScriptedModel([call("get_order", order_id="A1001"), "Shipped."])) as team:
        result = await team.run("Where is A1001?", user="u7")
    assert (result.reply, result.calls[0].result["status"]) == ("Shipped.", "shipped")
    assert not Path("shop/.multiagent").exists()


def test_teams_that_double_at_each_level_are_refused(write):
    for level in range(30):
        inner = f"{{team: t{level + 1}.yaml, description: x}}"
        write(f"t{level}.yaml", f"version: 1\nworkers: {{a: {inner}, b: {inner}}}")
    write("t30.yaml", ONE)
    with pytest.raises(ConfigError, match="limit of 100 nested teams"):
        load_team("t0.yaml")


async def test_hooks_and_reviews(write):
    review = "review: [tools.py:polite, {criteria: Be kind, model: 'openai:replaced'}]"
    path = write("team.yaml", f"{ONE}    tools: tools.py:get_bill\n    {review}\nhooks: tools.py:before_tool")
    model = ScriptedModel([call("get_bill"), "Go away.", "Later, please.", '{"pass": true, "reason": ""}'])
    async with load_team(path, model=model) as team:
        result = await team.run("Hello")
    assert (result.calls[0].outcome, result.reply) == ("refused", "Later, please.")
    model.assert_done()


async def test_an_mcp_server_shared_by_two_workers(write, monkeypatch):
    monkeypatch.setenv("REGION", "north")
    write(
        "desk/server.py",
        """
        import os
        from mcp.server.mcpserver import MCPServer

        print("started", file=open("starts", "a"), flush=True)
        server = MCPServer("crm", log_level="CRITICAL")
        server.tool(name="region")(lambda: os.environ["REGION"])
        server.tool(name="note")(lambda: "noted")
        server.run()
        """,
    )
    path = write(
        "desk/team.yaml",
        f"""
        version: 1
        workers:
          a:
            description: A
            tools:
              - mcp: &crm
                  command: ['{sys.executable}', server.py]
                  env_from: REGION
                  allow: [region, note]
                  reads: region
                  options: {{note: {{approval: false}}}}
          b: {{description: B, tools: [{{mcp: *crm, only: region}}]}}
        """,
    )
    plan = [call("delegate", worker=name, goal="Go") for name in "ab"]
    script = {"supervisor": [plan, "Done."], "a": [call("note"), "A"], "b": [call("region"), "B"]}
    async with load_team(path, model=ScriptedModel(script)) as team:
        result = await team.run("Hello")
        assert list(await team.workers["b"].all_tools()) == ["region"]
    assert {done.tool: done.result for done in result.calls} == {"note": "noted", "region": "north"}
    assert Path("desk/starts").read_text() == "started\n"


async def test_an_openapi_entry(write, monkeypatch):
    body = "{content: {application/json: {schema: {type: object, properties: {text: {type: string}}}}}}"
    write("api.yaml", f"openapi: 3.1.0\npaths: {{/notes: {{post: {{operationId: note, requestBody: {body}}}}}}}")
    write("rules.py", "def waive(ctx):\n    return False")
    with model_server("Any JSON will do.") as server:
        options = "headers_env: {X-Key: NOTES_KEY}, options: {note: {approval: rules.py:waive}}"
        text = f"{ONE}    tools:\n      - openapi: {{file: api.yaml, allow: note, base_url: '{server.url}', {options}}}"
        assert problems(write, text) == "team.yaml:6: the environment variable NOTES_KEY is not set."
        monkeypatch.setenv("NOTES_KEY", "key-from-the-environment")
        async with load_team("team.yaml", model=ScriptedModel([call("note", text="Hi"), "Done."])) as team:
            assert (await team.run("Hello")).actions
    ((headers, sent),) = server.seen
    assert sent == {"text": "Hi"}
    assert "key-from-the-environment" in headers.values()


async def test_files_of_one_name_stay_apart(write):
    source = "import desk_helpers\nfrom multiagent import tool\n@tool.read\ndef who():\n    return desk_helpers.NAME"
    for name in ("a/b", "a"):
        write(f"{name}/desk_helpers.py", f"NAME = {name!r}")
        write(f"{name}/tools.py", source)
        write(f"{name}/team.yaml", ONE + "    tools: tools.py:who")
        write(f"{name}/dotted.yaml", ONE + "    tools: tools:who")
    paths = ["a/b/team.yaml", "a/team.yaml", "a/b/dotted.yaml", "a/dotted.yaml"]
    assert [await result_of(path, "who") for path in paths] == ["a/b", "a", "a/b", "a"]
    assert "tools" not in sys.modules


async def test_a_role_folder_and_overrides(write):
    write("roles/bills/role.yaml", "version: 1\ndescription: Bills\ntools: [../../tools.py:get_bill]")
    path = write("team.yaml", "version: 1\nworkers:\n  money: {role: roles/bills, description: Money}")
    assert load_team(path).workers["money"].description == "Money"
    assert await result_of(path, "get_bill") == {"deps": "None"}
    assert load_role("roles/bills").name == "bills"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "team.yaml:1: the file is empty"),
        ("workers: {}", "team.yaml:1: `version` is missing"),
        ("name: a\nversion: 2\nflows: {}", "team.yaml:2: this file is version 2.*Upgrade"),
        ("version: 1\nagents: {}", "team.yaml:2: no key named 'agents'. Did you mean 'workers'\\?$"),
        (ONE + "    instruction: Hi", "team.yaml:5: .*Did you mean 'instructions'"),
        (ONE + "    Tools: []", "team.yaml:5: .*Did you mean 'tools'"),
        (ONE + "    model: {name: local, fallback: [{name: local, timout: 1}]}", "team.yaml:5: .*mean 'timeout'"),
        (ONE + "budget:\n  token: 5", "team.yaml:6: .*Did you mean 'tokens'"),
        (ONE + "budget: {tokens: 20,000}", "team.yaml:5: .*comma"),
        (ONE + "budget: {tokens: lots}", "team.yaml:5: budget.tokens: .*'lots'"),
        (ONE + "budget:\n  tokens:", "team.yaml:6: .*has no value"),
        (ONE + "    constraints:\n      - Rule: be kind", "team.yaml:6: .*in quotes"),
        (ONE + "    instructions: polcy.md", "team.yaml:5: there is no file polcy.md"),
        (ONE + "constraints: [blank.md]", "team.yaml:5: blank.md is empty"),
        (ONE + "    team: team.yaml", "team.yaml:5: team.yaml would be nested in itself"),
        (ONE + "    team: a.yaml\n    tools: []", "team.yaml:3: .*`tools` does not go with `team`"),
        (ONE + "router: off", "team.yaml:5: router: write true, false"),
        (ONE + "    role: ordres", "team.yaml:5: no role named 'ordres'. Did you mean 'orders'"),
        (ONE + "    tools: [get_bill]", "team.yaml:5: .*FILE.py:NAME"),
        (ONE + "    tools: [tools.py:get_bil]", "team.yaml:5: .*Did you mean 'get_bill'"),
        (ONE + "    tools: [tool.py:get_bill]", "team.yaml:5: there is no file tool.py"),
        (ONE + "    tools: [no_such.module:f]", "team.yaml:5: cannot import no_such.module"),
        (ONE + "    output: {type: objetc}", "team.yaml:5: .*objetc"),
        (ONE + "    output: {name: string, age: integer}", "team.yaml:5: .*output is a JSON Schema, such as"),
        (ONE + "    tools: tools.py:get_bill, tools.py:polite", "team.yaml:5: .*in brackets"),
        (ONE + "    review: It is polite.", "team.yaml:5: .*criteria: TEXT"),
        (ONE + "    cache: true", "team.yaml:5: .*Its keys are: ttl, public, size"),
        (ONE + "database: data.sql", "team.yaml:5: .*Its keys are: seed, path"),
        (ONE + "store: mysql://host", "team.yaml:5: a store is"),
        (ONE + "hooks: tools.py:polite", "team.yaml:5: hooks: "),
        (ONE + "budget: 5", "team.yaml:5: .*Its keys are: tokens"),
        ("version: 1\nworkers:\n  - name: a", "team.yaml:2: .*with no dash"),
        (ONE + "model: opnai:x", "team.yaml:5: .*Did you mean 'openai'"),
        (ONE + "deps: tools.py:with_db", "team.yaml:5: .*takes \\(user\\)"),
        (ONE + "phrases: {no_such: x}", "team.yaml:5: .*no_such"),
        (ONE + "database: {seed: gone.sql}", "team.yaml:5: there is no file"),
        ("version: 1\nworkers:\n  a: {}", "team.yaml:3: worker 'a' needs a `description`"),
    ],
)
def test_mistakes_name_their_line(write, text, message):
    with pytest.raises(ConfigError, match=f"^{message}"):
        load_team(write("team.yaml", text))


@pytest.mark.parametrize(
    "extra",
    [
        "api_key: sk-secret",
        "model: {name: local, apiKey: sk-secret}",
        "model: {name: local, api_key_env: sk-secret}",
        "model: [{name: local, api_key: sk-secret}]",
        "    tools: [{mcp: {url: 'http://localhost', allow: a, headers: {Authorization: sk-secret}}}]",
    ],
)
def test_a_key_in_a_file_is_refused_and_not_shown(write, extra):
    message = problems(write, ONE + extra)
    assert message.startswith("team.yaml:5: ")
    assert "sk-secret" not in message


@pytest.mark.parametrize(
    ("source", "message"),
    [("x = 1\n1 / 0", "ZeroDivisionError"), ("x = 1\ndef (", "SyntaxError"), ("\nraise SystemExit(3)", "SystemExit")],
)
def test_code_that_fails_to_import(write, source, message):
    broken = write("broken.py", f"# first\n{source.removeprefix(chr(10))}").resolve()
    line = len(broken.read_text().splitlines())
    assert f"team.yaml:5: cannot import broken.py: {broken}:{line}: {message}" in problems(
        write, ONE + "    tools: broken.py:f"
    )


@pytest.mark.parametrize(
    "extra", ["    tool: a\n    require_tool: maybe\nnmae: x", "    tools: a.py:f\n    role: nope\ninstructions: a.md"]
)
def test_problems_are_reported_together(write, extra):
    assert [line.split(":")[1] for line in problems(write, ONE + extra).splitlines()] == ["5", "6", "7"]


@pytest.mark.parametrize(("setting", "expected"), [("", "worker"), ("follow_up: supervisor\n", "supervisor")])
def test_follow_up_reaches_the_team(write, setting, expected):
    assert load_team(write("team.yaml", ONE + setting)).options["follow_up"] == expected


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("follow_up: router", "'worker' or 'supervisor'"), ("model: {name: local, context_window: 0}", "context_window")],
)
def test_an_invalid_follow_up_or_context_window_is_reported(write, setting, expected):
    assert expected in str(problems(write, ONE + setting))
