"""The front door: puts a team together, and refuses one that is set up wrongly."""

import inspect
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal

from multiagent.agents.function import as_agent
from multiagent.agents.nested import Nested
from multiagent.agents.review import Check, checks
from multiagent.agents.supervisor import Supervisor
from multiagent.agents.texts import Text, listed, read, read_all
from multiagent.agents.worker import Worker
from multiagent.budget import Budget
from multiagent.concurrency import bridge_to_asyncio
from multiagent.conversation.deps import DepsProvider
from multiagent.conversation.intake import checked_id, checked_text
from multiagent.conversation.session import Setup
from multiagent.desk import DAY, Desk
from multiagent.models import Model
from multiagent.records.base import Json, digest
from multiagent.records.calls import Settings
from multiagent.records.errors import ConfigError
from multiagent.records.handoffs import Handoff
from multiagent.records.phrases import Overrides, Phrases
from multiagent.records.scene import Card
from multiagent.routing.router import Router, make_router
from multiagent.runtime.context import Agent, Crew
from multiagent.runtime.hooks import Hooks
from multiagent.runtime.interceptor import Outside
from multiagent.store import Conversations, open_database
from multiagent.store.default_store import DEFAULT_NAME, TeamIdentity
from multiagent.tools import Toolset


class Team(Desk):
    """Workers under a supervisor, on one budget and one journal."""

    def __init__(
        self,
        workers: Iterable[Agent | Team | Callable[..., Any]],
        *,
        name: str = DEFAULT_NAME,
        description: str = "",
        model: str | Model | None = None,
        instructions: Text = "",
        constraints: Text | Iterable[Text] = (),
        settings: Settings | Json | None = None,
        budget: Budget | None = None,
        conversation_budget: Budget | None = None,
        daily_budget: Budget | None = None,
        share: float | None = None,
        router: bool | str | Router | None = None,
        follow_up: Literal["worker", "supervisor"] = "worker",
        review: Check | Sequence[Check] = (),
        hooks: Iterable[Any] = (),
        store: str | Path | None = None,
        deps: Callable[..., Any] | None = None,
        phrases: Overrides | None = None,
        approval_days: float = 7,
        retention_days: float | None = None,
        memory: bool = True,
        keep_prompts: bool = False,
        clock: Callable[[], datetime] = datetime.now,
        outside: Outside | None = None,
    ) -> None:
        workers, hooks = listed(workers), listed(hooks)
        budget, conversation_budget, daily_budget = (
            None if given is None else Budget.model_validate(given)
            for given in (budget, conversation_budget, daily_budget)
        )
        instructions, constraints = read(instructions), read_all(constraints)
        self.options = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        self.name, self.workers = checked_id("name", name), _by_name(workers)
        self.model = (
            model if isinstance(model, Model) else Model(model or os.environ.get("MULTIAGENT_MODEL") or "local")
        )
        self.instructions, self.constraints = instructions, constraints
        self.budget = budget or Budget()
        self.version = digest(
            self.model.name, self.instructions, self.constraints, [w.version for w in self.workers.values()]
        )
        worker_parts = list(_with_parts(self.workers.values()))
        tool_specs = {
            part.name: part.tool_specs if isinstance(part, Worker) else {spec.name: spec for spec in part.card.tools}
            for part in worker_parts
            if hasattr(part, "card")
        }
        crew = Crew(
            model=self.model,
            settings=Settings.model_validate(settings or {}),
            constraints=self.constraints,
            phrases=Phrases(phrases),
            clock=clock,
            approval_seconds=approval_days * DAY,
            budget=self.budget,
            hooks=Hooks(hooks),
            outside=outside or Outside(),
            review=checks(review),
            version=self.version,
            keep_prompts=keep_prompts,
            gets_follow_ups=follow_up == "worker",
            has_tools=any(isinstance(part, Toolset) for part in worker_parts) or any(tool_specs.values()),
            tool_specs=tool_specs,
        )
        cards = [worker.card for worker in self.workers.values()]
        if follow_up not in ("worker", "supervisor"):
            raise ConfigError(f"follow_up must be 'worker' or 'supervisor', not {follow_up!r}")
        self._lead = lead = Supervisor(
            self.workers,
            self.instructions,
            router if isinstance(router, Router) else make_router(cards, router),
        )
        self._as_worker = partial(Nested, name, description, lead, crew, own_model=model is not None, share=share)
        setup = Setup(lead, crew, conversation_budget, daily_budget, DepsProvider(deps), memory)
        parts = {id(part): part for part in _with_parts([self.model, *lead.parts(), *crew.review])}
        identity = _identify_team(cards) if not store and self.name == DEFAULT_NAME else None
        conversations = Conversations(open_database(store, identity), self.name)
        super().__init__(setup, list(parts.values()), conversations, retention_days)
        self._check(approval_days)

    def _check(self, approval_days: float) -> None:
        setup = self._setup
        lasting = [budget for budget in (setup.conversation_budget, setup.daily_budget) if budget]
        if any("seconds" in budget.model_fields_set for budget in lasting):
            raise ConfigError("seconds limits one turn. Remove it from the conversation's and the day's budget.")
        unpriced = (model.name for model in self.components if isinstance(model, Model) and not model.priced)
        if any(budget.cost for budget in (self.budget, *lasting)) and (name := next(unpriced, None)):
            raise ConfigError(
                f"the budget limits cost, but {name} or a fallback of it has no known price. Give it price=."
            )
        if approval_days <= 0 or (self._retention_days is not None and self._retention_days <= 0):
            raise ConfigError("approval_days and retention_days must be above 0")

    @classmethod
    def from_file(cls, path: str | Path, **overrides: Any) -> Team:
        """Load a team file. This runs the Python files that it names."""
        from multiagent.files import load_team

        return load_team(path, **overrides)

    def copy(self, **changes: Any) -> Team:
        """The same team with other options. It shares the models, the tools and what the router has learnt."""
        shared: Json = {"model": self.model}
        if self._lead.router and "workers" not in changes:
            shared["router"] = self._lead.router
        team = Team(**self.options | shared | changes)
        if self.tracks_names and not changes.keys() & {"name", "store"}:
            team.track_names()
        return team

    @bridge_to_asyncio
    async def route(self, text: str) -> str | None:
        """The worker that would get this opening message with no supervisor call, if any."""
        if self._lead.router is None:
            return next(iter(self.workers)) if len(self.workers) == 1 else None
        brief = Handoff(id="", worker="supervisor", goal=text, message=checked_text(text), date="")
        return (await self._lead.router.route(brief)).worker


def _identify_team(cards: Sequence[Card]) -> TeamIdentity:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next((frame for frame in frames if frame.f_globals.get("__name__") != __name__), None)
    source = Path(caller.f_globals.get("__file__") or "" if caller else "").resolve()
    return TeamIdentity(
        source=source.relative_to(Path.cwd()).as_posix() if source.is_relative_to(Path.cwd()) else source.name,
        workers=frozenset(card.name for card in cards),
        toolsets=frozenset(
            digest(card.description, sorted(t.name for t in card.tools)) for card in cards if card.tools
        ),
        signature=digest(
            sorted((card.name, card.description, sorted(tool.name for tool in card.tools)) for card in cards)
        ),
    )


def _by_name(workers: Iterable[Any]) -> dict[str, Agent]:
    named: dict[str, Agent] = {}
    for worker in map(as_agent, workers):
        if named.setdefault(worker.name, worker) is not worker:
            raise ConfigError(f"two workers are named {worker.name!r}")
    if not named:
        raise ConfigError("a team needs at least one worker")
    return named


def _with_parts(things: Iterable[Any]) -> Iterator[Any]:
    for thing in things:
        yield thing
        if hasattr(thing, "parts"):
            yield from _with_parts(thing.parts())
