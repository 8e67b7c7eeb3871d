"""A whole team as one worker of another: the same bus, journal and budget, under a longer path."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from multiagent.agents.supervisor import Supervisor
from multiagent.agents.worker import checked_name
from multiagent.budget import Ledger, Limits
from multiagent.records.errors import ConfigError
from multiagent.records.handoffs import Handoff, Report
from multiagent.records.scene import Card
from multiagent.runtime.context import Crew, Turn
from multiagent.runtime.hooks import Hooks


class Nested:
    def __init__(
        self, name: str, description: str, lead: Supervisor, crew: Crew, *, own_model: bool, share: float | None
    ) -> None:
        if not description:
            raise ConfigError(f"team {name} is used as a worker, so it needs description=")
        if share is not None and not 0 < share <= 1:
            raise ConfigError(f"team {name}: share is a fraction of the budget, above 0 and up to 1, not {share}")
        self.name, self.version = checked_name(name), crew.version
        cards = [worker.card for worker in lead.workers.values()]
        examples = [example for card in cards for example in card.examples]
        self.card = Card(name, description, examples, [tool for card in cards for tool in card.tools], is_team=True)
        self._lead, self._crew, self._own_model, self._share = lead, crew, own_model, share

    def parts(self) -> Sequence[Any]:
        return [*self._lead.parts(), *self._crew.review, *[self._crew.model] * self._own_model]

    async def handle(self, turn: Turn, handoff: Handoff) -> Report:
        outer, own = turn.crew, self._crew
        crew = replace(
            outer,
            model=own.model if self._own_model else outer.model,
            settings=outer.settings.under(own.settings),
            constraints=(*outer.constraints, *own.constraints),
            gets_follow_ups=outer.gets_follow_ups and own.gets_follow_ups,
            hooks=Hooks([*outer.hooks.given, *own.hooks.given]),
            review=(*own.review, *(outer.review if handoff.sole else ())),
        )
        accounts = list(turn.accounts)
        if self._share:
            whole, share = outer.budget, self._share
            cost = whole.cost and whole.cost * share
            limits = Limits(f"{self.name}'s share", int(whole.tokens * share), max(int(whole.rounds * share), 1), cost)
            accounts.insert(0, Ledger(limits, turn.journal.usage_under(handoff.id)))
        scope = None if turn.history_scope is None else (*turn.history_scope, self.name)
        return await self._lead.handle(replace(turn, crew=crew, accounts=accounts, history_scope=scope), handoff)
