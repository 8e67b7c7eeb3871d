"""Everything that outlives a process."""

from pathlib import Path

from multiagent.records.errors import ConfigError, missing_extra
from multiagent.store.conversations import Conversations, Lease
from multiagent.store.database import Database
from multiagent.store.default_store import TeamIdentity, open_default_store
from multiagent.store.sqlite import SQLite

__all__ = ["Conversations", "Database", "Lease", "SQLite", "open_database"]

DEFAULT_PATH = ".multiagent/store.db"


def open_database(location: str | Path | None, unnamed_team: TeamIdentity | None = None) -> Database:
    """Nothing is touched until first use. With no `location`, `unnamed_team` selects that team's own file."""
    if not location and unnamed_team:
        return open_default_store(unnamed_team, DEFAULT_PATH)
    scheme, is_url, rest = str(location).partition("://")
    if not is_url:
        return SQLite(str(location or DEFAULT_PATH))
    if scheme.lower() not in ("postgres", "postgresql"):
        raise ConfigError(f"a store is a file, ':memory:' or a URL that starts with postgresql://, not {scheme}://")
    try:
        from multiagent.store.postgres import Postgres
    except ImportError as error:
        raise missing_extra("cluster", "A Postgres store") from error
    return Postgres(f"postgresql://{rest}")
