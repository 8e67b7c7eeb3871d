"""A team opened for one command, and how a turn's result is shown."""

import asyncio
import os
import shlex
import sys
import uuid
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, Self

from multiagent.cli.output import FAILED, Output, one_line
from multiagent.cli.teams import open_team
from multiagent.records.errors import ConfigError
from multiagent.records.results import Result, Status


class Session:
    def __init__(self, path: Path, *, model: str | None = None, store: str | None = None, as_json: bool = False):
        self.out = Output(as_json)
        self.in_chat = False
        self.store = None if store == os.environ.get("MULTIAGENT_STORE") else store  # as typed
        self._cleanup = ExitStack()
        if not self.out.live:  # a print() in a tool must not get into the result
            self._cleanup.enter_context(redirect_stdout(sys.stderr))
        self.path = path
        self.team, self.sample_user = open_team(path, model, store=store)
        self.wait = self._cleanup.enter_context(asyncio.Runner()).run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            self.wait(self.team.aclose())

    def customer(
        self, user: str | None, conversation: str | None, facts: list[str] | None, permissions: list[str] | None
    ) -> dict[str, Any]:
        """Who is speaking, as arguments for `Team.run`."""
        if bad := [fact for fact in facts or () if "=" not in fact[1:]]:
            raise ConfigError(f"--fact takes NAME=VALUE, not {bad[0]!r}.")
        known = dict(fact.split("=", 1) for fact in facts or ())
        return {
            "user": self.resolve_user(user),
            "conversation": conversation or new_conversation(),
            "facts": known,
            "permissions": permissions or [],
        }

    def resolve_user(self, user: str | None) -> str | None:
        """Return `user`, or the team file's `sample_user` if --user was not given."""
        if user is None and (user := self.sample_user):
            self.out.note(f"Speaking as the sample customer {user}. Choose another with --user.")
        return user

    def turn(self, method: Callable[..., Coroutine[Any, Any, Result]], *args: Any, **options: Any) -> int:
        """Run a turn, show it, and give the exit code."""
        try:
            with self.out.watching(self.team.budget) as progress:
                result = self.wait(method(*args, **options, on_event=progress))
        except KeyboardInterrupt:
            if not self.in_chat and (name := options.get("conversation")):
                resume = self.command("resume", name)
                self.out.note(f"Stopped. A write may have run. To see, and to finish the turn: {resume}")
            raise
        if progress:
            progress.leave_plan()
        if self.out.as_json:
            self.out.json(result)
        else:
            self.out.print(result.reply)
            if result.status != Status.ANSWERED:
                self.out.note(self.explain(result), "yellow")
        return FAILED if result.status in (Status.FAILED, Status.OUT_OF_BUDGET) else 0

    def command(self, name: str, *arguments: str) -> str:
        """A command on the same team and store, to paste into a shell. A URL may hold a password."""
        store = ["--store", "URL" if "://" in self.store else self.store] if self.store else []
        return one_line(shlex.join(["multiagent", name, str(self.path), *arguments, *store]))

    def explain(self, result: Result) -> str:
        ending = f"[{result.status}] {result.reason}".strip()
        if self.in_chat:
            return ending
        if result.status in (Status.FAILED, Status.OUT_OF_BUDGET):
            return f"{ending}\nTo see each step: {self.command('trace', result.conversation)}"
        if result.status == Status.ESCALATED or any(item.approver == "operator" for item in result.approvals):
            return f"{ending}\nIt waits for an operator: {self.command('inbox')}"
        lines = [ending, f"To answer, ask again with: --conversation {shlex.quote(result.conversation)}"]
        for approval in result.approvals:
            command = self.command("confirm", approval.id, *(["--user", approval.user] if approval.user else []))
            lines.append(f'To confirm "{one_line(approval.text)}" by id (or use decline): {command}')
        return "\n".join(lines)


def new_conversation() -> str:
    return uuid.uuid4().hex[:12]
