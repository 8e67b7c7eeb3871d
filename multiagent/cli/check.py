"""The `check` command."""

import sqlite3
import sys
from contextlib import redirect_stdout
from pathlib import Path

from multiagent.cli.lint import warnings
from multiagent.cli.output import BAD_INPUT, Output
from multiagent.files.code import is_reference
from multiagent.files.database import Database, seeded
from multiagent.files.reader import Document, Where
from multiagent.files.roles import load_role, read_role
from multiagent.files.search import collect
from multiagent.files.teams import import_team, read_team
from multiagent.files.workers import Models
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError
from multiagent.simulation.scenario import Loader


def check_team(path: Path) -> list[str]:
    if is_reference(str(path)):
        return [f"{path}: {text}" for _, text in warnings(import_team(str(path), Path()))]
    blueprint = read_team(path)
    team = blueprint.build()
    if blueprint.database:
        _check_database(blueprint.database, blueprint.document)
    return [blueprint.document.problem(_place(names), text) for names, text in warnings(team)]


def _check_database(database: Database, document: Document) -> None:
    with document.at("database", "seed"):
        if database.seed:
            seeded(database.seed)
    with document.at("database", "path"):
        try:
            if database.path.exists():
                database.query("PRAGMA schema_version")
        except sqlite3.Error as error:
            raise ConfigError(f"cannot open {database.path}: {error}. A SQL script goes in `seed`.") from None


def _place(names: tuple[str, ...]) -> Where:
    """Where a worker stands in its team file, or the nearest entry that holds it."""
    return ("workers", names[0], *(key for name in names[1:] for key in ("steps", name))) if names else ("workers",)


def check_role(path: Path) -> list[str]:
    role = read_role(path.parent, Models())
    variables = {name: name if value is None else value for name, value in role.file.variables.items()}
    worker = load_role(path.parent, variables=variables)
    return [role.document.problem(("tools",), text) for _, text in warnings(worker)]


def check_file(path: Path, kind: str, scenarios: Loader) -> list[str]:
    """Its warnings, or ConfigError."""
    if kind == "scenario":
        scenarios.load(path)
        return []
    return check_role(path) if kind == "role" else check_team(path)


def check(paths: list[Path], as_json: bool) -> int:
    out, scenarios = Output(as_json), Loader()
    checked: list[Json] = []
    with redirect_stdout(sys.stderr):
        for path, kind in collect(paths):
            problems, warned = [], []
            try:
                warned = check_file(path, kind, scenarios)
            except ConfigError as error:
                problems = str(error).splitlines()
            checked.append({"file": str(path), "ok": not problems, "problems": problems, "warnings": warned})
    if not checked:
        raise ConfigError(f"no team, role or scenario files in {', '.join(map(str, paths))}.")
    if as_json:
        out.json(checked)
    else:
        for entry in checked:
            if entry["ok"]:
                out.print(("ok", "green"), f"  {entry['file']}")
            for warning in entry["warnings"]:
                out.note(f"warning: {warning}", "yellow")
        for problem in dict.fromkeys(line for entry in checked for line in entry["problems"]):
            out.note(problem, "red")
    return 0 if all(entry["ok"] for entry in checked) else BAD_INPUT
