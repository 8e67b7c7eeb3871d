"""Gives a message to the only worker, the worker that replied last, the router's choice or the supervisor."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from multiagent.agents.plan import Plan, Task
from multiagent.agents.review import objection
from multiagent.agents.supervisor_loop import SupervisorLoop
from multiagent.records.base import digest
from multiagent.records.events import Routed, Thought
from multiagent.records.handoffs import Handoff, Report
from multiagent.routing.router import Router
from multiagent.runtime.context import Agent, Turn


class Supervisor:
    name = "supervisor"

    def __init__(self, workers: Mapping[str, Agent], instructions: str, router: Router | None) -> None:
        self.workers, self.instructions, self.router = workers, instructions, router

    def parts(self) -> list[Any]:
        return [*self.workers.values(), *filter(None, [self.router])]

    async def handle(self, turn: Turn, brief: Handoff) -> Report:
        report = await self._lead(turn, brief)
        # Text also reaches the customer by ways that cannot be sent back: a question, a partial result, a flow.
        path = f"{brief.id}/review/{digest(report.text)}"
        if report.text and (
            problem := await objection(turn, path, turn.crew.review, brief, report.text, report.output)
        ):
            status = "failed" if report.status == "done" else report.status
            return Report(status=status, text=turn.phrase("more") if status == "needs_input" else "", reason=problem)
        return report

    async def _lead(self, turn: Turn, brief: Handoff) -> Report:
        if len(self.workers) == 1:
            crew = replace(turn.crew, instructions=self.instructions)
            only = Task(worker=next(iter(self.workers)), goal=brief.goal)
            return (await Plan(replace(turn, crew=crew), brief, self.workers).run([only], direct=True))[0].report
        route = await self._route(turn, brief)
        return await SupervisorLoop(self, turn, brief, route.shortlist).run(route.worker)

    async def _route(self, turn: Turn, brief: Handoff) -> Routed:
        if stored := turn.journal.find(Routed, brief.id):
            return stored
        if turn.journal.find(Thought, f"{brief.id}/model/1"):
            return Routed()
        # Only the supervisor can tell which pending request a message is about.
        earlier_messages = [message for message, _ in turn.bus.recap.exchanges[-3:-1]]
        can_skip = not turn.journal.pending and (turn.crew.gets_follow_ups or not earlier_messages)
        if can_skip and (worker := self._get_last_worker(turn, brief)):
            routed = Routed(path=brief.id, worker=worker)
        elif route := await turn.crew.outside.route(self.router, brief, earlier_messages):
            routed = Routed(path=brief.id, worker=route.worker if can_skip else None, shortlist=route.shortlist)
        else:
            return Routed()
        await turn.bus.publish(routed)
        return routed

    def _get_last_worker(self, turn: Turn, brief: Handoff) -> str | None:
        """The worker of this team whose report was the last reply, if it can take a follow-up."""
        scope, answered_by = turn.history_scope, turn.bus.recap.answered_by
        if not brief.direct or scope is None or answered_by[: len(scope)] != scope:
            return None
        worker = self.workers.get(answered_by[len(scope)]) if len(answered_by) > len(scope) else None
        return worker.name if worker and worker.card.converses else None
