"""Finds the recorded step for each request of a trial, and returns its outcome at its recorded cost."""

import asyncio
import sys
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from multiagent.budget import Budget
from multiagent.models.model import HOSTED_CONTEXT_WINDOW, Attempt, Model
from multiagent.records.base import Json
from multiagent.records.calls import Completion, Request, Usage
from multiagent.records.errors import ModelError, OutOfBudget
from multiagent.records.events import Event
from multiagent.simulation.recording import RecordedTrial, StepOutcome, TrialSetup
from multiagent.simulation.standins import Canned
from multiagent.simulation.step_inputs import ROUTER_AGENT, format_budget, format_diff, hash_input

CALL_ORDER_TIMEOUT_SECONDS = 5


class MissingStepError(Exception):
    """The recording has no step for a request. The message says what differs."""


@dataclass(frozen=True, slots=True)
class StepQuery:
    agent: str
    request: Request
    lines: Sequence[str]  # the input that identifies the step
    budget: Budget
    events: Sequence[Event]  # the trial's events so far


class ReplayModel(Canned):
    """Replaces the team's model and is never called. It has the recorded model's limits, which affect the prompts."""

    def __init__(self, setup: TrialSetup, declared: Model) -> None:
        # The retries and fallbacks decide the outcome of an injected rate limit.
        retry_options: Json = {} if setup.replaced else {"retries": declared.retries, "fallback": declared.fallback}
        super().__init__(
            "replay",
            Completion(),
            guided=setup.guided,
            context_window=setup.context_window or HOSTED_CONTEXT_WINDOW,
            max_tokens=setup.max_tokens,
            **retry_options,
        )
        self._output_cap = setup.output_cap

    def output_caps(self, request: Request) -> tuple[int, int]:
        # Format 1 has no cap. An unreachable one prevents the retry of a truncated answer, which it lacks too.
        cap = request.settings.max_tokens or self._output_cap or sys.maxsize
        return cap, cap


class BaseReplayer(ABC):
    """Replays one recorded trial."""

    def __init__(self, setup: TrialSetup) -> None:
        self.setup = setup
        self._call_order = deque(setup.order.split())
        self._order_changed = asyncio.Condition()

    @abstractmethod
    def has_routes(self) -> bool: ...

    @abstractmethod
    def find_route(self, lines: Sequence[str]) -> StepOutcome:
        """Return the router's step for the input `lines`, or raise MissingStepError."""

    @abstractmethod
    def find_step(self, query: StepQuery) -> StepOutcome:
        """Return the step for a model request, or raise MissingStepError."""

    @asynccontextmanager
    async def order_tool_call(self, call_hash: str) -> AsyncIterator[None]:
        """Wait for the tool calls that were recorded before this one. After a timeout, stop enforcing the order."""
        order = self._call_order
        async with self._order_changed:
            try:
                async with asyncio.timeout(CALL_ORDER_TIMEOUT_SECONDS):
                    await self._order_changed.wait_for(lambda: call_hash not in order or order[0] == call_hash)
            except TimeoutError:
                order.clear()
            try:
                yield
            finally:
                if order and order[0] == call_hash:
                    order.popleft()
                self._order_changed.notify_all()


class Replayer(BaseReplayer):
    """Identifies a step by its agent, its input, and its position among that agent's steps with the same input."""

    def __init__(self, trial: RecordedTrial) -> None:
        super().__init__(trial)
        self._trial = trial
        self._unused_indexes: defaultdict[str, deque[int]] = defaultdict(deque)
        for index, step in enumerate(trial.steps):
            self._unused_indexes[step.key].append(index)

    def has_routes(self) -> bool:
        return any(step.agent == ROUTER_AGENT for step in self._trial.steps)

    def find_route(self, lines: Sequence[str]) -> StepOutcome:
        return self._pop_step(ROUTER_AGENT, lines)

    def find_step(self, query: StepQuery) -> StepOutcome:
        return self._pop_step(query.agent, query.lines, [*query.lines, format_budget(query.budget)])

    def _pop_step(self, agent: str, *inputs: Sequence[str]) -> StepOutcome:
        for lines in inputs:
            if indexes := self._unused_indexes.get(hash_input(agent, lines)):
                return self._trial.steps[indexes.popleft()].outcome
        raise MissingStepError(self._describe_mismatch(agent, inputs[0]))

    def _describe_mismatch(self, agent: str, lines: Sequence[str]) -> str:
        steps = self._trial.steps
        agent_indexes = [index for index, step in enumerate(steps) if step.agent == agent]
        if not agent_indexes:
            return f"{agent} was not called when this was recorded"
        if hash_input(agent, lines) in self._unused_indexes:
            return f"{agent} is called with the same input more often than when this was recorded"
        unused_indexes = [index for index in agent_indexes if index in self._unused_indexes[steps[index].key]]
        inputs = self._trial.expand_inputs()
        return format_diff(agent, [inputs[index] for index in unused_indexes or agent_indexes], lines)


async def replay_outcome(outcome: StepOutcome, request: Request, attempt: Attempt) -> Completion:
    """Charge each recorded round to the budget, then return the recorded answer or raise the recorded error."""
    for index, (input_tokens, output_tokens, cost) in enumerate(outcome.rounds):
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        if outcome.answer and len(outcome.rounds) == 1 and not outcome.guided:
            usage = replace(usage, reasoning_tokens=outcome.answer.usage.reasoning_tokens)
            completion = outcome.answer.model_copy(update={"usage": usage})
            return await attempt(Canned(outcome.model, completion, cost), request)
        # The rounds of a guided model are stored separately from its decision.
        round_model = Canned(outcome.model, Completion(usage=usage), cost, guided=True)
        await attempt(round_model, replace(request, messages=(), grammar=f"round {index}", for_customer=False))
    if outcome.answer:
        return outcome.answer
    if outcome.fault == "budget":
        raise OutOfBudget(outcome.error)
    raise ModelError(outcome.error, outcome.fault or "invalid")
