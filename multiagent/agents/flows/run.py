"""Runs a flow's steps as handoffs. Resuming runs this same code, and the journal answers for finished steps."""

import asyncio
from collections import ChainMap
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from multiagent.agents.flows.actions import Question, ToolUse
from multiagent.agents.flows.expressions import Expression, ExpressionError, Template
from multiagent.agents.flows.step import ATTEMPT, ITEM, Group, Step
from multiagent.agents.function import Function, finished
from multiagent.agents.handing import failure, hand_over, joined, most_urgent
from multiagent.agents.worker import Worker
from multiagent.concurrency import together
from multiagent.records.base import as_text
from multiagent.records.errors import OutOfBudget
from multiagent.records.events import Reported
from multiagent.records.handoffs import REPLIED, SAID, Fact, Handoff, Report
from multiagent.runtime.context import Agent, Turn

MODELS_WORD = ("report", "assumption")


@dataclass(frozen=True, slots=True)
class Value:
    """What a step gave."""

    data: Any = None
    guessed: bool = False  # a model's words went into it, so it grounds no identifier
    report: Report | None = None  # what the customer gets if this is the last step; None if it did not run
    handoffs: tuple[str, ...] = ()

    def fact(self, name: str) -> Fact:
        return Fact(name=name, value=self.data, source="report" if self.guessed else "tool")


Names = ChainMap[str, Value]
Outcome = Value | Report  # a Report stops the steps after it: a pause, a failure, or the flow's reply


class _Facts(dict[str, Any]):
    def __missing__(self, name: str) -> None:
        """A caller need not give every fact."""


