"""The operator's commands."""

from getpass import getuser
from typing import Annotated

import typer
from typer import Argument, Option

from multiagent.cli.options import AsJson, Conversation, ExistingStore, Message, Model, TeamFile, opened

Item = Annotated[str, Argument(metavar="ID", help="An id from `multiagent inbox`.")]
By = Annotated[
    str, Option(callback=lambda name: name or getuser(), help="A name for the record. Default: your login name.")
]
Note = Annotated[str, Option(help="A reason for the record.")]


def inbox(team: TeamFile, store: ExistingStore = None, as_json: AsJson = False) -> None:
    """List what waits for a person.

    That is approvals, writes in doubt, escalations and turns cut short.
    """
    from multiagent.cli.listings import show_inbox

    with opened(team, store=store, as_json=as_json) as session:
        items, interrupted = session.wait(session.team.inbox()), session.wait(session.team.interrupted())
        show_inbox(session, items, interrupted)


def approve(
    team: TeamFile, id: Item, by: By = "", model: Model = None, store: ExistingStore = None, as_json: AsJson = False
) -> None:
    """Approve a waiting call, and finish its turn."""
    with opened(team, model=model, store=store, as_json=as_json) as session:
        raise typer.Exit(session.turn(session.team.approve, id, by=by))


def reject(
    team: TeamFile,
    id: Item,
    note: Note = "",
    by: By = "",
    model: Model = None,
    store: ExistingStore = None,
    as_json: AsJson = False,
) -> None:
    """Reject a waiting call, and finish its turn."""
    with opened(team, model=model, store=store, as_json=as_json) as session:
        raise typer.Exit(session.turn(session.team.reject, id, by=by, note=note))


def settle(
    team: TeamFile,
    id: Item,
    happened: Annotated[bool, Option("--happened/--not-happened", help="What you found in the other system.")],
    note: Note = "",
    by: By = "",
    model: Model = None,
    store: ExistingStore = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a write in doubt happened, and finish its turn."""
    with opened(team, model=model, store=store, as_json=as_json) as session:
        raise typer.Exit(session.turn(session.team.settle, id, happened=happened, by=by, note=note))


def reply(team: TeamFile, conversation: Conversation, text: Message, by: By = "", store: ExistingStore = None) -> None:
    """Write to the customer in an escalated conversation."""
    with opened(team, store=store) as session:
        session.wait(session.team.reply(conversation, text, by=by))
        session.out.note("Added to the conversation.")


def hand_back(team: TeamFile, conversation: Conversation, by: By = "", store: ExistingStore = None) -> None:
    """Give an escalated conversation back to the team."""
    with opened(team, store=store) as session:
        session.wait(session.team.hand_back(conversation, by=by))
        session.out.note("The team answers again.")


def resume(
    team: TeamFile,
    conversation: Conversation,
    model: Model = None,
    store: ExistingStore = None,
    as_json: AsJson = False,
) -> None:
    """Finish a turn that a crash cut short."""
    with opened(team, model=model, store=store, as_json=as_json) as session:
        raise typer.Exit(session.turn(session.team.resume, conversation))


def audit(team: TeamFile, conversation: Conversation, store: ExistingStore = None, as_json: AsJson = False) -> None:
    """List a conversation's tool calls, and who approved them."""
    from multiagent.cli.listings import show_audit

    with opened(team, store=store, as_json=as_json) as session:
        show_audit(session.out, session.wait(session.team.audit(conversation)))


def forget(
    team: TeamFile,
    user: Annotated[str, Argument(metavar="USER", help="The customer's id.")],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    all_teams: Annotated[bool, Option("--all-teams", help="Also under the store's other team names.")] = False,
    store: ExistingStore = None,
) -> None:
    """Delete a customer's conversations and memory for good."""
    from multiagent.store.erasure import list_teams

    with opened(team, store=store) as session:
        if not yes:
            typer.confirm(f"Delete all that the team holds about {user!r}?", abort=True, err=True)
        count = session.wait(session.team.forget(user, all_teams=all_teams))
        if other_names := session.wait(list_teams(session.team.store.database, user)):
            session.out.note(
                f"Conversations deleted: {count}. The store still has data about {user!r} under the team names "
                f"{', '.join(map(repr, other_names))}. To delete that too, as after a rename, add --all-teams.",
                "yellow",
            )
            raise typer.Exit(1)
        session.out.note(f"The store now holds nothing about {user!r}. Conversations deleted: {count}.")
