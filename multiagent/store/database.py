"""The seam between the store's SQL and a database.

Statements are written once, with `?` parameters. A clause that only Postgres needs stands in a comment that SQLite
ignores: `/*postgres FOR KEY SHARE*/`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from multiagent.records.errors import StoreError

FORMAT = 2  # format 1 has the same tables, and fewer event types and fields
T = TypeVar("T")
Row = tuple[Any, ...]


class Uncertain(StoreError):
    """The connection was lost during a commit, which may or may not have taken effect."""


class Sql(Protocol):
    def __call__(self, statement: str, /, *parameters: Any) -> Sequence[Row]: ...


class Database(Protocol):
    """Every method raises StoreError, and nothing else, if the database fails. Work that has been asked for
    is finished before a cancellation is passed on."""

    @property
    def matching_memories(self) -> str:
        """A query for the ids of memories, best first. Its one parameter is terms joined by " OR "."""

    @property
    def owner(self) -> str:
        """Names this process in the leases that it takes."""

    def alive(self, owner: str) -> bool:
        """False only if that process is known to be gone."""

    @property
    def lag(self) -> float:
        """Seconds from first asking about a process that is gone until `alive` knows."""

    def now(self) -> float:
        """The time by the database's clock, which processes on different machines agree on."""

    async def execute(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        """One statement, committed."""

    async def change(self, statement: str, /, *parameters: Any) -> int:
        """The same, giving the number of rows changed. RETURNING would cost SQLite a temporary table."""

    async def transaction(self, work: Callable[[Sql], T], *, about: str = "", durable: bool = False) -> T:
        """All of `work` or none, serialised with other transactions about the same thing. It may run in another
        thread, and again after a rollback. Any commit survives the process being killed; a durable one also
        survives power loss."""

    def later(self, statement: str, /, *parameters: Any) -> None:
        """Run a statement that has failed, and is safe to repeat, once the database works again."""

    async def scrub(self, *, wait: bool = True) -> None:
        """Leave no trace of deleted rows in the database's files, as far as a client can see to that.

        Without `wait`, raise StoreError at once if a reader prevents it.
        """

    async def aclose(self) -> None: ...


def about_user(team: str, user: str) -> str:
    """For a transaction on a user's spending or memories."""
    return f"user {team} {user}"


def schema(dialect: str) -> str:
    """The tables that all databases have, and then this one's own."""
    folder = Path(__file__).with_name("schema")
    return "".join(
        file.read_text("utf-8") for each in (folder, folder / dialect) for file in sorted(each.glob("*.sql"))
    )


def check_format(store: object, version: int) -> None:
    if version > FORMAT:
        raise StoreError(
            f"store {store}: its format is version {version}, and this release reads up to {FORMAT}. "
            "Upgrade multiagent."
        )
