"""The team that a command names: a team file, or a `Team` in Python code."""

from pathlib import Path
from typing import Any

from multiagent.files.code import is_reference
from multiagent.files.teams import import_team, read_team
from multiagent.models import Model
from multiagent.records.errors import ConfigError
from multiagent.team import Team


def open_team(source: Path, model: str | None = None, **overrides: Any) -> tuple[Team, str | None]:
    """The team, and its sample customer if it has one. An override that is None is left out."""
    if not is_reference(str(source)):
        blueprint = read_team(source, model)
        return blueprint.build(**overrides), blueprint.sample_user
    found = import_team(str(source), Path())
    changes = {key: value for key, value in {"model": model, **overrides}.items() if value is not None}
    if not changes:
        return found, None
    team = found.copy(**changes)
    team.subscribers += found.subscribers
    if model and (own := [part.name for part in team.components if isinstance(part, Model) and part is not team.model]):
        raise ConfigError(f"--model cannot replace {own[0]}, which a part of {source} names. Change it in the code.")
    return team, None
