"""Role folders, and the {{variables}} in their texts."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagent.agents import texts
from multiagent.agents.worker import Worker
from multiagent.files.format import RoleFile
from multiagent.files.reader import Document, read
from multiagent.files.schema import validate
from multiagent.files.workers import Loader, Models
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError, unknown

PACKAGE = Path(__file__).parent.parent
ROLES = PACKAGE / "roles" if (PACKAGE / "roles").is_dir() else PACKAGE.parent / "roles"  # in a wheel, or a checkout
VARIABLE = re.compile(r"(\\?)(\{\{\s*([\w.-]+)\s*\}\})")  # a backslash before it keeps it as it is


@dataclass(frozen=True)
class Role:
    document: Document
    file: RoleFile
    options: Json


def role_folder(name: str, base: Path, own: Sequence[Path] = ()) -> Path:
    """A bare name is a role in one of the `own` folders, a ready-made one, or else a folder in `base`."""
    named = {path.parent.name: path.parent for home in (ROLES, *own[::-1]) for path in home.glob("*/role.yaml")}
    folder = named.get(name) or base / Path(name).expanduser()
    if os.path.isfile(folder / "role.yaml"):  # noqa: PTH113
        return folder
    if "/" in name:
        raise ConfigError(f"there is no {folder / 'role.yaml'}. `role` names the folder that holds it.")
    raise ConfigError(f"{unknown('role', name, sorted(named))} For your own, give its folder, such as ./roles/billing.")


def read_role(folder: Path, models: Models) -> Role:
    loader = Loader(read(folder / "role.yaml"), models)
    file = validate(loader.document, RoleFile)
    options = loader.worker(file, ())
    loader.problems.stop_if_any()
    return Role(loader.document, file, options)


def with_variables(options: Json, defaults: Mapping[str, Any], own: Mapping[str, Any]) -> Json:
    """The options with their texts filled in. An `own` variable that nothing uses is taken for a typo."""
    values, used = {**defaults, **own}, set()

    def value(found: re.Match[str]) -> str:
        escape, whole, name = found.groups()
        if escape:
            return whole
        if name not in values:
            raise ConfigError(f"{whole}: {unknown('variable', name, values)} Define it under `variables`.")
        if values[name] is None:
            raise ConfigError(f"{whole} has no value. Give one under `variables`.")
        used.add(name)
        return str(values[name])

    filled: Json = {
        key: VARIABLE.sub(value, texts.read(options[key])) for key in ("description", "instructions") if key in options
    }
    if "constraints" in options:
        filled["constraints"] = [VARIABLE.sub(value, text) for text in texts.read_all(options["constraints"])]
    if stray := next((name for name in own if name not in used), None):
        raise ConfigError(f"its texts have {unknown('variable', stray, sorted(used))}")
    return options | filled


def load_role(role: str | Path, *, variables: Mapping[str, Any] | None = None, **overrides: Any) -> Worker:
    """A worker from a ready-made role's name or a role's folder. `overrides` are arguments of `Worker`."""
    folder = role if isinstance(role, Path) else role_folder(role, Path())
    found = read_role(folder, Models())
    with found.document.about():
        options = {"name": folder.resolve().name, **found.options, **overrides}
        return Worker(**with_variables(options, found.file.variables, variables or {}))
