"""The manual's examples run, its commands parse, and its links lead somewhere."""

import ast
import inspect
import re
import shlex
import sys
import types
from pathlib import Path
from textwrap import dedent

import pytest
from typer.main import get_command

from multiagent.cli.app import app
from multiagent.cli.check import check_file
from multiagent.cli.project import init
from multiagent.files.search import kind_of
from multiagent.simulation.scenario import Loader

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*ROOT.glob("*.md"), ROOT / "protocols/README.md", *ROOT.glob("benchmarks/*/README.md"), *MANUAL]
FENCE = re.compile(r"^( *)```(\w*)(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)


def blocks(page, *languages):
    """Each block's language, its fence's other words, and its code, padded so that line numbers are the page's."""
    text = page.read_text(encoding="utf-8")
    for found in FENCE.finditer(text):
        if found[2] in languages:
            yield found[2], found[3].split(), "\n" * text.count("\n", 0, found.start(4)) + dedent(found[4])


def pages_with(*languages):
    pages = [page for page in sorted(PAGES) if any(blocks(page, *languages))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("python", "yaml")
async def test_examples_run_in_a_new_project(page, monkeypatch):
    """A YAML block is saved under the name in its opening comment, if any, and must pass `check` with no warning."""
    init(Path())
    monkeypatch.setenv("CRM_TOKEN", "example")  # a team file names it
    module = types.ModuleType("docs_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # where pydantic and dataclasses look names up
    for language, words, source in blocks(page, "python", "yaml"):
        if language == "yaml":
            named = re.match(r"\s*# (\S+\.yaml)\n", source)
            (path := Path(named[1] if named else "example.yaml")).write_text(source, encoding="utf-8")
            assert check_file(path, kind_of(path), Loader()) == []
            continue
        code = compile(source, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if "no-run" not in words and inspect.iscoroutine(pending := eval(code, vars(module))):
            await pending


@pages_with("sh")
def test_commands_exist_and_take_their_options(page):
    commands, makefile = get_command(app).commands, (ROOT / "Makefile").read_text(encoding="utf-8")
    for _, _, source in blocks(page, "sh"):
        for line in source.replace("\\\n", "").splitlines():
            match shlex.split(line, comments=True):
                case ["multiagent", name, *arguments]:
                    commands[name].make_context(name, arguments, default_map={"temporal": "exported:7233"})
                case ["make", target, *_]:
                    assert f"\n{target}:" in makefile


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def leads_somewhere(source, link):
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", prose(page))]
    assert links
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_pages_that_code_and_messages_name_exist():
    files = [ROOT / name for name in ("Makefile", "Dockerfile", "compose.yaml", "pyproject.toml")]
    for folder in ("multiagent", "benchmarks", "roles", "scenarios", "protocols"):
        files += [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yaml", ".html", ".js")]
    page = re.compile(r"\b(?:docs|benchmarks|protocols)/[\w/-]+\.md(?:#[\w-]+)?")
    named = [(path, link) for path in files for link in page.findall(path.read_text(encoding="utf-8"))]
    assert named
    assert [(path, link) for path, link in named if not leads_somewhere(ROOT / "README.md", link)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL if f"](docs/{page.name})" not in prose(ROOT / "README.md")] == []
