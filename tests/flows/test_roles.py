"""Variables in roles, the analyst's SQL on a real database, and the search of documents."""

import re
from pathlib import Path

import pytest

from multiagent import ConfigError, Context, Team, ToolError
from multiagent.files import Database, Deps, load_role, search_documents

ROOT = Path(__file__).parents[2]


def write(name, text, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, **{"encoding": "utf-8", **options})
    return name


@pytest.fixture
def team():
    write(
        "mine/writer/role.yaml",
        "version: 1\ndescription: For {{shop}}\ninstructions: '{{ tone }}, {{limit}}, \\{{kept}}'\n"
        "constraints: ['Name {{shop}}']\nvariables: {shop: null, tone: calm, limit: 1.10}",
    )
    return lambda text: Team.from_file(write("team.yaml", f"version: 1\nroles: mine\n{text}"))


def test_the_worker_overrides_the_team_which_overrides_the_role(team):
    built = team(
        "instructions: Lead {{shop}}\nvariables: {shop: Acme, tone: warm}\n"
        "workers: {a: writer, b: {role: writer, variables: {tone: '{{curt}}'}}}"
    )
    a, b = built.workers.values()
    assert (built.instructions, a.description, a.constraints) == ("Lead Acme", "For Acme", ("Name Acme",))
    assert (a.instructions, b.instructions) == ("warm, 1.10, {{kept}}", "{{curt}}, 1.10, {{kept}}")


@pytest.mark.parametrize(
    ("worker", "problem"),
    [
        ("writer", "team.yaml:3: {{shop}} has no value"),
        ("{role: writer, variables: {shop: A, tones: b}}", "no variable named 'tones'. Did you mean 'tone'?"),
        ("{description: A, instructions: 'Be {{tone}}'}", "team.yaml:3: {{tone}}: no variable named 'tone'"),
    ],
)
def test_a_wrong_variable_is_an_error(team, worker, problem):
    with pytest.raises(ConfigError, match=re.escape(problem)):
        team(f"workers: {{a: {worker}}}")


def test_roles_from_python(team):
    assert load_role("mine/writer", variables={"shop": "Acme"}, name="w").description == "For Acme"
    assert load_role("writer", variables={"audience": "children"}).instructions.startswith("Write for children")
    with pytest.raises(ConfigError, match="has no value"):
        load_role("mine/writer")


@pytest.fixture
def db():
    return Database(Path("a shop?.db"), seed=ROOT / "roles/shop.sql")


@pytest.fixture
def analyst(db):
    tools = load_role("analyst").tools

    def use(query=None, user="u7", permissions=("analyst",)):
        ctx = Context(user=user, deps=Deps(db), permissions=frozenset(permissions))
        return tools["run_sql"](ctx, query) if query else tools["list_tables"](ctx)

    use.settings = tools["run_sql"].function.__globals__
    return use


@pytest.mark.parametrize("permissions", [["analyst"], []])
@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM refunds",
        "DELETE FROM my_orders",
        "WITH x AS (SELECT 1) UPDATE products SET price = 0 RETURNING sku",
        "SELECT 1; DROP TABLE refunds",
        "CREATE TEMP TABLE t (a)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 3",
        "BEGIN EXCLUSIVE",
        "SELECT length(zeroblob(900000000))",
    ],
)
def test_the_analyst_can_only_read(db, analyst, query, permissions):
    db.query("SELECT 1")  # which makes the file
    before = db.path.read_bytes()
    with pytest.raises(ToolError):
        analyst(query, permissions=permissions)
    assert db.path.read_bytes() == before
    assert not Path("other.db").exists()


def test_the_analyst_cannot_run_away(analyst, monkeypatch):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    many = analyst(endless.format("i"))
    assert (len(many["rows"]), many["note"][:18]) == (200, "Only the first 200")
    assert len(analyst(endless.format("hex(zeroblob(20000))"))["rows"]) == 2
    monkeypatch.setitem(analyst.settings, "SECONDS", 0.2)
    with pytest.raises(ToolError, match="was stopped"):
        analyst(endless.format("count(*)"))


def test_only_staff_see_other_customers_rows(analyst):
    assert analyst("SELECT count(*) AS n FROM orders") == {"columns": ["n"], "rows": [[8]]}
    assert "address" in analyst()["orders"]
    assert list(analyst(permissions=[])) == ["my_orders"]
    assert analyst("SELECT count(*) FROM my_orders", "u8", [])["rows"] == [[3]]
    for query in ("SELECT * FROM orders", "WITH my_orders AS (SELECT * FROM main.orders) SELECT * FROM my_orders"):
        with pytest.raises(ToolError, match="no such table"):
            analyst(query, permissions=[])
    with pytest.raises(ToolError, match="may not read"):
        analyst("SELECT 1", None, [])


@pytest.mark.parametrize(
    ("question", "source", "answer"),
    [
        ("Can I return it?", "help.md: Returns and refunds", "30 days"),
        ("How long is the warranty?", "help.md: Warranty and repairs", "2 year"),
        ("请问保修多久？", "help-zh.md: 保修与质保", "2 年"),
        ('"paying" OR (', "help.md: Payment methods", "PayPal"),
    ],
)
def test_knowledge_finds_and_cites(question, source, answer):
    best = load_role("knowledge").tools["search_help"](question)[0]
    assert best["source"] == source
    assert answer in best["text"]


def test_documents_as_people_save_them():
    write("docs/a/Wifi.TXT", "Restart the router.\n无线网络的密码在路由器背面。", encoding="utf-8-sig", newline="\r\n")
    write("docs/long.md", "# Manual\n" + "Filler goes here. " * 500 + "The fuse is rated 13.5 amps. " + "x" * 3000)
    write("docs/.hidden.md", "Salaries")
    Path("docs/link.md").symlink_to(Path(write("private.md", "Salaries")).resolve())
    search = search_documents("docs")
    assert search("密码在哪里") == [
        {"source": "a/Wifi.TXT", "text": "Restart the router.\n无线网络的密码在路由器背面。"}
    ]
    (fuse,) = search("ＦＵＳＥＳ")
    assert "rated 13.5 amps" in fuse["text"]
    assert len(fuse["text"]) <= 801
    assert search("What are the salaries?") == search("?!") == "No help article covers this."
    write("docs/new.md", "Salaries are private.")
    assert search("salaries")[0]["source"] == "new.md"


def test_a_folder_that_cannot_be_searched():
    with pytest.raises(ConfigError, match="there are no"):
        search_documents("missing")
    write("docs/old.txt", "保修两年", encoding="gbk")
    with pytest.raises(ConfigError, match=r"old\.txt: this is not UTF-8"):
        search_documents("docs")
