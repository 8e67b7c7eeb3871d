"""Commands and their options. Each imports its work when it is run, so that --help is fast."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from multiagent.cli import hosting, operate, simulate
from multiagent.cli.options import AsJson, ExistingStore, Message, Model, Store, TeamFile, opened

User = Annotated[str | None, Option("--user", "-u", help="The signed-in customer's id.")]
ApprovalId = Annotated[str, Argument(metavar="ID", help="An approval's id, from `ask` or `inbox`.")]
Continue = Annotated[str | None, Option("--conversation", "-c", help="Start or carry on the conversation of this id.")]
Facts = Annotated[list[str] | None, Option("--fact", metavar="NAME=VALUE", help="Something known. Can be repeated.")]
Permissions = Annotated[
    list[str] | None, Option("--permission", metavar="NAME", help="Unlocks the tools that need it. Can be repeated.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"multiagent {version('multiagent')}")
        raise typer.Exit


def options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def init(folder: Annotated[Path, Argument(help="Where to write it.")] = Path()) -> None:
    """Write a starter team, with tools, data and a test scenario."""
    from multiagent.cli import project

    project.init(folder)


def ask(
    team: TeamFile,
    text: Message,
    user: User = None,
    conversation: Continue = None,
    fact: Facts = None,
    permission: Permissions = None,
    model: Model = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Send one message and print the reply."""
    with opened(team, model=model, store=store, as_json=as_json) as session:
        customer = session.customer(user, conversation, fact, permission)
        raise typer.Exit(session.turn(session.team.run, text, **customer))


def chat(
    team: TeamFile,
    user: User = None,
    conversation: Continue = None,
    fact: Facts = None,
    permission: Permissions = None,
    model: Model = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Talk to a team as a customer, and act as its operator."""
    from multiagent.cli.chat import Chat

    with opened(team, model=model, store=store, as_json=as_json) as session:
        raise typer.Exit(Chat(session, session.customer(user, conversation, fact, permission)).run())


def confirm(
    team: TeamFile,
    approval_id: ApprovalId,
    user: User = None,
    model: Model = None,
    store: ExistingStore = None,
    as_json: AsJson = False,
) -> None:
    """Confirm a pending write as its customer, and finish its turn."""
    with opened(team, model=model, store=store, as_json=as_json) as session:
        raise typer.Exit(session.turn(session.team.confirm_action, approval_id, user=session.resolve_user(user)))


def decline(
    team: TeamFile,
    approval_id: ApprovalId,
    user: User = None,
    model: Model = None,
    store: ExistingStore = None,
    as_json: AsJson = False,
) -> None:
    """Decline a pending write as its customer, and finish its turn."""
    with opened(team, model=model, store=store, as_json=as_json) as session:
        raise typer.Exit(session.turn(session.team.decline_action, approval_id, user=session.resolve_user(user)))


def check(
    paths: Annotated[list[Path] | None, Argument(metavar="FILE", help="Files or folders. Default: here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check team, role and scenario files.

    It imports their tools, and calls no model.
    """
    from multiagent.cli.check import check

    raise typer.Exit(check(paths or [Path()], as_json))


def graph(team: TeamFile, as_json: AsJson = False) -> None:
    """Draw a team, its flows and its nested teams as Mermaid."""
    from multiagent.cli.graph import graph

    graph(team, as_json)


SECTIONS: dict[str, list[Callable[..., None]]] = {
    "Build": [init, ask, chat, confirm, decline, check, graph],
    "Test": [simulate.run, simulate.compare, simulate.trace],
    "Serve": [hosting.serve, hosting.worker, hosting.copy_store],
    "Operate": [
        operate.inbox,
        operate.approve,
        operate.reject,
        operate.settle,
        operate.reply,
        operate.hand_back,
        operate.resume,
        operate.audit,
        operate.forget,
    ],
}


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, commands in SECTIONS.items():
            names = [command.__name__.replace("_", "-") for command in commands]
            with formatter.section(title):
                formatter.write_dl([(f"{name:10}", self.commands[name].get_short_help_str(200)) for name in names])


app = typer.Typer(
    cls=_InSections,
    callback=options,
    help="Run and test supervisor-worker agent teams.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # drawing help with rich takes longer than all the rest of --help
    context_settings={"help_option_names": ["-h", "--help"]},
)
for section in SECTIONS.values():
    for command in section:
        app.command()(command)
