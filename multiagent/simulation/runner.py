"""Plays one trial: a copy of the team, a fresh world, a stopped clock and a journal in memory."""

import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from multiagent.bus import Listener
from multiagent.concurrency import call
from multiagent.files.reader import Where
from multiagent.files.teams import bind
from multiagent.models import Model
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError, ModelError
from multiagent.records.events import Delta, Event
from multiagent.records.results import Approval, Doubt, Result, Status
from multiagent.simulation.auxiliary_models import AuxiliaryModel, generate_customer_message, judge_criterion
from multiagent.simulation.checks import CALL_KEYS
from multiagent.simulation.faults import ANY, CutOff, Faults
from multiagent.simulation.format import Customer, Expect, Turn
from multiagent.simulation.grading import Miss, Observed, misses, spent
from multiagent.simulation.interceptor import SimulationInterceptor
from multiagent.simulation.recording import Recorder
from multiagent.simulation.recording_v1 import ReplayerV1
from multiagent.simulation.replay import BaseReplayer
from multiagent.simulation.results import Failure, Judgement, Played, Trial
from multiagent.simulation.scenario import Scenario

CONVERSATION = "scenario"
MAX_RESUMES = 50
MAX_DECISIONS = 50  # by operators, after one message
REQUIRED_STATES = {  # of the inbox item that each kind of turn decides
    "confirm": "waiting for the customer",
    "decline": "waiting for the customer",
    "approve": "waiting for the operator",
    "reject": "waiting for the operator",
    "settle": "in doubt",
}


@dataclass(frozen=True)
class Cast:
    """Who plays whom, and who watches."""

    model: Model | None  # in place of each of the team's
    customer: Model | None
    judge: Model | None
    on_event: Listener | None = None
    on_turn: Callable[[Played], None] | None = None


