"""Applies one trial's stubs and faults, and calls, records or replays its models."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from multiagent.models import Model, embedding
from multiagent.models.model import Attempt
from multiagent.records.calls import Completion, Request, ToolCall, Usage
from multiagent.records.errors import ModelError, OutOfBudget
from multiagent.records.events import Event
from multiagent.records.handoffs import Handoff
from multiagent.routing.router import Route, Router
from multiagent.runtime.interceptor import Outside
from multiagent.simulation.faults import CutOff, Faults
from multiagent.simulation.recording import Recorder, RoundUsage, StepOutcome
from multiagent.simulation.replay import BaseReplayer, MissingStepError, StepQuery, replay_outcome
from multiagent.simulation.scenario import Scenario
from multiagent.simulation.standins import Canned, StagedTool
from multiagent.simulation.step_inputs import ROUTER_AGENT, format_budget, format_cards, format_request_input
from multiagent.text.masking import mask
from multiagent.tools import Tool

UNRECORDABLE_ERROR_KINDS = ("transient", "quota", "auth")  # they depend on the provider's state, not on the input


@dataclass
class SimulationInterceptor(Outside):
    scenario: Scenario
    faults: Faults
    replacement: Model | None  # replaces every model of the team
    recording: BaseReplayer | Recorder | None
    events: Sequence[Event]  # the trial's events so far
    blocked_writes: list[str] = field(default_factory=list)
    recording_errors: list[str] = field(default_factory=list)  # steps that a replay lacks or a recording cannot store
    model_names: set[str] = field(default_factory=set)
    _tools: dict[Tool, Tool] = field(default_factory=dict)
    _last_calls: dict[tuple[str, str], Sequence[ToolCall]] = field(default_factory=dict)  # by agent and handoff id

    async def ready(self, part: Model | Router) -> None:
        if not isinstance(self.recording, BaseReplayer):
            await (self.model(part) if isinstance(part, Model) else part).ready()

    def model(self, declared: Model) -> Model:
        if isinstance(self.recording, BaseReplayer) and not self.recording.setup.replaced:
            return declared
        return self.replacement or declared

    def tool(self, tool: Tool) -> Tool:
        if tool not in self._tools:
            file, is_contained = self.scenario.file, self.scenario.contains(tool)
            is_blocked = tool.writes and not is_contained and tool.name not in file.allow
            stubs = file.stubs.get(tool.name, ())
            on_blocked = self.blocked_writes.append if is_blocked else None
            order_call = self.recording.order_tool_call if self.recording else None
            stubbed_tool = self._tools[tool] = StagedTool(tool, stubs, self.faults, on_blocked, order_call)
            if is_contained or stubs:
                stubbed_tool.limiter = None  # it protects a real service, and would make trials depend on each other
        return self._tools[tool]

    async def route(self, router: Router | None, brief: Handoff, earlier_messages: Sequence[str]) -> Route | None:
        recording = self.recording
        lines = [*format_cards(self.scenario.subject.cards), f"customer: {brief.message}"]
        if not isinstance(recording, BaseReplayer):
            route = await super().route(router, brief, earlier_messages)
            if recording and route:
                recording.add_step(ROUTER_AGENT, lines, StepOutcome(route=route))
            return route
        # Without the `local` extra a team has no router, and a replay still follows the recorded routes.
        if not router and (embedding.available() or not recording.has_routes()):
            return None
        try:
            return recording.find_route(lines).route
        except MissingStepError as error:
            self.recording_errors.append(str(error))
            return None

    async def respond(
        self, agent: str, model: Model, request: Request, attempt: Attempt, deadline: float
    ) -> Completion:
        model = self.model(model)
        if not self.scenario.file.faults:
            return await self.request_completion(agent, model, request, attempt, deadline, self.model_names)
        handoff_id = request.scene and request.scene.handoff.id
        select_fault = partial(self.faults.strike, "model", agent, handoff_id)
        if select_fault(["cut_off"]):
            raise CutOff
        model = await _apply_rate_limits(model, request, attempt, deadline, partial(select_fault, ["rate_limit"]))
        # The history also has the calls of earlier handoffs, which a loop must not repeat.
        last_calls = self._last_calls.get((agent, handoff_id or ""), ())
        if kind := select_fault(["malformed"] * bool(request.tools) + ["loop"] * bool(last_calls)):
            calls = [ToolCall(name=request.tools[0].name, malformed='{"')] if kind == "malformed" else last_calls
            id_prefix = f"fault_{len(request.messages)}"
            calls = [call.model_copy(update={"id": f"{id_prefix}_{index}"}) for index, call in enumerate(calls)]
            completion = await attempt(Canned(model.name, Completion(tool_calls=tuple(calls))), request)
        else:
            completion = await self.request_completion(agent, model, request, attempt, deadline, self.model_names)
        if handoff_id and completion.tool_calls:
            self._last_calls[agent, handoff_id] = completion.tool_calls
        return completion

    async def request_completion(
        self, agent: str, model: Model, request: Request, attempt: Attempt, deadline: float, model_names: set[str]
    ) -> Completion:
        """Get one decision of the team, the customer or the judge, and add its model's name to `model_names`."""
        if self.recording is None:
            model_names.add(model.name)
            return await model.respond(request, attempt, deadline)
        lines = [*self.scenario.subject.heading, *format_request_input(request, guided=model.guided)]
        if isinstance(self.recording, Recorder):
            model_names.add(model.name)
            return await self._record_step(
                partial(self.recording.add_step, agent), lines, model, request, attempt, deadline
            )
        try:
            outcome = self.recording.find_step(StepQuery(agent, request, lines, self.scenario.budget, self.events))
        except MissingStepError as error:
            self.recording_errors.append(str(error))
            raise ModelError("this request is not in the recording", usage=Usage()) from None
        if outcome.model:
            model_names.add(outcome.model)
        return await replay_outcome(outcome, request, attempt)

    async def _record_step(
        self,
        add_step: Callable[[Sequence[str], StepOutcome], None],
        lines: list[str],
        model: Model,
        request: Request,
        attempt: Attempt,
        deadline: float,
    ) -> Completion:
        rounds: list[RoundUsage] = []

        async def measure_attempt(model: Model, request: Request) -> Completion:
            def add_round(usage: Usage | None) -> None:
                if usage is None:
                    usage = Usage(input_tokens=model.input_bound(request), output_tokens=model.output_caps(request)[0])
                rounds.append((usage.input_tokens, usage.output_tokens, model.cost(usage)))

            try:
                completion = await attempt(model, request)
            except ModelError as error:
                add_round(error.usage)
                raise
            add_round(completion.usage if completion.metered else None)
            return completion

        make_outcome = partial(StepOutcome, model=model.name, guided=model.guided, rounds=rounds)
        try:
            completion = await model.respond(request, measure_attempt, deadline)
        except ModelError as error:
            self._check_recordable(error, deadline)
            add_step(lines, make_outcome(error=mask(str(error)), fault=error.kind))
            raise
        except OutOfBudget as error:
            self._check_recordable(error, deadline)
            add_step([*lines, format_budget(self.scenario.budget)], make_outcome(error=str(error), fault="budget"))
            raise
        # The team gets the masked text too, so that the replay takes the same path.
        if "[key]" in (masked_text := mask(completion.text)):
            completion = completion.model_copy(update={"text": masked_text})
        usage = Usage(reasoning_tokens=completion.usage.reasoning_tokens)  # they count toward compaction
        answer = Completion(
            text=completion.text, tool_calls=completion.tool_calls, cut_off=completion.cut_off, usage=usage
        )
        add_step(lines, make_outcome(answer=answer))
        return completion

    def _check_recordable(self, error: ModelError | OutOfBudget, deadline: float) -> None:
        if (isinstance(error, ModelError) and error.kind in UNRECORDABLE_ERROR_KINDS) or time.monotonic() >= deadline:
            self.recording_errors.append(f"not saved, because a model call failed: {error}")


async def _apply_rate_limits(
    model: Model, request: Request, attempt: Attempt, deadline: float, is_rate_limited: Callable[[], object]
) -> Model:
    """Return the first of `model` and its fallbacks whose retries outlast the injected HTTP 429 responses.

    The errors come from a test double, because trials share the circuit breakers of the real models.
    """

    async def attempt_if_limited(failing_model: Model, request: Request) -> Completion:
        return await attempt(failing_model, replace(request, for_customer=False)) if is_rate_limited() else Completion()

    async def retry_model(candidate: Model) -> Model:
        error = ModelError(f"{candidate.name}: HTTP 429: rate limited", "transient", status=429, usage=Usage())
        await Canned(candidate.name, error, retries=candidate.retries).respond(request, attempt_if_limited, deadline)
        return candidate

    *first_models, last_model = model, *model.fallback
    for candidate in first_models:
        with suppress(ModelError):
            return await retry_model(candidate)
    return await retry_model(last_model)
