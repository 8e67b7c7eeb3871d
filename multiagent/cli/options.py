"""The arguments and options that several commands share, and the team that they open."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from multiagent.cli.session import Session


def opened(team: Path, **options: Any) -> Session:
    """The runtime is imported only now, so that --help is fast."""
    from multiagent.cli.session import Session

    return Session(team, **options)


def _existing(store: str | None) -> str | None:
    """A mistyped path would make an empty store, in which nothing waits and nobody is known."""
    if store and "://" not in store and not Path(store).expanduser().exists():
        from multiagent.records.errors import ConfigError

        raise ConfigError(f"there is no store at {store}.")
    return store


_STORE = "A SQLite file or a Postgres URL, in place of the team's store."

TeamFile = Annotated[Path, Argument(metavar="TEAM", help="A team file, or a Team in Python as FILE.py:NAME.")]
Conversation = Annotated[str, Argument(metavar="CONVERSATION", help="A conversation's id.")]
Message = Annotated[str, Argument(metavar="TEXT", help="The message.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Model = Annotated[str | None, Option("--model", "-m", metavar="PROVIDER:NAME", help="In place of the team's models.")]
Store = Annotated[str | None, Option(envvar="MULTIAGENT_STORE", help=_STORE)]
ExistingStore = Annotated[str | None, Option(envvar="MULTIAGENT_STORE", help=_STORE, callback=_existing)]
