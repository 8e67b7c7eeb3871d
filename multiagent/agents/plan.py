"""Turns the supervisor's `delegate` calls into handoffs, and runs each as soon as its dependencies finish."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from multiagent.agents.fact_selection import get_handoff_results, get_report_facts, select_unseen_facts
from multiagent.agents.handing import hand_over
from multiagent.concurrency import together
from multiagent.records.base import Json, Record, as_text, digest
from multiagent.records.calls import ToolCall
from multiagent.records.errors import ConfigError, unknown
from multiagent.records.events import Reported
from multiagent.records.handoffs import SAID, Fact, Handoff, Report
from multiagent.records.scene import DELEGATE, HUMAN, ToolSpec
from multiagent.records.text import spaced
from multiagent.runtime.context import Agent, Turn
from multiagent.tools.schema import Invalid, Schema

MAX_TASKS = 64


def _listed(value: Any) -> Any:
    """Models give one value, a list or an object where a list is meant."""
    if isinstance(value, dict):
        return [f"{name}: {as_text(inner)}" for name, inner in value.items()]
    return value if isinstance(value, list | tuple) else [] if value == "" else [value]


Notes = Annotated[tuple[str, ...], BeforeValidator(lambda value: [as_text(note) for note in _listed(value)])]


class Task(Record):
    """The arguments of one `delegate` call."""

    model_config = ConfigDict(extra="ignore")

    worker: str
    goal: str = Field(min_length=1)
    after: Annotated[tuple[int, ...], BeforeValidator(_listed)] = ()
    facts: Notes = ()
    constraints: Notes = ()
    output: Json | None = None
    review: bool = False


@lru_cache(256)  # the same object each time, so that its encoding is reused
def delegate_tool(names: tuple[str, ...]) -> ToolSpec:
    """Written out, because every word of it is paid for twice a turn."""
    properties = {
        "worker": {"type": "string", "enum": list(names)},
        "goal": {"type": "string"},
        "after": {"type": "array", "items": {"type": "integer"}},
        "facts": {"type": "string"},
        "constraints": {"type": "string"},
        "output": {"type": "object"},
        "review": {"type": "boolean"},
    }
    description = (
        "Give one part of the request to a worker. Calls run in parallel. after: the calls of this step whose results "
        "it needs, numbered from 1. output: a JSON Schema for its report. review: read the report before anyone else."
    )
    return ToolSpec(DELEGATE, description, {"type": "object", "properties": properties, "required": ["worker", "goal"]})


def read_tasks(calls: Sequence[ToolCall], workers: Mapping[str, Agent]) -> list[Task]:
    """The calls as a plan that can run, or Invalid with what is wrong."""
    if len(calls) > MAX_TASKS:
        raise Invalid(f"a plan has at most {MAX_TASKS} calls")
    tasks = [_read_task(call, workers) for call in calls]
    if any(task.after for task in tasks):
        import networkx

        edges = [(before, number) for number, task in enumerate(tasks, 1) for before in task.after]
        graph: networkx.DiGraph[int] = networkx.DiGraph(edges)
        if strays := sorted(set(graph) - set(range(1, len(tasks) + 1))):
            raise Invalid(f"`after` names call {strays[0]}, and this step's calls are 1 to {len(tasks)}")
        if not networkx.is_directed_acyclic_graph(graph):
            cycle = [str(edge[0]) for edge in networkx.find_cycle(graph)]
            raise Invalid(f"calls {', '.join(cycle)} wait for each other in a cycle")
    return tasks


def _read_task(call: ToolCall, workers: Mapping[str, Agent]) -> Task:
    if call.malformed is not None:
        raise Invalid("a call's arguments were cut off or were not a JSON object")
    try:
        task = Task.model_validate({name: value for name, value in call.arguments.items() if value is not None})
        if task.output:
            Schema(task.output, "output")
    except ValidationError as error:
        raise Invalid("; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())) from None
    except ConfigError as error:
        raise Invalid(str(error)) from None
    if task.worker in workers:
        return task
    for name in (*workers, HUMAN):
        if name.casefold() == task.worker.casefold():
            return task.model_copy(update={"worker": name})
    raise Invalid(unknown("worker", task.worker, workers))


@dataclass(frozen=True, slots=True)
class Outcome:
    handoff: Handoff
    report: Report
    heard: Sequence[str] = ()  # what the customer said while it was paused
    told: bool = False  # the customer has had its text already
    ran: bool = True

    @property
    def is_for_customer(self) -> bool:
        """Whether its report may reach the customer without the supervisor."""
        report = self.report
        is_data = bool(report.output_from) or (report.output is not None and not self.handoff.sole)
        return self.handoff.audience == "customer" and not is_data


class Plan:
    """Everything that a supervisor hands over for one brief, across its rounds."""

    def __init__(self, turn: Turn, brief: Handoff, workers: Mapping[str, Agent]) -> None:
        self.turn, self.brief, self.workers = turn, brief, workers
        self.outcomes: list[Outcome] = []
        self._count = 0
        self._tried: dict[str, float] = {}  # how much was known when each task was last tried

    @property
    def knowledge(self) -> int:
        """Grows with each new result and each new word from the customer."""
        results = {outcome.report.text for outcome in self.outcomes if outcome.report.status == "done"}
        return len(results) + sum(len(outcome.heard) for outcome in self.outcomes)

    @property
    def untold(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.ran and not outcome.told]

    async def run(self, tasks: Sequence[Task], *, direct: bool = False) -> list[Outcome]:
        ids = [f"{self.brief.id}/h{self._count + number}" for number, _ in enumerate(tasks, 1)]
        self._count += len(tasks)
        keys = [
            digest(t.worker, spaced(t.goal), t.facts, t.output, direct, [tasks[n - 1].goal for n in t.after])
            for t in tasks
        ]
        known, fresh = self.knowledge, []
        for key in keys:
            fresh.append(self._tried.get(key, -1) < known)
            self._tried[key] = max(self._tried.get(key, -1), known)
        alone = len(tasks) == 1 and not any(outcome.report.status == "done" for outcome in self.outcomes)
        needed = {number for task in tasks for number in task.after}
        finished: list[asyncio.Future[Outcome]] = [asyncio.Future() for _ in tasks]

        async def one(index: int, task: Task) -> Outcome:
            before = [await finished[number - 1] for number in task.after]
            is_internal = index + 1 in needed or task.review or self._has_typed_output(task)
            handoff = await self._build_handoff(ids[index], task, before, direct=direct)
            roles = {
                "audience": "internal" if is_internal else self.brief.audience,
                "sole": self.brief.sole and alone and not is_internal,
                "merged": len(tasks) > 1 and index + 1 not in needed,
            }
            handoff = handoff.model_copy(update=roles)
            outcome = await self._run(handoff, before, fresh[index])
            finished[index].set_result(outcome)
            return outcome

        outcomes = await together(one(index, task) for index, task in enumerate(tasks))
        self._tried |= {key: float("inf") for key, o in zip(keys, outcomes, strict=True) if o.report.status == "done"}
        self.outcomes += outcomes
        return outcomes

    async def _run(self, handoff: Handoff, before: Sequence[Outcome], fresh: bool) -> Outcome:
        turn = self.turn
        if not fresh:
            return Outcome(handoff, Report(status="failed", reason=turn.phrase("repeated_handoff")), ran=False)
        if blocker := next((outcome for outcome in before if outcome.report.status != "done"), None):
            reason = f"not started, because {blocker.handoff.worker} did not finish"
            return Outcome(handoff, Report(status="failed", reason=reason), ran=False)
        report = await hand_over(turn, self.workers.get(handoff.worker) or _Person(), handoff)
        stored = turn.journal.find(Reported, handoff.id)
        outcome = Outcome(handoff, report, turn.journal.heard(handoff.id))
        # Only a reply leaves out what was told. Any other report is data for later steps, and must be whole.
        told = bool(
            stored
            and ((self.brief.sole and outcome.is_for_customer) or report.status != "done")
            and stored.seq < turn.journal.told
            and report.status not in ("failed", "declined")
        )
        return replace(outcome, told=told)

    def _has_typed_output(self, task: Task) -> bool:
        """A team of one has no supervisor to word a typed output, so that output is its reply."""
        worker = self.workers.get(task.worker)
        return len(self.workers) > 1 and bool(task.output or (worker and worker.card.has_output))

    def get_later_messages(self) -> dict[str, str]:
        """By the id of each declined handoff, the last message that the customer sent during it."""
        return {o.handoff.id: o.heard[-1] for o in self.outcomes if o.heard and o.report.status == "declined"}

    async def _build_handoff(self, id: str, task: Task, before: Sequence[Outcome], *, direct: bool) -> Handoff:
        turn, brief, worker = self.turn, self.brief, self.workers.get(task.worker)
        # After a decline, what the customer said last is the request.
        message = next(reversed(self.get_later_messages().values()), brief.message)
        dependencies = [*self.outcomes, *before]  # the supervisor had the earlier rounds in view when it chose this
        dependency_ids = [outcome.handoff.id for outcome in dependencies]
        facts = list(brief.facts)
        if worker and not worker.card.is_team and turn.history_scope is not None:
            facts += await select_unseen_facts(turn, task.worker, message, dependency_ids)
        else:
            if turn.history_scope is None:
                messages = (brief.message, *(text for outcome in dependencies for text in outcome.heard))
                facts += [Fact(name=SAID, value=text, source="customer") for text in messages if text != message]
            facts += [fact for id in dependency_ids for fact in get_handoff_results(turn, id)]
        history = turn.bus.recap.histories.get(turn.get_history_key(task.worker) or "")
        for outcome in dependencies:
            if not (history and outcome.handoff.id in history.segments):  # or it wrote that report itself
                facts += get_report_facts(outcome.handoff, outcome.report)
        facts += [Fact(name="note", value=text, source="assumption") for text in task.facts]
        return Handoff(
            id=id,
            worker=task.worker,
            goal=task.goal,
            message=message,
            date=turn.journal.get_new_date(turn.journal.messages[-1]) or brief.date,
            facts=tuple(facts),
            constraints=tuple(dict.fromkeys([*brief.constraints, *self.turn.crew.constraints, *task.constraints])),
            output_schema=task.output or (brief.output_schema if direct else None),
            depends_on=tuple(outcome.handoff.id for outcome in before),
            direct=direct and brief.direct,
        )


class _Person:
    """The worker named "human"."""

    name = HUMAN

    async def handle(self, turn: Turn, handoff: Handoff) -> Report:
        return Report(status="escalated", reason=handoff.goal)
