"""A conversation in the terminal. The person at the keyboard is the customer and, with /commands, the operator."""

import contextlib
import sys
from getpass import getuser
from typing import Any

from multiagent.cli.listings import show_inbox
from multiagent.cli.output import complain, one_line
from multiagent.cli.session import Session, new_conversation
from multiagent.records.errors import AccessError, ConfigError, StateError, unknown
from multiagent.records.results import Approval, Escalation, Item

COMMANDS = {
    "/confirm": "[ID] as the customer, confirm a pending write",
    "/decline": "[ID] as the customer, decline or withdraw it",
    "/approve": "approve the waiting call",
    "/reject": "[NOTE] reject it",
    "/settle": "yes|no: say whether the write in doubt happened",
    "/reply": "TEXT: write to the customer after an escalation",
    "/hand-back": "give the conversation back to the team",
    "/inbox": "show what waits in this conversation",
    "/new": "start a new conversation",
    "/help": "show this list",
    "/quit": "leave (or Ctrl-D)",
}
CHOICES = {
    "approval": "/approve or /reject",
    "doubt": "/settle yes or /settle no",
    "escalation": "/reply or /hand-back",
}


class Chat:
    def __init__(self, session: Session, customer: dict[str, Any]) -> None:
        self.session, self.team, self.out = session, session.team, session.out
        self.customer = customer
        session.in_chat = True

    def run(self) -> int:
        if sys.stdin.isatty():
            return self.converse()
        # Piped text is only ever a customer's: it cannot give an operator's approval.
        try:
            codes = [self.say(line.strip()) for line in sys.stdin if line.strip()]
        except UnicodeDecodeError:
            raise ConfigError("standard input is not UTF-8 text. Save it as UTF-8.") from None
        return max(codes, default=0)

    def say(self, text: str) -> int:
        return self.session.turn(self.team.run, text, **self.customer)

    def converse(self) -> int:
        with contextlib.suppress(ImportError):  # Windows has no readline, and edits lines without it
            import readline  # noqa: F401

        self.session.wait(self.team.ready())  # a missing key or a download should not wait for the first message
        self.out.note(f"Team {self.team.name}: {', '.join(self.team.workers)}. Type /help for commands.")
        while True:
            self.offer()
            try:
                line = input("\nyou> ").strip()
            except EOFError, KeyboardInterrupt:
                line = "/quit"
                print()
            if line in ("/quit", "/exit"):
                self.out.note(f"Carry on later with: --conversation {self.customer['conversation']}")
                return 0
            try:
                if line.startswith("/"):
                    self.command(*line.partition(" ")[::2])
                elif line:
                    self.say(line)
            except KeyboardInterrupt:
                self.out.note("Stopped.")
            except (AccessError, ConfigError, StateError) as error:
                complain(error)

    def waiting(self) -> list[Item]:
        """What waits for an operator in this conversation. A write in doubt comes before the escalation it caused."""
        items = [
            item
            for item in self.session.wait(self.team.inbox())
            if item.conversation == self.customer["conversation"] and getattr(item, "approver", "") != "customer"
        ]
        return sorted(items, key=lambda item: isinstance(item, Escalation))

    def offer(self) -> None:
        for item in self.waiting()[:1]:
            what = item.goal if isinstance(item, Escalation) else item.text
            self.out.note(f"As the operator, {CHOICES[item.kind]}: {one_line(what)}", "magenta")

    def first(self, kind: str) -> str:
        for item in self.waiting():
            if item.kind == kind:
                return item.id
        raise StateError(f"No {kind} waits for an operator in this conversation.")

    def select_approval_id(self, given_id: str, *, include_operator: bool) -> str:
        """Return the id of this conversation's pending approval. `given_id` may be empty if there is only one."""
        approvals = {
            item.id: item.text
            for item in self.session.wait(self.team.inbox())
            if isinstance(item, Approval)
            and item.conversation == self.customer["conversation"]
            and (include_operator or item.approver == "customer")
        }
        if not approvals:
            raise StateError("No write waits for the customer's decision in this conversation.")
        if given_id in approvals or (not given_id and len(approvals) == 1):
            return given_id or next(iter(approvals))
        choices = ", ".join(f"{approval_id} ({one_line(text)})" for approval_id, text in approvals.items())
        raise StateError(f"Give one of these ids: {choices}")

    def command(self, name: str, rest: str) -> None:
        session, team, conversation = self.session, self.team, self.customer["conversation"]
        match name, rest.strip():
            case "/confirm", given_id:
                approval_id = self.select_approval_id(given_id, include_operator=False)
                session.turn(team.confirm_action, approval_id, user=self.customer["user"])
            case "/decline", given_id:
                approval_id = self.select_approval_id(given_id, include_operator=True)
                session.turn(team.decline_action, approval_id, user=self.customer["user"])
            case "/approve", "":
                session.turn(team.approve, self.first("approval"), by=getuser())
            case "/reject", note:
                session.turn(team.reject, self.first("approval"), by=getuser(), note=note)
            case "/settle", ("yes" | "no") as answer:
                session.turn(team.settle, self.first("doubt"), happened=answer == "yes", by=getuser())
            case "/reply", text if text:
                session.wait(team.reply(conversation, text, by=getuser()))
            case "/hand-back", "":
                session.wait(team.hand_back(conversation, by=getuser()))
                self.out.note("The team answers again.")
            case "/inbox", "":
                show_inbox(session, self.waiting())
            case "/new", "":
                self.customer["conversation"] = new_conversation()
                self.out.note("New conversation.")
            case "/help", _:
                self.out.note("\n".join(f"{command:11}{text}" for command, text in COMMANDS.items()))
            case _ if name in COMMANDS:
                raise ConfigError(f"Use it as: {name} {COMMANDS[name]}")
            case _:
                raise ConfigError(unknown("command", name, COMMANDS))
