"""A plain function as a worker: a Handoff in; text, JSON or a Report out."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from multiagent.agents.worker import checked_name
from multiagent.concurrency import call
from multiagent.records.base import digest
from multiagent.records.errors import ConfigError, Escalate, OutOfBudget
from multiagent.records.events import Asked
from multiagent.records.handoffs import SAID, Fact, Handoff, Report
from multiagent.records.scene import Card
from multiagent.records.shorten import readable
from multiagent.runtime.context import Agent, Turn
from multiagent.tools import Tool
from multiagent.tools.results import as_json
from multiagent.tools.signature import Signature, get_signature


class Function:
    """Each parameter gets the Handoff, the Context, or the handoff's fact of its name."""

    def __init__(self, function: Callable[..., Any], name: str, description: str, examples: Sequence[str] = ()) -> None:
        self.function, self.name = function, name
        self.card = Card(name, description, tuple(examples), converses=False)
        code = getattr(inspect.unwrap(function), "__code__", None)
        self.version = digest(name, description, code and (code.co_code.hex(), code.co_names))
        signature = Signature(function)
        self._context = signature.context
        named = [p for p in get_signature(function).parameters.values() if p.name != self._context]
        if any(p.kind is p.POSITIONAL_ONLY for p in named):
            raise ConfigError(f"{name}: its parameters are filled by name, so none can be positional-only")
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in named)
        named = [p for p in named if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self.handoff = next((p.name for p in named if p.name == "handoff" or _is_handoff(p.annotation)), None)
        self.parameters = {p.name: p for p in named if p.name != self.handoff}
        self._types = {name: _adapter(hint) for name, hint in signature.hints.items() if name in self.parameters}

    def parts(self) -> Sequence[Any]:
        return ()

    async def handle(self, turn: Turn, handoff: Handoff) -> Report:
        """After a question, the function is called again with the answers as the last facts."""
        for number in count(1):
            path = f"{handoff.id}/question/{number}"
            if asked := turn.journal.find(Asked, path):
                question = asked.text
            elif (report := await self._call(turn, handoff)).status == "needs_input":
                question = report.text or turn.phrase("more")
            else:
                break
            if (answer := await ask(turn, path, self.name, question)) is None:
                return Report(status="needs_input", text=question)
            facts = (*handoff.facts, Fact(name=SAID, value=answer, source="customer"))
            handoff = handoff.model_copy(update={"facts": facts})
        if report.paused:
            return Report(status="failed", reason=f"only a write tool can end in {report.status}")
        return report

    def _typed(self, fact: Fact) -> Any:
        """Values travel as JSON, so a model, date or Decimal is built again. What does not fit is passed as it is."""
        if adapter := self._types.get(fact.name):
            with suppress(ValidationError, PydanticUserError):
                return adapter.validate_python(fact.value)
        return fact.value

    async def _call(self, turn: Turn, handoff: Handoff) -> Report:
        handoff = handoff.model_copy(deep=True)  # or changing a list in place would change the journal's
        values = {f.name: self._typed(f) for f in handoff.facts if self.takes_any or f.name in self.parameters}
        values |= {self.handoff: handoff} if self.handoff else {}
        values |= {self._context: turn.context()} if self._context else {}
        await turn.bus.flush()
        limit = asyncio.timeout(turn.time_left())
        try:
            async with limit:
                result = await call(self.function, **values)
        except Escalate as error:
            return Report(status="escalated", reason=str(error))
        except TimeoutError:
            if limit.expired():
                raise OutOfBudget("the turn's time is used up; raise seconds") from None
            raise
        if isinstance(result, Report):
            return result.model_copy(update={"output": as_json(result.output)})
        report = finished(as_json(result))
        return report.model_copy(update={"output_from": self.name}) if isinstance(result, BaseModel) else report


def _adapter(hint: Any) -> TypeAdapter[Any] | None:
    with suppress(PydanticUserError):
        return TypeAdapter(hint)
    return None


def _is_handoff(annotation: Any) -> bool:
    return annotation is Handoff or (isinstance(annotation, str) and annotation.rpartition(".")[2] == "Handoff")


def finished(value: Any) -> Report:
    """A JSON value as a report."""
    if value is None or isinstance(value, str):
        return Report(status="done", text=value or "", output="" if value == "" else None)  # "" is not null
    return Report(status="done", text=readable(value), output=value)


async def ask(turn: Turn, path: str, worker: str, question: str) -> str | None:
    """The customer's answer, or None while the turn must wait for it."""
    if path not in turn.journal.answers:
        await turn.bus.publish(Asked(path=path, worker=worker, text=question))
    return turn.journal.answers[path]


def as_agent(given: Any, *, name: str = "", description: str = "", examples: Sequence[str] = ()) -> Agent:
    """A worker, flow, team or function as an agent. The options replace a function's own name and docstring."""
    if hasattr(given, "_as_worker"):
        given = given._as_worker()
    if hasattr(given, "handle") and not isinstance(given, type):
        agent: Agent = given
        return agent
    if isinstance(given, Tool | type) or not callable(given):
        raise ConfigError(f"{given!r} is not a worker. Use Worker(name, description, tools=[...]).")
    signature = Signature(given)
    function = Function(given, checked_name(name or signature.name), description or signature.description, examples)
    required = [p for p in function.parameters.values() if p.default is p.empty]
    if not function.handoff and required and required[0].annotation is required[0].empty:
        function.handoff = required.pop(0).name
        del function.parameters[function.handoff]
    if required:
        raise ConfigError(
            f"worker {function.name}: nothing fills its parameter {required[0].name!r}. A worker's function takes a "
            "Handoff, and optionally a Context. For a model to call it, put it in a Worker's tools."
        )
    return function
