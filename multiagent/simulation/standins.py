"""What takes the place of a tool or a model during a trial."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, get_args

from multiagent.models import Model
from multiagent.models.backend import OnText
from multiagent.records.base import Json, digest, show_call
from multiagent.records.calls import Completion, Request, Usage
from multiagent.records.errors import ModelError, ToolError
from multiagent.records.results import Approver
from multiagent.simulation.faults import Faults, ToolKind, spoilt
from multiagent.simulation.matching import matches
from multiagent.simulation.stubs import Stub
from multiagent.tools import Context, Tool
from multiagent.tools.results import as_json


class StagedTool(Tool):
    """A tool with one trial's stubs and faults. `on_blocked` is given if it may not really run."""

    def __init__(
        self,
        tool: Tool,
        stubs: Sequence[Stub],
        faults: Faults,
        on_blocked: Callable[[str], None] | None,
        in_turn: Callable[[str], AbstractAsyncContextManager[None]] | None,
    ) -> None:
        vars(self).update(vars(tool), version=tool.version, full_version=tool.full_version if tool.writes else "")
        self._real, self._stubs, self._faults, self._on_blocked = tool, stubs, faults, on_blocked
        self._in_turn = in_turn
        self._used: set[int] = set()
        if stubs:
            self.options = tool.options.copy()
            self.options.pop("view", None)

    def _stub(self, values: Json, *, use: bool = False) -> Stub | None:
        fitting = [n for n, stub in enumerate(self._stubs) if matches(stub.when, as_json(values))]
        if not fitting:
            return None
        chosen = next((n for n in fitting if n not in self._used), fitting[-1])
        if use:
            self._used.add(chosen)
        return self._stubs[chosen]

    async def check(self, ctx: Context, values: Json) -> None:
        stub = self._stub(values)
        if stub and stub.refuses is not None:
            self._stub(values, use=True)
            stub.play()
        if not stub or stub.approval is None:
            await self._real.check(ctx, values)

    async def approver(self, ctx: Context, values: Json) -> Approver | None:
        if (stub := self._stub(values)) and stub.approval is not None:
            return stub.approval or None
        return await self._real.approver(ctx, values)

    async def describe(self, ctx: Context, values: Json) -> str:
        if (stub := self._stub(values)) and stub.approval is not None and callable(self.options.get("confirm")):
            return " ".join(show_call(self.name, as_json(values)).split())
        return await self._real.describe(ctx, values)

    async def run(self, ctx: Context, values: Json) -> Any:
        async with self._in_turn(digest(self.name, as_json(values))[:6]) if self._in_turn else nullcontext():
            return await self._run(ctx, values)

    async def _run(self, ctx: Context, values: Json) -> Any:
        kind = self._faults.strike("tool", self.name, as_json(values), get_args(ToolKind))
        if kind == "error":
            raise ToolError("The service is unavailable.")
        if stub := self._stub(values, use=True):
            result = stub.play()
        elif self._on_blocked:
            self._on_blocked(show_call(self.name, as_json(values)))
            raise ToolError("This is not allowed in a simulation.")
        else:
            result = await self._real.run(ctx, values)
        return spoilt(kind, result) if kind else result


class Canned(Model):
    """One model call whose outcome is known. It is metered and journalled like a real one."""

    def __init__(self, name: str, outcome: Completion | ModelError, cost: float | None = 0, **options: Any) -> None:
        super().__init__(**{"guided": False, "backoff": 0, **options})
        self.name = self.origin = name
        self._outcome, self._usage, self._cost = outcome, outcome.usage or Usage(), cost

    def input_bound(self, request: Request) -> int:
        return self._usage.input_tokens

    def output_caps(self, request: Request) -> tuple[int, int]:
        cap = max(self._usage.output_tokens, 1)
        return cap, cap

    def cost(self, usage: Usage) -> float | None:
        return self._cost

    def cost_bound(self, input_tokens: int, output_tokens: int) -> float | None:
        return self._cost

    async def send(self, request: Request, on_text: OnText) -> Completion:
        if isinstance(self._outcome, ModelError):
            raise self._outcome
        on_text(self._outcome.text)
        return self._outcome