class Run:
    def __init__(self, turn: Turn, handoff: Handoff, speaker: Step | None, internal_steps: Container[int]) -> None:
        """`speaker` is the step whose report is always the flow's, if there is one. `internal_steps` holds ids."""
        self.turn, self.handoff, self.speaker, self.internal_steps = turn, handoff, speaker, internal_steps

    async def flow(self, group: Group) -> Report:
        handoff = self.handoff
        facts = [f for f in handoff.facts if f.source == "caller" or f.name.isidentifier()]
        facts = [f for f in facts if f.source == "caller" or f.name not in (SAID, REPLIED)]
        given = {
            "message": Value(handoff.message),
            "goal": Value(handoff.goal, guessed=handoff.goal != handoff.message),
            "facts": Value(_Facts({f.name: f.value for f in facts}), any(f.source in MODELS_WORD for f in facts)),
            "date": Value(handoff.date),
            "user": Value(self.turn.user),
        }
        outcome = await self._group(group, handoff.id, ChainMap(given), ())
        if isinstance(outcome, Value):
            return outcome.report or Report(status="declined", reason="no step of the flow applied")
        if outcome.status == "declined" and handoff.sole and self.turn.journal.refused:
            return Report(status="done")  # a person said no, and the reply already says what was not done
        return outcome

    async def _group(self, group: Group, path: str, outer: Names, incoming: Sequence[str]) -> Outcome:
        """`incoming` names the values that the group's first steps follow."""
        names = outer.new_child()
        stops: dict[str, Report] = {}
        ended = {name: asyncio.Event() for name in group.steps}

        async def one(step: Step) -> None:
            after = group.after[step.name]
            for name in after:
                await ended[name].wait()
            if all(name in names for name in after):
                outcome = await self._step(step, f"{path}/{step.name}", names, after or incoming)
                if isinstance(outcome, Value):
                    names[step.name] = outcome
                else:
                    stops[step.name] = outcome
            ended[step.name].set()

        await together(one(step) for step in group.order)
        if stops:
            return _first(stops[name] for name in group.steps if name in stops)
        values = [names[name] for name in group.steps]
        last = next((value for value in reversed(values) if value.report), Value())
        data = {name: value.data for name, value in zip(group.steps, values, strict=True)}
        return replace(last, data=data, guessed=any(value.guessed for value in values))

    async def _step(self, step: Step, path: str, names: Names, before: Sequence[str]) -> Outcome:
        try:
            if step.when and not _evaluate(step.when, names).data:
                return Value()
            if step.each:
                return await self._fan_out(step, path, names, _evaluate(step.each, names))
            outcome = await (self._loop if step.until else self._once)(step, path, names, before)
        except ExpressionError as error:
            return Report(status="failed", reason=f"step {step.name}: {error}")
        return _forgiven(step, outcome)

    async def _fan_out(self, step: Step, path: str, names: Names, listed: Value) -> Outcome:
        items = [] if listed.data is None else listed.data
        if not isinstance(items, list):
            raise ExpressionError(f"`each` needs a list, and got {type(items).__name__}")
        if len(items) > step.at_most:
            raise ExpressionError(f"it got {len(items):,} items, and the limit is {step.at_most:,}; raise at_most")
        outcomes: list[Outcome] = [Value()] * len(items)
        queue = enumerate(items)

        async def lane() -> None:
            for index, item in queue:
                own = names.new_child({ITEM: replace(listed, data=item)})
                outcomes[index] = _forgiven(step, await self._once(step, f"{path}/{index + 1}", own, [ITEM]))
                # With several lanes, which items had started by now would differ when the turn is resumed.
                if step.at_once == 1 and isinstance(outcomes[index], Report):
                    return

        await together(lane() for _ in range(min(step.at_once, len(items))))
        values = [outcome for outcome in outcomes if isinstance(outcome, Value)]
        if len(values) < len(outcomes):
            return _first(outcome for outcome in outcomes if isinstance(outcome, Report))
        data = [value.data for value in values]
        texts = [value.report.text for value in values if value.report]
        text = joined(*texts) if texts else self.turn.phrase("nothing_found")
        return Value(data, any(value.guessed for value in values), Report(status="done", text=text, output=data))

    async def _loop(self, step: Step, path: str, names: Names, before: Sequence[str]) -> Outcome:
        assert step.until
        names = names.new_child({step.name: Value()})
        for attempt in range(1, step.at_most + 1):
            names[ATTEMPT] = Value(attempt)
            outcome = await self._once(step, f"{path}/{attempt}", names, [*before, step.name])
            if isinstance(outcome, Report):
                return outcome
            names[step.name] = outcome
            inner = {name: Value(data) for name, data in outcome.data.items()} if step.group else {}
            if _evaluate(step.until, names.new_child(inner)).data:
                return outcome
        reason = f"step {step.name}: {step.until.source} was still not true after {step.at_most} attempts"
        return Report(status="failed", reason=reason)

    async def _once(self, step: Step, path: str, names: Names, before: Sequence[str]) -> Outcome:
        await asyncio.sleep(0)  # replaying finished steps awaits nothing else, and would hold up other conversations
        try:
            if not self.turn.journal.find(Reported, path):
                self.turn.time_left()
            if step.group:
                return await self._group(step.group, path, names, before)
            if step.reply:
                return finished(self._say(step.name, step.reply, names).data)
            assert step.agent
            handoff, guessed = self._handoff(step, step.agent, path, names, before)
        except (ExpressionError, OutOfBudget) as error:
            report = failure(error)
        else:
            report = await hand_over(self.turn, step.agent, handoff)
            if report.status == "done":
                value = Value(_output(step.agent, report), guessed, report, (path,))
                if isinstance(step.agent, Function):
                    self.turn.evidence.extend([value.fact(step.name)])
                return value
        return report.model_copy(update={"reason": report.reason and f"step {step.name}: {report.reason}"})

    def _say(self, name: str, template: Template, names: Names) -> Value:
        """Its value. The parts that the author and code supplied become evidence, like what a tool said."""
        value = _evaluate(template, names)
        parts = (
            [Value(template.source), *(_evaluate(e, names) for e in template.expressions)] if value.guessed else [value]
        )
        self.turn.evidence.extend(part.fact(name) for part in parts)
        return value

    def _handoff(
        self, step: Step, agent: Agent, path: str, names: Names, before: Sequence[str]
    ) -> tuple[Handoff, bool]:
        """The step's handoff, and whether a model's words will have gone into its report."""
        whole = self.handoff
        goal = self._say("task", step.goal, names) if step.goal else names["goal"]
        args = step.args or {}
        constraints: tuple[str, ...]
        if isinstance(agent, ToolUse | Question) or (isinstance(agent, Function) and not agent.handoff):
            facts = [_evaluate(template, names).fact(name) for name, template in args.items()]
            guessed, constraints = False, ()
        else:
            facts = [self._say(name, template, names).fact(name) for name, template in args.items()]
            if step.args is None:
                facts = [names[name].fact(name) for name in before if names[name].data is not None]
                self.turn.evidence.extend(facts)
            if not (isinstance(agent, Function) and (agent.takes_any or agent.parameters)):  # these bind facts by name
                facts = [*whole.facts, *facts]
            guessed, constraints = goal.guessed or not isinstance(agent, Function), whole.constraints
        handoff = Handoff(
            id=path,
            worker=agent.name,
            goal="" if goal.data is None else as_text(goal.data),
            message=whole.message,
            date=self.turn.journal.get_new_date(self.turn.journal.messages[-1]) or whole.date,
            facts=tuple(facts),
            constraints=constraints,
            output_schema=whole.output_schema if step is self.speaker else None,
            depends_on=tuple(handoff_id for name in before for handoff_id in names[name].handoffs),
            audience="internal" if id(step) in self.internal_steps else whole.audience,
            sole=whole.sole and step is self.speaker,
        )
        return handoff, guessed or any(fact.source in MODELS_WORD for fact in facts)


def _evaluate(source: Expression | Template, names: Names) -> Value:
    read = {name: names[name] for name, *_ in source.references}
    return Value(source({name: value.data for name, value in read.items()}), any(v.guessed for v in read.values()))


def _output(agent: Agent, report: Report) -> Any:
    """A typed worker's output has every declared field, although its model may leave optional ones out."""
    if report.output is None:
        return report.text or None
    if not (isinstance(agent, Worker) and agent.output and isinstance(report.output, dict)):
        return report.output
    fields = agent.output.json.get("properties", {})
    return {name: field.get("default") for name, field in fields.items() if isinstance(field, dict)} | report.output


def _forgiven(step: Step, outcome: Outcome) -> Outcome:
    is_failure = isinstance(outcome, Report) and outcome.status in ("failed", "declined")
    return Value() if step.optional and is_failure else outcome


def _first(stops: Iterable[Report]) -> Report:
    """What waits for a person comes first, then a failure, then a reply."""
    reports = list(stops)
    return most_urgent(reports) or min(reports, key=lambda report: ("failed", "declined", "done").index(report.status))
