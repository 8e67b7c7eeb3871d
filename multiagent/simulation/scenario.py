"""A scenario, from a file or from Python, with all that it names loaded."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from multiagent.budget import Budget
from multiagent.files.code import is_reference, load_object
from multiagent.files.reader import Document, Node, Where, read
from multiagent.files.schema import VERSION, validate
from multiagent.files.search import collect
from multiagent.files.teams import Factory, load_factory
from multiagent.records.base import digest
from multiagent.records.errors import ConfigError
from multiagent.simulation.cases import expand
from multiagent.simulation.checks import check_scenario
from multiagent.simulation.format import Expect, ScenarioFile
from multiagent.simulation.subject import Subject, load_subject
from multiagent.simulation.worlds import JsonWorld, SqlWorld, World
from multiagent.team import Team
from multiagent.tools import Tool


@dataclass(frozen=True, eq=False)
class Scenario:
    document: Document
    case: str
    file: ScenarioFile
    subject: Subject
    world: World | None
    factory: Factory | None

    @cached_property
    def name(self) -> str:
        return f"{self.document.path}[{self.case}]" if self.case else str(self.document.path)

    @cached_property
    def recording(self) -> Path:
        path = self.document.path
        plain = not self.case or re.fullmatch(r"[a-z0-9-]{1,40}", self.case)
        parts = [re.sub(r"\.ya?ml$", "", path.name), self.case if plain else digest(self.case)[:8], "json"]
        return path.parent / "recordings" / ".".join(filter(None, parts))

    @cached_property
    def budget(self) -> Budget:
        usual, own = self.subject.team.budget, self.file.budget
        return usual.model_copy(update=own.model_dump(exclude_unset=True)) if own else usual

    def contains(self, tool: Tool) -> bool:
        """Whether the tool works on what the scenario gives it, and so not on a real service."""
        return bool(self.world or self.factory) and tool in self.subject.given_deps

    def expectations(self) -> Iterator[tuple[Where, Expect]]:
        for index, turn in enumerate(self.file.turns):
            yield ("turns", index, "expect"), turn.expect
        yield ("expect",), self.file.expect


class Loader:
    """Loads scenarios so that they share their teams and worlds. `team` replaces the team that each names."""

    def __init__(self, team: str | Path | None = None) -> None:
        self._team = None if team is None else load_subject(team, Path())
        self._subjects: dict[Team | str, Subject | ConfigError] = {}
        self._worlds: dict[Path, JsonWorld] = {}

    def load(self, path: str | Path) -> list[Scenario]:
        """One for each of the file's cases, or ConfigError. No model is called."""
        scenarios = []
        for case, document in expand(read(Path(path))):
            try:
                scenarios.append(self.build(document, case))
            except ConfigError as error:
                raise type(error)(f"{error} (in case {case})" if case else str(error)) from error.__cause__
        return scenarios

    def build(self, document: Document, case: str = "") -> Scenario:
        file = validate(document, ScenarioFile)
        subject = self._team or self._subject(file.team, document)
        with document.at("world"):
            world = self._world(file, document, subject)
        with document.at("deps"):
            factory = file.deps
            if factory is not None and not callable(factory):
                factory = load_factory(str(factory), document, with_database=bool(world))
        with document.at("team"):
            if subject.has_database and not world and not file.stubs:
                raise ConfigError("a scenario never uses the team's own database. Name a SQL script in `seed`.")
            if subject.factory and not (world or factory or file.stubs):
                raise ConfigError(
                    "the team's `deps` may reach real services. Name the factory to test with in this file's `deps`."
                )
        factory = factory or (subject.factory if subject.has_database and world else None)
        scenario = Scenario(document, case, file, subject, world, factory)
        for index, step in enumerate(file.setup):
            with document.at("setup", index):
                if not isinstance(step, str) or is_reference(step):
                    file.setup[index] = _function(step, document)
        for where, expect in scenario.expectations():
            with document.at(*where, "check"):
                if expect.check:
                    expect.check = [_function(check, document) for check in expect.check]
        check_scenario(scenario)
        return scenario

    def _subject(self, source: Any, document: Document) -> Subject:
        """A team that does not load is tried once, and its problem is given for the first file that names it."""
        folder = document.path.parent
        key = source if isinstance(source, Team) else os.path.normpath(folder.resolve() / str(source))
        if key not in self._subjects:
            try:
                with document.at("team"):
                    self._subjects[key] = load_subject(source, folder)
            except ConfigError as error:
                self._subjects[key] = error
        if isinstance(found := self._subjects[key], ConfigError):
            raise found.with_traceback(None)
        return found

    def _world(self, file: ScenarioFile, document: Document, subject: Subject) -> World | None:
        if isinstance(file.world, str | Path):
            path = document.beside(str(file.world))
            if path not in self._worlds:
                self._worlds[path] = JsonWorld.load(path)
            return self._worlds[path]
        if file.world is not None:
            return file.world if isinstance(file.world, JsonWorld) else JsonWorld(file.world)
        seed = document.beside(file.seed).absolute() if file.seed else subject.seed
        return SqlWorld(seed) if seed else None


def _function(source: Any, document: Document) -> Callable[..., Any]:
    function = load_object(source, document.path.parent) if isinstance(source, str) else source
    if not callable(function):
        raise ConfigError(f"expected a function, as FILE.py:NAME, not {source!r:.60}.")
    return function  # type: ignore[no-any-return]


def load_scenario(path: str | Path) -> Scenario:
    """Read a scenario that has no case table, or raise ConfigError."""
    first, *others = Loader().load(path)
    if others:
        raise ConfigError(f"{path} has {len(others) + 1} cases. Use load_scenarios and run_suite.")
    return first


def load_scenarios(*paths: str | Path, team: str | Path | None = None) -> list[Scenario]:
    """Every scenario in these files and folders. All problems are reported together, before any model is called."""
    loader, scenarios = Loader(team), []
    problems: dict[str, None] = {}  # a team's problem is said once, not for each of its scenarios
    found = {path.resolve(): (path, kind) for path, kind in collect(map(Path, paths))}
    for path, kind in found.values():
        try:
            if kind in ("scenario", ""):
                scenarios += loader.load(path)
            elif [*map(Path, paths)] == [path]:  # among several, it is what *.yaml brought along
                raise ConfigError(f"{path} is a {kind} file, not a scenario. To talk to a team, use `multiagent chat`.")
        except ConfigError as error:
            problems[str(error)] = None
    if problems or not scenarios:
        nothing = f"no scenario files in {', '.join(map(str, paths))}. `multiagent init` writes one."
        raise ConfigError("\n".join(problems) or nothing)
    return scenarios


class _Unwritten(Document):
    def problem(self, where: Where, message: str) -> str:
        return f"{self.path}: {message}"


def make_scenario(name: str, **keys: Any) -> Scenario:
    """From a scenario file's keys, with Python objects where a file has references."""
    return Loader().build(_Unwritten(Path(name), Node({"version": VERSION, **keys}, 1, {})))
