"""Finds a scenario's mistakes before it runs. A misspelt name in `no_calls` would otherwise pass for ever."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from multiagent.files.reader import Problems, Where
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError, unknown
from multiagent.records.scene import HUMAN
from multiagent.simulation.argument_checks import check_argument
from multiagent.simulation.faults import ANY
from multiagent.simulation.worlds import SqlWorld

if TYPE_CHECKING:
    from multiagent.simulation.scenario import Scenario

CALL_KEYS = ("calls", "calls_in_order", "failed_calls", "no_calls", "approvals", "actions")
STATE_KEYS = ("state", "changes", "database_changed")
SOME_TIME = datetime(2030, 1, 1)


def check_scenario(scenario: Scenario) -> None:
    problems = Problems(scenario.document)
    _check_tools(scenario, problems)
    _check_workers(scenario, problems)
    _check_world(scenario, problems)
    problems.stop_if_any()


def _check_tools(scenario: Scenario, problems: Problems) -> None:
    file, specs = scenario.file, scenario.subject.specs
    if specs is None:
        return

    def check(name: str | None, arguments: Iterable[str], *where: str | int) -> None:
        own = [spec for spec in specs if spec.name == name]
        parameters = [key for spec in own for key in spec.parameters.get("properties", ())]
        with problems.at(*where):
            if name and not own:
                raise ConfigError(f"the team has {unknown('tool', name, [spec.name for spec in specs])}")
            for argument in arguments:
                if argument not in parameters:
                    raise ConfigError(f"{name} has {unknown('argument', argument, parameters)}")

    def check_values(name: str, arguments: Json, *where: str | int, is_negative: bool = False) -> None:
        schema = {"anyOf": [spec.parameters for spec in specs if spec.name == name]}
        root_schema = next(iter(schema["anyOf"]), {})
        with problems.at(*where):
            check_argument(name, arguments, schema, root_schema, is_negative=is_negative)

    for index, turn in enumerate(file.turns):
        check(turn.confirm or turn.decline or turn.approve or turn.reject or turn.settle, (), "turns", index)
    for name, stubs in file.stubs.items():
        check(name, [argument for stub in stubs for argument in stub.when], "stubs", name)
        for stub in stubs:
            check_values(name, stub.when, "stubs", name)
    for index, name in enumerate(file.allow):
        check(name, (), "allow", index)
    for name in file.operator.keys() - {ANY}:
        check(name, (), "operator", name)
    for index, fault in enumerate(file.faults):
        check(None if fault.tool == ANY else fault.tool, (), "faults", index)
    for where, expect in scenario.expectations():
        for key in CALL_KEYS:
            for index, call in enumerate(getattr(expect, key) or ()):
                ((name, arguments),) = call.items()
                check(name, arguments, *where, key, index)
                check_values(name, arguments, *where, key, index, is_negative=key == "no_calls")


def _check_workers(scenario: Scenario, problems: Problems) -> None:
    def check(name: str, known: list[str], *where: str | int) -> None:
        with problems.at(*where):
            if name not in known:
                raise ConfigError(f"the team has {unknown('worker', name, known)}")

    workers = scenario.subject.workers
    for index, fault in enumerate(scenario.file.faults):
        check(fault.model or ANY, [*workers, "supervisor", ANY], "faults", index)
    for where, expect in scenario.expectations():
        for index, name in enumerate(expect.handoffs or ()):
            check(name, [*workers, HUMAN], *where, "handoffs", index)


def _check_world(scenario: Scenario, problems: Problems) -> None:
    world, setup = scenario.world, scenario.file.setup
    # Each place that needs a world, and whether that must be a database.
    needs: list[tuple[Where, bool]] = [(("setup", n), isinstance(step, str)) for n, step in enumerate(setup)]
    for where, expect in scenario.expectations():
        needs += [((*where, key), key == "database") for key in expect.model_fields_set & {*STATE_KEYS, "database"}]
    for place, is_sql in needs:
        with problems.at(*place):
            if not world or (is_sql and not isinstance(world, SqlWorld)):
                other = "" if is_sql else " or a `world`"
                raise ConfigError(f"there is no database. Give the team a `database`, or this file a `seed`{other}.")
    if not isinstance(world, SqlWorld):
        return
    with problems.at("seed"), world.fresh(scenario.file.now or SOME_TIME) as database:
        if not all(isinstance(step, str) for step in setup):  # a function may make what the SQL needs
            return
        for index, statement in enumerate(setup):
            with problems.at("setup", index), _sql(), database.transaction() as sql:
                sql.execute(statement)
        for where, expect in scenario.expectations():
            for index, check in enumerate(expect.database or ()):
                with problems.at(*where, "database", index), _sql():
                    database.query(check.query)
            for key in ("state", "changes"):
                for table, records in (getattr(expect, key) or {}).items():
                    _check_table(world.columns(database), table, records, problems, (*where, key, table))


def _check_table(tables: dict[str, list[str]], table: str, records: Any, problems: Problems, where: Where) -> None:
    with problems.at(*where):
        if table not in tables:
            raise ConfigError(f"the database has {unknown('table', table, tables)}")
        for key, fields in records.items() if isinstance(records, dict) else ():
            for field in fields if isinstance(fields, dict) else ():
                with problems.at(*where, key, field):
                    if field not in tables[table]:
                        raise ConfigError(f"table {table} has {unknown('column', field, tables[table])}")


@contextmanager
def _sql() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise ConfigError(f"this SQL fails: {str(error).rstrip('.')}.") from None
