"""A test double: a model that plays back a script."""

import asyncio
import inspect
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from multiagent.models.backend import OnText
from multiagent.models.model import HOSTED_CONTEXT_WINDOW, Model
from multiagent.records.base import as_text
from multiagent.records.calls import Completion, Request, ToolCall, Usage
from multiagent.records.errors import ModelError
from multiagent.records.scene import CANNOT_FINISH, CONFIRMATION_DECISIONS, DELEGATE

Step = str | ToolCall | Sequence[ToolCall] | Completion | BaseException | Callable[[Request], Any]
Script = Sequence[Step] | Mapping[str, Sequence[Step]] | Callable[[Request], Any]

_BYTES_PER_TOKEN = 4
_ANYONE, _CONFIRMATION = "*", "confirmation"


class ScriptedModel(Model):
    """A test double that understands nothing and plays back `steps`.

    `steps` is a list, used in order; a dict of lists keyed by "supervisor", a worker's name or "other"; or a function
    of the request. A step is text, a `call()`, a list of calls, a Completion, an exception to raise, or such a
    function. It takes `Model`'s options too, and retries without pausing.

    The call that classifies an answer to a confirmation takes a step only from the key "confirmation": "approve",
    "reject", "change" or "unsure", or a list with one for each action. With no such step, its answer is "change".
    A worker that got a message directly hands it back if the next step of a list is a `delegate` call.
    """

    def __init__(self, steps: Script, *, name: str = "scripted", **options: Any) -> None:
        super().__init__(**{"guided": False, "backoff": 0, "context_window": HOSTED_CONTEXT_WINDOW, **options})
        self.name = self.origin = name
        self._backend = self._player = _Player(steps)
        self.requests = self._player.requests

    @staticmethod
    def call(tool: str, /, **arguments: Any) -> ToolCall:
        return ToolCall(name=tool, arguments=arguments)

    def assert_done(self) -> None:
        """Fail if a step is left over, or a call came that had none."""
        left = [f"unused steps for {who}: {list(steps)}" for who, steps in self._player.queues.items() if steps]
        if problems := self._player.surplus + left:
            raise AssertionError("; ".join(problems).replace(f" for {_ANYONE}:", ":"))


class _Player:
    def __init__(self, steps: Script) -> None:
        self._function = steps if callable(steps) else None
        lists = {} if callable(steps) else steps if isinstance(steps, Mapping) else {_ANYONE: steps}
        self.queues = {who: deque(_listed(each)) for who, each in lists.items()}
        self.requests: list[Request] = []
        self.surplus: list[str] = []

    async def ready(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    def input_bound(self, request: Request) -> int:
        parts: list[Any] = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
        for message in request.messages:
            calls = message.completion.tool_calls if message.completion else ()
            parts += [message.role, message.text, *((call.name, call.arguments) for call in calls)]
        return _tokens(as_text(parts))

    async def send(self, request: Request, on_text: OnText) -> Completion:
        self.requests.append(request)
        number = len(self.requests)
        get_step = self._get_confirmation_step if request.confirmation else self._get_step
        step = await get_step(request)
        if isinstance(step, BaseException):
            raise step
        completion = self._completion(step, request, number)
        if request.stream:
            for piece in re.findall(r"\s*\S{1,12}|\s+", completion.text):
                on_text(piece)
                await asyncio.sleep(0)
        return completion

    async def _get_step(self, request: Request) -> Any:
        return await _resolve_step(self._function or self._next(request), request)

    async def _get_confirmation_step(self, request: Request) -> Any:
        assert request.confirmation
        if steps := self.queues.get(_CONFIRMATION):
            step = await _resolve_step(steps.popleft(), request)
        else:
            try:
                step = await _resolve_step(self._function, request)
            except Exception as error:  # a function that was written for the agents' requests has no step for this one
                step = error
            is_decision = isinstance(step, str) and (step in CONFIRMATION_DECISIONS or '"decisions"' in step)
            step = step if is_decision or isinstance(step, ModelError) else "change"
        if step in CONFIRMATION_DECISIONS:
            step = [step] * len(request.confirmation.actions)
        return as_text({"decisions": step}) if isinstance(step, list) else step

    def _next(self, request: Request) -> Step:
        scene = request.scene
        who = "other" if scene is None else "supervisor" if scene.role == "supervisor" else scene.handoff.worker
        if steps := self.queues.get(who, self.queues.get(_ANYONE)):
            is_direct = scene is not None and scene.role == "worker" and scene.handoff.direct
            if is_direct and who not in self.queues and _is_delegation(steps[0]):
                return ToolCall(name=CANNOT_FINISH, arguments={"why": "not_my_job", "message": ""})
            return steps.popleft()
        last = request.messages[-1].text[-200:] if request.messages else ""
        self.surplus.append(f"the script has no step left for call {len(self.requests)}, by {who}, after {last!r}")
        return ModelError(self.surplus[-1], usage=Usage())

    def _completion(self, step: Any, request: Request, number: int) -> Completion:
        if isinstance(step, str):
            step = Completion(text=step)
        elif not isinstance(step, Completion):
            step = Completion(tool_calls=(step,) if isinstance(step, ToolCall) else step)
        calls = [
            call if call.id else call.model_copy(update={"id": f"call_{number}_{index}"})
            for index, call in enumerate(step.tool_calls)
        ]
        changes: dict[str, Any] = {"tool_calls": tuple(calls)}
        if step.metered and "usage" not in step.model_fields_set:
            written = _tokens(step.text + "".join(call.name + as_text(call.arguments) for call in calls))
            output = min(written, request.max_tokens or written)
            changes["usage"] = Usage(input_tokens=self.input_bound(request), output_tokens=output)
        completion: Completion = step.model_copy(update=changes)
        return completion


async def _resolve_step(step: Any, request: Request) -> Any:
    await asyncio.sleep(0)  # as with a real call, others get to run
    while callable(step):
        step = step(request)
        if inspect.isawaitable(step):
            step = await step
    return step


def _is_delegation(step: Step) -> bool:
    return any(isinstance(call, ToolCall) and call.name == DELEGATE for call in _listed(step))


def _listed(steps: Any) -> Sequence[Step]:
    return steps if isinstance(steps, list | tuple) else [steps]


def _tokens(text: str) -> int:
    return len(text.encode()) // _BYTES_PER_TOKEN + 1
