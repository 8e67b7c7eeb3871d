"""Workers and models, from their entries in a file."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from multiagent.agents import texts
from multiagent.agents.cache import Cache
from multiagent.agents.review import Reviewer
from multiagent.files.format import Agent, CheckEntry, Duties
from multiagent.files.reader import Document, Problems, Where
from multiagent.files.resources import ModelEntry
from multiagent.files.toolsets import ToolLoader
from multiagent.models import Model
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError

TEXT_FILE = re.compile(r".+\.(md|markdown|txt)", re.IGNORECASE)


@dataclass
class Models:
    """The models of a team file and of the files that it names."""

    replacement: Model | None = None  # for them all
    loaded: dict[str, Model] = field(default_factory=dict)  # equal entries share one Model, and so its rate limits


class Loader:
    """Turns the entries of one file into arguments for `Team` and `Worker`, and gathers their problems."""

    def __init__(self, document: Document, models: Models) -> None:
        self.document, self.models = document, models
        self.problems, self.tools = Problems(document), ToolLoader(document)

    def agent(self, entry: Agent, where: Where) -> Json:
        options: Json = {"settings": entry.settings} if entry.settings else {}
        with self.problems.at(*where, "model"):
            if entry.model:
                options["model"] = self.model(entry.model)
        with self.problems.at(*where, "instructions"):
            if entry.instructions is not None:
                options["instructions"] = self.text(entry.instructions)
        return (
            options | self.each(entry, where, "constraints", self.text) | self.each(entry, where, "review", self.check)
        )

    def each(self, entry: Agent, where: Where, key: str, load: Callable[[Any], Any]) -> Json:
        """The list under `key` with each item loaded, or nothing if the file leaves it out."""
        if (items := getattr(entry, key)) is None:
            return {}
        loaded = []
        for index, item in enumerate(items):
            with self.problems.at(*where, key, index):
                loaded.append(load(item))
        return {key: loaded}

    def check(self, entry: CheckEntry) -> Any:
        if entry.python:
            if ":" not in entry.python:
                raise ConfigError(
                    f"{entry.python!r} is not a check. Write FILE.py:NAME, multiagent:sourced or {{criteria: TEXT}}."
                )
            found = self.tools.code(entry.python)
            return Reviewer(found.criteria) if self.models.replacement and isinstance(found, Reviewer) else found
        return Reviewer(self.text(entry.criteria or ""), model=self.model(entry.model) if entry.model else None)

    def worker(self, entry: Duties, where: Where) -> Json:
        options = self.agent(entry, where)
        options |= entry.model_dump(include={"description", "examples", "require_tool"}, exclude_none=True)
        options |= self.each(entry, where, "tools", self.tools.load)
        with self.problems.at(*where, "cache"):
            if entry.cache:
                options["cache"] = Cache(**entry.cache.model_dump(exclude_none=True))
        with self.problems.at(*where, "output"):
            if isinstance(entry.output, str):
                options["output"] = self.tools.code(entry.output)
            elif isinstance(entry.output, dict):
                options["output"] = entry.output
            elif entry.output is not None:
                raise ConfigError("output is a JSON Schema, or a type as file.py:Name.")
        return options

    def model(self, entry: ModelEntry) -> Model:
        if (key := entry.model_dump_json()) not in self.models.loaded:
            options = {name: value for name, value in entry if value is not None}
            options["fallback"] = [self.model(other) for other in entry.fallback]
            provider, _, name = entry.name.partition(":")
            if provider.lower() == "local" and name and os.path.exists(weights := self.document.beside(name)):  # noqa: PTH110
                options["name"] = f"local:{weights.resolve()}"
            self.models.loaded[key] = Model(**options)
        return self.models.replacement or self.models.loaded[key]

    def text(self, value: str) -> str:
        """One word that ends in .md or .txt names a file. Several words do so only if the file is there."""
        if not TEXT_FILE.fullmatch(name := value.strip()):
            return value
        if os.path.isfile(path := self.document.beside(name)):  # noqa: PTH113 - Path.is_file raises on long names
            if text := texts.read(path):
                return text
            raise ConfigError(f"{path} is empty.")
        if " " in name:
            return value
        raise ConfigError(f"there is no file {path}. Paths are relative to the file that names them.")
