"""A flow is an agent like any other: a team's whole logic, or one of its workers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from multiagent.agents.flows.checks import check_flow
from multiagent.agents.flows.run import Run
from multiagent.agents.flows.step import Group, Step
from multiagent.agents.texts import read_all
from multiagent.agents.worker import checked_name
from multiagent.records.base import digest
from multiagent.records.handoffs import Handoff, Report
from multiagent.records.scene import Card
from multiagent.runtime.context import Turn


class Flow:
    """Its report is that of the first `reply` step that runs, or else that of the last step that runs."""

    def __init__(self, name: str, description: str, steps: Iterable[Step], *, examples: Iterable[str] = ()) -> None:
        self.name, self.group = checked_name(name), Group(list(steps))
        check_flow(self.group)
        self._agents = [step.agent for step in self.group.walk() if step.agent]
        tools = {tool.name: tool for agent in self._agents for tool in agent.card.tools}
        self.card = Card(name, description, read_all(examples), list(tools.values()), converses=False)
        self.version = digest(name, description, self.group.version)
        *others, last = self.group.steps.values()
        waited_for = {name for after in self.group.after.values() for name in after}
        is_end = last.name not in waited_for and all(step.name in waited_for for step in others)
        self._speaker = last if is_end and not (last.each or last.until or last.optional) else None
        self._internal_steps = frozenset(map(id, _find_internal_steps(self.group)))

    def parts(self) -> Sequence[Any]:
        return self._agents

    async def handle(self, turn: Turn, handoff: Handoff) -> Report:
        # A step sees only what the flow gives it, and a fan-out would otherwise fill one history with every item.
        stateless_turn = replace(turn, history_scope=None, flow_id=turn.flow_id or handoff.id)
        return await Run(stateless_turn, handoff, self._speaker, self._internal_steps).flow(self.group)


def _find_internal_steps(group: Group) -> Iterator[Step]:
    """The steps that another step always follows, whose reports therefore cannot be the flow's."""
    followed = {
        name for step in group.steps.values() if not (step.when or step.optional) for name in group.after[step.name]
    }
    for step in group.steps.values():
        if step.name in followed:
            yield step
        if step.group:
            yield from step.group.walk() if step.name in followed else _find_internal_steps(step.group)
