"""The index of a directory's default stores: which unnamed team has which file, and team files' former names."""

import gc
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from weakref import WeakKeyDictionary

from pydantic import Field, ValidationError

from multiagent.records.base import Record
from multiagent.records.errors import StoreError
from multiagent.store.sqlite import SQLite

if TYPE_CHECKING:
    from filelock import BaseFileLock

DEFAULT_NAME = "team"
INDEX_NAME = "stores.json"
STORED_WORKERS = (
    "SELECT DISTINCT data ->> '$.handoff.worker' FROM events JOIN conversations ON id = conversation"
    " WHERE team = ? AND type = 'handoff'"
)


_live_teams: WeakKeyDictionary[SQLite, TeamIdentity] = WeakKeyDictionary()


class TeamIdentity(Record):
    source: str  # the Python file that creates the team, relative to the working directory
    workers: frozenset[str]
    toolsets: frozenset[str]  # a hash of the description and tool names of each worker that has tools
    signature: str  # a hash of the workers' names, descriptions and tool names

    def measure_similarity(self, other: TeamIdentity) -> float:
        """Above 0 if `other` may be this team: moved to another file, or edited in the same file."""
        if self.signature == other.signature:
            return 3 + (self.source == other.source)
        if self.source != other.source:
            return 0
        return _measure_overlap(self.workers, other.workers) + _measure_overlap(self.toolsets, other.toolsets)


def _measure_overlap(first: frozenset[str], second: frozenset[str]) -> float:
    """0 unless members were only added, only removed, or mostly kept."""
    overlap = len(first & second) / (len(first | second) or 1)
    return overlap if overlap > 0.5 or first <= second or first >= second else 0


class StoreEntry(Record):
    file_name: str
    team: TeamIdentity


class StoreIndex(Record):
    version: Literal[1] = 1
    stores: tuple[StoreEntry, ...] = ()
    names: dict[str, frozenset[str]] = Field(
        default_factory=dict
    )  # by store file: the names that its team file has had


def open_default_store(team: TeamIdentity, default_path: str) -> SQLite:
    database = SQLite(default_path, partial(_select_default_store, team))
    _live_teams[database] = team
    return database


def record_team_name(name: str, path: Path) -> Path:
    """Record that the team file whose default store is `path` has had `name`. Returns `path`."""
    with _lock_index(path):
        index = _read_index(path)
        if name not in (names := index.names.get(path.name, frozenset())):
            _write_index(path, index.model_copy(update={"names": index.names | {path.name: names | {name}}}))
    return path


def read_team_names(path: Path) -> frozenset[str]:
    return _read_index(path).names.get(path.name, frozenset())


def list_other_stores(path: Path) -> list[Path]:
    """If `path` is an unnamed team's default store, those of the directory's other unnamed teams."""
    file_names = {entry.file_name for entry in _read_index(path).stores}
    paths = [path.with_name(name) for name in sorted(file_names - {path.name})] if path.name in file_names else []
    return [other for other in paths if other.exists()]


def _select_default_store(team: TeamIdentity, default_path: Path) -> Path:
    """The file of `team`, in the directory of `default_path`. The first team gets `default_path` itself."""
    with _lock_index(default_path):
        index = _read_index(default_path)
        match = _find_entry(team, index.stores, default_path)
        file_name = match.file_name if match else _select_file_name(team, index.stores, default_path)
        if match is None or match.team != team:
            kept = [entry for entry in index.stores if entry is not match or entry.team.source != team.source]
            stores = (*kept, StoreEntry(file_name=file_name, team=team))
            _write_index(default_path, index.model_copy(update={"stores": stores}))
    return default_path.with_name(file_name)


def _find_entry(team: TeamIdentity, entries: Sequence[StoreEntry], default_path: Path) -> StoreEntry | None:
    candidates = [entry for entry in entries if team.measure_similarity(entry.team)]
    if candidates and all(entry.team.signature != team.signature for entry in candidates):
        # A definition that this process still uses is another team, not an earlier version of this one.
        gc.collect()
        in_use = {other.signature for database, other in list(_live_teams.items()) if not database.is_closed}
        candidates = [entry for entry in candidates if entry.team.signature not in in_use]
    best_score = max((team.measure_similarity(entry.team) for entry in candidates), default=0)
    best = {entry.file_name: entry for entry in candidates if team.measure_similarity(entry.team) == best_score}
    if len(best) > 1:
        raise StoreError(
            f"this unnamed team was edited, and its store could be {' or '.join(best)} in {default_path.parent}. "
            "Pass the right one as store=."
        )
    return next(iter(best.values()), None)


def _lock_index(store_path: Path) -> BaseFileLock:
    from filelock import FileLock

    store_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(store_path.with_name(f"{INDEX_NAME}.lock"))


def _read_index(store_path: Path) -> StoreIndex:
    index_path = store_path.with_name(INDEX_NAME)
    try:
        return StoreIndex.model_validate_json(index_path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return StoreIndex()
    except ValidationError, UnicodeDecodeError:
        raise StoreError(
            f"{index_path} is damaged, or is from a later release. Restore it, or pass the team's file as store=."
        ) from None


def _write_index(store_path: Path, index: StoreIndex) -> None:
    temporary_path = store_path.with_name(f"{INDEX_NAME}.new")
    temporary_path.write_text(index.model_dump_json(indent=2), "utf-8")
    temporary_path.replace(store_path.with_name(INDEX_NAME))


def _select_file_name(team: TeamIdentity, entries: Sequence[StoreEntry], default_path: Path) -> str:
    """A store of format 1 has no index entry, so it goes to a team whose workers are in its journal."""
    claimed = [entry.team.workers for entry in entries if entry.file_name == default_path.name]
    stored_workers = _read_stored_workers(default_path)
    if (team.workers & stored_workers).difference(*claimed) or not (claimed or stored_workers):
        return default_path.name
    taken = {entry.file_name for entry in entries}
    file_names = (f"{default_path.stem}-{number}{default_path.suffix}" for number in count(2))
    return next(name for name in file_names if name not in taken and not default_path.with_name(name).exists())


def _read_stored_workers(path: Path) -> set[str]:
    if not path.exists():
        return set()
    with closing(sqlite3.connect(path)) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'events'").fetchall():
            return set()
        return {worker for (worker,) in connection.execute(STORED_WORKERS, (DEFAULT_NAME,))}
