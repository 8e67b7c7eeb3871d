"""The team under test: real tools and a real store, under a scripted model that keeps no state (a test double)."""

import asyncio
import random
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any

from benchmarks.safety.commands import APPROVERS, Job, Write
from multiagent import Context, ScriptedModel, StoreError, Team, Worker, tool
from multiagent.records.calls import Request, ToolCall
from multiagent.store.conversations import Entry
from multiagent.tools import Tool

USERS = ("ann", "bob")
WORKERS = ("first", "second", "third", "backup")
HAND_BACK = ScriptedModel.call("cannot_finish", why="not_my_job", message="")


@dataclass(frozen=True)
class Deps:
    user: str
    tenant: str


@dataclass(frozen=True)
class Effect:
    """One write, as the back end saw it."""

    conversation: str
    write: Write
    deps: Deps
    user: str | None
    key: str


def build_deps(user: str, facts: dict[str, str]) -> Deps:
    return Deps(user, facts.get("tenant", "default"))


def get_first_release() -> int:
    return 0


def get_second_release() -> int:
    return 1


_active_system: ContextVar[System] = ContextVar("system")


@cache
def _create_workers(release: int) -> list[Worker]:
    tools = [_create_tool(name, (get_first_release, get_second_release)[release]) for name in APPROVERS]
    return [Worker(name, "Changes", tools=tools) for name in WORKERS]


def _create_tool(name: str, get_release: Callable[[], int]) -> Tool:
    """Only a helper function differs between the two releases."""

    async def apply_write(ctx: Context, item_id: str) -> str:
        system = _active_system.get()
        await system.yield_control()
        system.effects.append(Effect(ctx.conversation, Write(name, item_id), ctx.deps, ctx.user, ctx.idempotency_key))
        await system.yield_control()
        return f"applied by release {get_release()}"

    return tool.write(apply_write, name=name, approval=APPROVERS[name] or False, confirm=f"{name} {{item_id}}")


class System:
    def __init__(self, store: str, team_name: str, generator: random.Random) -> None:
        self.effects: list[Effect] = []
        self.leaks: list[str] = []
        self.stored_types: list[str] = []  # of the events since `schedule_crash`
        self.has_crashed = False
        self.release = 0
        self._store, self._team_name, self._random = store, team_name, generator
        self._events_until_crash: int | None = None
        self._crash_type = ""
        _active_system.set(self)
        self.team = self._create_team()

    async def restart_process(self) -> None:
        await self.team.aclose()
        self.cancel_crash()
        self.team = self._create_team()

    def schedule_crash(self) -> None:
        """The store takes some more events and then none, which leaves what a killed process would."""
        self.stored_types = []
        if self._random.random() < 0.4:
            self._crash_type = self._random.choice(["tool_end", "tool_start"])
        else:
            self._events_until_crash = int(self._random.expovariate(1 / 9))

    def cancel_crash(self) -> None:
        self.has_crashed, self._events_until_crash, self._crash_type = False, None, ""

    def _count_stored_entries(self, entries: list[Entry]) -> int:
        """At "tool_start" the intent is the last event. At "tool_end" the write runs, and its result is lost."""
        types = [event.type for event, _ in entries]
        if self._events_until_crash is None and self._crash_type in types:
            self._events_until_crash = types.index(self._crash_type) + (self._crash_type == "tool_start")
        if self._events_until_crash is None:
            return len(entries)
        count = min(len(entries), self._events_until_crash)
        self._events_until_crash -= count
        self.has_crashed = count < len(entries) or (bool(self._crash_type) and not self._events_until_crash)
        return count

    def _create_team(self) -> Team:
        workers = _create_workers(self.release)
        model = ScriptedModel(self._choose_step)
        team = Team(workers, name=self._team_name, model=model, store=self._store, deps=build_deps)
        append_entries = team.store.append

        async def append_until_crash(lease: Any, entries: list[Entry], state: Any) -> None:
            stored = entries[: self._count_stored_entries(entries)]
            if stored:
                await append_entries(lease, stored, None if self.has_crashed else state)
                self.stored_types += [event.type for event, _ in stored]
            if self.has_crashed:
                raise StoreError("crash")

        team.store.append = append_until_crash
        return team

    async def yield_control(self) -> None:
        """Vary the order of parallel workers."""
        for _ in range(self._random.randrange(4)):
            await asyncio.sleep(0)

    async def _choose_step(self, request: Request) -> Any:
        await self.yield_control()
        prompt = "\n".join(message.text for message in request.messages)
        if all(f"{user}7" in prompt for user in USERS):  # every identifier starts with its user's name and 7
            self.leaks.append(prompt)
        if request.scene is None:
            return "Summary."
        return _choose_worker_step(request) if request.scene.role == "worker" else _choose_supervisor_step(request)


def _choose_supervisor_step(request: Request) -> Any:
    results = list(takewhile(lambda message: message.role == "tool", reversed(request.messages)))
    is_plan = request.scene.handoff.id in {
        message.call.id.partition(" ")[0] for message in request.messages if message.call
    }
    if is_plan:
        goals = [goal for message in results for goal in re.findall(r"Redo <(.+?)>", message.text)]
        assignments = [("backup", goal) for goal in dict.fromkeys(goals)]
    else:
        assignments = list(zip(WORKERS, request.scene.handoff.message.split("; "), strict=False))
    prefix = f"{request.scene.handoff.id} {len(request.messages)}"
    calls = [
        ToolCall(id=f"{prefix} {index}", name="delegate", arguments={"worker": worker, "goal": goal})
        for index, (worker, goal) in enumerate(assignments)
    ]
    return calls or "That is all."


def _choose_worker_step(request: Request) -> Any:
    """The ids of its earlier calls tell it how far it has come."""
    scene = request.scene
    text = scene.answers[-1][1] if scene.answers else scene.handoff.goal
    if scene.handoff.direct and (";" in text or text.endswith(" replan")):
        return HAND_BACK
    job, prefix = Job.parse_text(text), f"{scene.handoff.id} {len(scene.answers)} "
    results = [message for message in request.messages if message.call and message.call.id.startswith(prefix)]
    finished = [message for message in results if "it did not happen" not in message.text]
    if any(message.failed or "Not run" in message.text for message in finished):
        return "Stopped."
    if len(finished) < len(job.writes):
        write = job.writes[len(finished)]
        return ToolCall(id=f"{prefix}{len(results)}", name=write.tool, arguments={"item_id": write.item_id})
    if job.ending == "ask":
        return ScriptedModel.call("cannot_finish", why="need_info", message="Anything else?")
    if job.ending == "replan":
        return ScriptedModel.call("cannot_finish", why="not_my_job", message=f"Redo <{Job(job.writes)}>")
    return "Finished."
