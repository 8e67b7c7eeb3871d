"""The team that scenarios test. It is loaded once, and each trial runs a copy of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from multiagent.agents.worker import Worker
from multiagent.files.code import is_reference
from multiagent.files.teams import Factory, import_team, read_team
from multiagent.models import Model
from multiagent.records.errors import ConfigError
from multiagent.records.scene import Card, ToolSpec
from multiagent.team import Team
from multiagent.tools import Tool, Toolset
from multiagent.tools.signature import Signature

FLAT = "agent"


@dataclass(frozen=True, eq=False)
class Subject:
    team: Team
    factory: Factory | None  # of its deps
    has_database: bool = False
    seed: Path | None = None
    flat: bool = False

    @cached_property
    def cards(self) -> list[Card]:
        """Of all that can get a handoff, at any depth."""
        return [part.card for part in self.team.components if hasattr(part, "card")]

    @cached_property
    def workers(self) -> list[str]:
        return [part.name for part in self.team.components if hasattr(part, "handle")]

    @cached_property
    def worker_instructions(self) -> dict[str, str]:
        return {part.name: part.instructions for part in self.team.components if isinstance(part, Worker)}

    @cached_property
    def tools(self) -> list[Tool]:
        """Those that are known without asking a server."""
        held = [tool for part in self.team.components if isinstance(part, Worker) for tool in part.tools.values()]
        return list(dict.fromkeys([*held, *(part for part in self.team.components if isinstance(part, Tool))]))

    @cached_property
    def specs(self) -> list[ToolSpec] | None:
        """None if a toolset has more."""
        return (
            None
            if any(isinstance(part, Toolset) for part in self.team.components)
            else [tool.spec for tool in self.tools]
        )

    @cached_property
    def given_deps(self) -> set[Tool]:
        """The tools that a scenario's world can contain: the application's own functions that take a Context."""
        own = (tool for tool in self.tools if not tool.function.__module__.startswith("multiagent.tools."))
        return {tool for tool in own if Signature(tool.function).context}

    @cached_property
    def models(self) -> list[Model]:
        return [part for part in self.team.components if isinstance(part, Model)]

    @cached_property
    def heading(self) -> list[str]:
        """The models that the team names, which a recording is for. One from the environment is not among them."""
        default = None if self.team.options.get("model") else self.team.model
        names = sorted({model.name + " (guided)" * model.guided for model in self.models if model is not default})
        return [f"models: {', '.join(names)}"] if names else []

    def flattened(self) -> Subject:
        """One agent with every worker's tools, instructions and constraints."""
        workers = [part for part in self.team.components if isinstance(part, Worker)]
        if others := [name for name in self.workers if name not in {worker.name for worker in workers}]:
            raise ConfigError(f"only a team of plain workers can be flattened, and this has {', '.join(others)}.")
        agent = Worker(
            FLAT,
            "; ".join(worker.description for worker in workers),
            tools=[*self.tools, *(part for part in self.team.components if isinstance(part, Toolset))],
            instructions="\n".join(f"{w.description}: {w.instructions}" for w in workers if w.instructions),
            constraints=dict.fromkeys(rule for worker in workers for rule in worker.constraints),
        )
        return replace(self, team=self.team.copy(workers=[agent], store=":memory:"), flat=True)


def load_subject(source: Any, folder: Path) -> Subject:
    """From a team file, or from what `import_team` takes."""
    if isinstance(source, Path) or (isinstance(source, str) and not is_reference(source)):
        blueprint = read_team(folder / Path(source).expanduser())
        database = blueprint.database
        return Subject(
            blueprint.build(store=":memory:"), blueprint.factory, bool(database), database.seed if database else None
        )
    team = import_team(source, folder)
    return Subject(team, team.options.get("deps"))
