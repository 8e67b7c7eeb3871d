"""Finds team, role and scenario files among other YAML."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from multiagent.files.reader import MAX_BYTES, read, read_bytes
from multiagent.records.errors import ConfigError

FOREIGN = ("site-packages", "node_modules")
TOP_KEY = re.compile(rb"^(?:\xef\xbb\xbf)?(\w+):", re.MULTILINE)


def kind_of(path: Path) -> str:
    """One of "scenario", "team" and "role", or "" for any other file."""
    # A glance at the keys spares parsing each file twice, and also finds a broken scenario, which must be reported.
    with suppress(ConfigError):
        glanced = _kind(path, (key.decode() for key in TOP_KEY.findall(read_bytes(path, MAX_BYTES))))
        return glanced or _kind(path, map(str, read(path).root.children))
    return _kind(path, ())


def _kind(path: Path, names: Iterable[str]) -> str:
    keys = set(map(str.lower, names))
    if "turns" in keys or {"version", "team"} <= keys:
        return "scenario"
    return "team" if "workers" in keys else "role" if path.name == "role.yaml" else ""


def collect(paths: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Each file and its kind. In a folder, hidden files and other YAML are passed over."""
    for path in paths:
        if not path.is_dir():
            yield path, kind_of(path)
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in FOREIGN)
            for name in sorted(names):
                is_yaml = name.lower().endswith((".yaml", ".yml")) and not name.startswith(".")
                if is_yaml and (kind := kind_of(Path(folder, name))):
                    yield Path(folder, name), kind