class Run:
    def __init__(
        self, scenario: Scenario, cast: Cast, now: datetime, seed: int, recording: BaseReplayer | Recorder | None
    ) -> None:
        self.scenario, self.file, self.cast, self.now = scenario, scenario.file, cast, now
        faults = self.file.faults
        if scenario.subject.flat:  # one agent stands for them all
            faults = [fault.model_copy(update={"model": fault.model and ANY}) for fault in faults]
        self.events: list[Event] = []
        self.interceptor = SimulationInterceptor(
            scenario, Faults(faults, (seed, scenario.recording.name)), cast.model, recording, self.events
        )
        usual = cast.model or scenario.subject.team.model
        self.customer = AuxiliaryModel(self.interceptor, "customer", cast.customer or usual)
        self.judge = AuxiliaryModel(self.interceptor, "judge", cast.judge or usual)
        self.db: Any = None
        self.played: list[Played] = []
        self.judgements: list[Judgement] = []
        self.graded: set[str] = set()
        self.first_token: float | None = None

    async def trial(self, number: int) -> Trial:
        """Only a wrong set-up, such as a missing key, raises."""
        started, scenario, interceptor = time.monotonic(), self.scenario, self.interceptor
        with ExitStack() as stack:
            self.db = stack.enter_context(scenario.world.fresh(self.now)) if scenario.world else None
            self.team = scenario.subject.team.copy(
                model=self.cast.model or scenario.subject.team.model,
                store=":memory:",
                retention_days=None,
                clock=lambda: self.now,
                deps=bind(scenario.factory, self.db),
                budget=scenario.budget,
                outside=interceptor,
                # Format 1 has a route or a supervisor call for every message.
                **({"follow_up": "supervisor"} if isinstance(interceptor.recording, ReplayerV1) else {}),
            )
            try:
                await self.team.ready()
                failures = await self._play()
            except ConfigError:
                raise
            except Exception as error:
                failures = [self._failure((), Miss("error", "no exception", f"{type(error).__name__}: {error}"))]
        failures = self._collect_setup_failures() or failures
        missed = {failure.key for failure in failures}
        return Trial(
            scenario=scenario.name,
            number=number,
            passed=not failures,
            customer_failed="customer" in missed,
            failures=failures,
            turns=self.played,
            events=self.events,
            faults=sorted(interceptor.faults.struck),
            judgements=self.judgements,
            models=sorted(interceptor.model_names),
            usage=spent(self.events),
            customer_usage=self.customer.usage,
            judge_usage=self.judge.usage,
            right_workers="handoffs" not in missed if "handoffs" in self.graded else None,
            right_tools=missed.isdisjoint(CALL_KEYS) if self.graded.intersection(CALL_KEYS) else None,
            seconds=time.monotonic() - started,
        )

    def _collect_setup_failures(self) -> list[Failure]:
        """What makes the rest of a trial meaningless."""
        advice = "no write outside the scenario's world. Stub the tool, or name it in `allow`"
        found = [Miss("outside", advice, shown) for shown in self.interceptor.blocked_writes]
        expected = "an answer to record"
        if isinstance(self.interceptor.recording, BaseReplayer):
            expected = f"a step in {self.scenario.recording}. If the change is intended, record again with --record"
        found += [Miss("recording", expected, text) for text in self.interceptor.recording_errors[:1]]
        return [self._failure((), miss, len(self.played) or None) for miss in found]

    async def _play(self) -> list[Failure]:
        file = self.file
        for step in file.setup:
            if callable(step):
                await call(step, self.db)
            else:
                with self.db.transaction() as sql:
                    sql.execute(step)
        at_start = self._snapshot(file.expect)
        for index, turn in enumerate(file.turns):
            before, marks = self._snapshot(turn.expect), (len(self.played), len(self.events))
            if miss := await self._take(turn):
                return [self._failure(("turns", index), miss, index + 1)]
            where = ("turns", index, "expect")
            if not turn.hand_back and (failures := await self._grade(where, turn.expect, before, *marks, index + 1)):
                return failures
        if file.customer and (miss := await self._run_simulated_customer(file.customer)):
            return [self._failure((), miss, len(self.played) + 1)]
        return await self._grade(("expect",), file.expect, at_start, 0, 0, None) or [
            self._failure(("faults", index), Miss("faults", str(fault), "it never struck"))
            for index, fault in self.interceptor.faults.idle()
        ]

    async def _run_simulated_customer(self, customer: Customer) -> Miss | None:
        for _ in range(customer.max_turns):
            try:
                text = await generate_customer_message(self.customer, customer, self.played)
            except ModelError as error:
                return Miss("customer", "the model plays the customer", str(error))
            if text is None:
                break
            await self._say(text)
            if self.played[-1].result.status == Status.ESCALATED or self._collect_setup_failures():
                break
        return None

    async def _take(self, turn: Turn) -> Miss | None:
        if turn.say:
            await self._say(turn.say)
            return None
        if turn.hand_back:
            await self.team.hand_back(CONVERSATION)
            return None
        waiting = [item for item in await self.team.inbox() if isinstance(item, Approval | Doubt)]
        states = {i.id: "in doubt" if isinstance(i, Doubt) else f"waiting for the {i.approver}" for i in waiting}
        verb = next(verb for verb in REQUIRED_STATES if getattr(turn, verb))
        tool, state = getattr(turn, verb), REQUIRED_STATES[verb]
        item = next((item for item in waiting if (item.tool, states[item.id]) == (tool, state)), None)
        if item is None:
            actual = ", ".join(f"{item.tool} {states[item.id]}" for item in waiting)
            return Miss(verb, f"{tool} {state}", actual or "nothing waiting")
        await self._decide(verb, item, **turn.model_dump(include={"note", "happened"}, exclude_defaults=True))
        await self._operate()
        return None

    async def _say(self, text: str) -> None:
        caller = self.file.model_dump(include={"user", "facts", "permissions"})
        await self._exchange("customer", text, partial(self.team.run, text, conversation=CONVERSATION, **caller))
        await self._operate()

    async def _operate(self) -> None:
        """Answer, as the scenario's operators do, what waits for them."""
        policy = self.file.operator
        for _ in range(MAX_DECISIONS if policy else 0):
            waiting = [i for i in await self.team.inbox() if isinstance(i, Approval) and i.approver == "operator"]
            if not (decided := [item for item in waiting if item.tool in policy or ANY in policy]):
                break
            item = min(decided, key=lambda item: item.text)  # not by age, which parallel workers leave to chance
            await self._decide(policy.get(item.tool) or policy[ANY], item)

    async def _decide(self, verb: str, item: Approval | Doubt, **options: Any) -> None:
        if verb in ("confirm", "decline"):
            speaker, decide = "customer", partial(getattr(self.team, f"{verb}_action"), user=self.file.user)
        else:
            speaker, decide = "operator", partial(getattr(self.team, verb), **options)
        await self._exchange(speaker, f"{verb}: {item.text}", partial(decide, item.id))

    async def _exchange(self, speaker: Any, text: str, act: Callable[..., Awaitable[Result]]) -> None:
        started, result, self.first_token = time.monotonic(), None, None
        for _ in range(MAX_RESUMES):
            try:
                result = await act(on_event=self._hear)
                break
            except BaseException as error:
                if not _is_cut_off(error):
                    raise
                act = partial(self.team.resume, CONVERSATION, user=self.file.user)
        if result is None:
            raise RuntimeError(f"the turn was cut off {MAX_RESUMES} times")
        ended = time.monotonic()
        first = (self.first_token or ended) - started
        self.played.append(
            Played(speaker=speaker, text=text, result=result, seconds=ended - started, first_token=first)
        )
        if self.cast.on_turn:
            self.cast.on_turn(self.played[-1])

    def _hear(self, event: Event) -> None:
        if event.seq:
            self.events.append(event)
        elif isinstance(event, Delta) and self.first_token is None:
            self.first_token = time.monotonic()
        if self.cast.on_event:
            self.cast.on_event(event)

    def _snapshot(self, expect: Expect) -> Json:
        needed = expect.model_fields_set & {"changes", "database_changed", "check"}
        return self.scenario.world.snapshot(self.db) if self.scenario.world and needed else {}

    async def _grade(
        self, where: Where, expect: Expect, before: Json, first_turn: int, first_event: int, step: int | None
    ) -> list[Failure]:
        if setup_failures := self._collect_setup_failures():
            return setup_failures
        if self.scenario.subject.flat:
            expect = expect.model_copy(update={"handoffs": None})
        named = {status for _, each in self.scenario.expectations() for status in each.status or ()}
        if not expect.status and self.played[-1].result.status in named:  # it is expected elsewhere in the file
            expect = expect.model_copy(update={"status": list(Status)})
        self.graded |= {key for key, value in expect if value is not None}
        turns = self.played[first_turn:]
        seen = Observed([t.result for t in turns], self.events[first_event:], self.db, before, self.scenario.world)
        self.judgements += [await judge_criterion(self.judge, criterion, turns) for criterion in expect.judge or ()]
        end = self.events[-1].seq
        return [self._failure(where, m._replace(seq=m.seq or end), step) for m in await misses(expect, seen)]

    def _failure(self, where: Where, miss: Miss, step: int | None = None) -> Failure:
        return Failure(where=self.scenario.document.problem((*where, miss.key), miss.key), step=step, **miss._asdict())


def _is_cut_off(error: BaseException) -> bool:
    return isinstance(error, CutOff) or (isinstance(error, BaseExceptionGroup) and bool(error.subgroup(CutOff)))
