"""Team files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from multiagent.agents.flows import Flow, Step, StepError
from multiagent.agents.function import as_agent
from multiagent.agents.worker import Worker
from multiagent.conversation.deps import takes_facts
from multiagent.files.code import load_object
from multiagent.files.database import Database, Deps
from multiagent.files.format import Agent, DatabaseEntry, StepEntry, TeamFile, WorkerEntry
from multiagent.files.reader import Document, FileError, Where, read
from multiagent.files.roles import Role, read_role, role_folder, with_variables
from multiagent.files.schema import validate
from multiagent.files.workers import Loader, Models
from multiagent.models import Model
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError
from multiagent.records.phrases import Phrases
from multiagent.team import Team
from multiagent.tools.signature import get_signature

Factory = Callable[..., Any]
Data = tuple[Document, DatabaseEntry]
NEED_LOADING = {"version", "workers", "store", "database", "deps", "hooks", "roles", "variables", *Agent.model_fields}
MAX_NESTED = 100


@dataclass(frozen=True)
class Blueprint:
    """A team file with all that it names loaded."""

    document: Document
    options: Json  # of Team
    data: Data | None  # where its database is declared: here, in a role or in a nested team
    database: Database | None
    factory: Factory | None

    @property
    def sample_user(self) -> str | None:
        return self.data[1].sample_user if self.data else None

    def build(self, **overrides: Any) -> Team:
        given = {key: value for key, value in overrides.items() if value is not None}
        given.setdefault("deps", bind(self.factory, self.database))
        with self.document.about():
            team = Team(**self.options | given)
        if "store" not in self.document.root.children and not given.keys() & {"name", "store"}:
            team.track_names()
        return team


def load_team(path: str | Path, *, model: str | Model | None = None, **overrides: Any) -> Team:
    """Build the team in a file. `overrides` are arguments of `Team`; `model` replaces every model in the file."""
    return read_team(Path(path), model).build(**overrides)


def import_team(source: Any, folder: Path) -> Team:
    """From a Team or a function that returns one, either of which may be named as file.py:name."""
    found = load_object(source, folder) if isinstance(source, str) else source
    try:
        team = found() if callable(found) else found
    except Exception as error:
        raise ConfigError(f"{source} raised {type(error).__name__}: {error}") from error
    if not isinstance(team, Team):
        raise ConfigError(f"expected a team file, a Team or a function that returns one, not {team!r:.60}.")
    return team


def read_team(path: Path, model: str | Model | None = None) -> Blueprint:
    models = Models(Model(model) if isinstance(model, str) else model)
    return _Reading(path, models, above=(), nested=count(1)).blueprint()


class _Reading:
    """Loads one team file. `models` and the count of `nested` teams are shared with the files `above` it."""

    def __init__(self, path: Path, models: Models, above: tuple[Path, ...], nested: Iterator[int]) -> None:
        self.document = read(path)
        if "turns" in self.document.root.children:
            raise ConfigError(f"{path} is a scenario, not a team file.")
        self.file, self.loader = validate(self.document, TeamFile), Loader(self.document, models)
        self.above, self.nested = (*above, path.resolve()), nested
        self.brought: list[Data] = []  # the databases of its roles and teams
        self.needing_deps: list[Where] = []

    def blueprint(self) -> Blueprint:
        document, file, loader, problems = self.document, self.file, self.loader, self.loader.problems
        home, stem = self.above[-1].parent / ".multiagent", document.path.stem
        options = {key: value for key, value in file if key not in NEED_LOADING and value is not None}
        options |= loader.agent(file, ()) | loader.each(file, (), "hooks", loader.tools.code)
        options |= {"model": loader.models.replacement} if loader.models.replacement else {}
        options["store"] = _store(document, file.store, home / f"{stem}.db")
        with problems.at("instructions"):
            options = with_variables(options, file.variables, {})
        options["workers"] = [self._worker(entry, ("workers", name), name) for name, entry in file.workers.items()]
        data = database = factory = None
        with problems.at("database"):
            if data := (document, file.database) if file.database else _only(self.brought):
                database = _database(*data, home / f"{stem}-data.db")
        with problems.at("deps"):
            if file.deps:
                factory = load_factory(file.deps, document, with_database=bool(data))
        for where in () if file.deps else self.needing_deps:
            with problems.at(*where):
                raise ConfigError(f"{where[-1]} needs `deps`, and only the outermost team's is used. Name one here.")
        with problems.at("phrases"):
            Phrases(file.phrases)
        problems.stop_if_any()
        return Blueprint(document, options, data, database, factory)

    def _worker(self, entry: WorkerEntry, where: Where, name: str, described: str = "") -> Any:
        """None if it has a problem, which the loader then holds. `described` stands in for a missing description."""
        loader, problems = self.loader, self.loader.problems
        known, variables = problems.count, dict[str, Any](self.file.variables)
        options = loader.worker(entry, where) | {"name": name}
        make: Callable[..., Any] = Worker
        with problems.at(*where, "team" if entry.team else "function" if entry.function else "role"):
            if entry.role:
                role = self._role(entry.role)
                options, variables = role.options | options, role.file.variables | variables
            with self.document.at(*where, "variables" if entry.variables else "instructions"):
                options = with_variables(options, variables, entry.variables)
            if entry.team:
                inner = self._nested(self.document.beside(entry.team), where)
                make, options = inner.build, inner.options | options | {"share": entry.share}
            elif entry.steps:
                make = partial(self._flow, where, self._steps(entry.steps, where))
            elif entry.function:
                make = partial(as_agent, loader.tools.code(entry.function))
        if problems.count == known:  # or else a tool that did not load would cause more problems here
            with problems.at(*where), self.document.about(*where):
                options.setdefault("description", described)
                if not options["description"] and not entry.function:
                    raise ConfigError(f"worker {name!r} needs a `description`: one line on what it does.")
                return make(**options)
        return None

    def _role(self, name: str) -> Role:
        folders = [self.document.beside(each) for each in self.file.roles]
        with self.document.at("roles"):
            if missing := next((folder for folder in folders if not folder.is_dir()), None):
                raise ConfigError(f"there is no folder {missing}. Paths are relative to the file that names them.")
        role = read_role(role_folder(name, self.document.path.parent, folders), self.loader.models)
        self.brought += [(role.document, role.file.database)] if role.file.database else []
        return role

    def _nested(self, path: Path, where: Where) -> Blueprint:
        if path.resolve() in self.above:
            raise ConfigError(f"{path} would be nested in itself.")
        if next(self.nested) > MAX_NESTED:
            raise ConfigError(f"more than the limit of {MAX_NESTED} nested teams.")
        inner = _Reading(path, self.loader.models, self.above, self.nested).blueprint()
        self.brought += [inner.data] if inner.data else []
        self.needing_deps += [where] if inner.factory else []
        return inner

    def _steps(self, entries: dict[str, StepEntry], above: Where) -> list[Step]:
        steps, problems = [], self.loader.problems
        for name, entry in entries.items():
            where, known = (*above, "steps", name), problems.count
            options = entry.model_dump(exclude={"worker", "tool", "function", "steps"}, exclude_unset=True)
            with problems.at(*where, "tool" if entry.tool else "function"):
                if entry.tool:
                    options["do"] = self.loader.tools.load(entry.tool)
                elif entry.function:
                    options["do"] = self.loader.tools.code(entry.function)
                elif entry.steps:
                    options["do"] = self._steps(entry.steps, where)
                elif entry.worker:
                    options["do"] = self._worker(entry.worker, (*where, "worker"), name, name.replace("_", " "))
            if problems.count == known:
                with problems.at(*above), self._at_step(above):
                    steps.append(Step(name, **options))
        return steps

    def _flow(self, where: Where, steps: list[Step], **options: Any) -> Flow:
        with self._at_step(where):
            return Flow(steps=steps, **options)

    @contextmanager
    def _at_step(self, above: Where) -> Iterator[None]:
        try:
            yield
        except StepError as error:
            keys = [key for name in error.steps for key in ("steps", name)]
            raise FileError(self.document.problem((*above, *keys, error.key), str(error))) from error


def _store(document: Document, name: str | None, default: Path) -> str:
    if name and (name == ":memory:" or "://" in name):
        return name
    return str(document.beside(name).resolve() if name else default)


def _only(brought: list[Data]) -> Data | None:
    by_file = {
        document.beside(entry.path or entry.seed or "").resolve(): (document, entry) for document, entry in brought
    }
    if len(by_file) > 1:
        raise ConfigError(f"the workers bring different data ({', '.join(map(str, by_file))}). Name one `database`.")
    return next(iter(by_file.values()), None)


def _database(document: Document, entry: DatabaseEntry, default: Path) -> Database:
    path = document.beside(entry.path).resolve() if entry.path else default
    seed = document.beside(entry.seed).resolve() if entry.seed else None
    with document.at("database", "seed" if seed else "path"):
        if not (seed or path).is_file():
            raise ConfigError(f"there is no file {seed or path}. Paths are relative to the file that names them.")
    return Database(path, seed)


def load_factory(reference: str, document: Document, with_database: bool) -> Factory:
    factory: Factory = load_object(reference, document.path.parent)
    keywords = {"db": None} if with_database else {}
    try:
        get_signature(factory).bind("user", **keywords, **({"facts": {}} if takes_facts(factory) else {}))
    except TypeError, ValueError:
        raise ConfigError(
            f"{reference} must be a function that takes ({', '.join(['user', *keywords])}), and optionally facts."
        ) from None
    return factory


def bind(factory: Factory | None, database: Database | None) -> Factory | None:
    """The `deps` argument of `Team`."""
    if database is None:
        return factory
    if factory is None:
        return lambda user: Deps(database)
    return partial(factory, db=database)
