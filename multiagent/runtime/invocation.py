"""One tool call on its way from the model to its audit record."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any, Literal

from multiagent import logs
from multiagent.concurrency import call
from multiagent.records.base import Json
from multiagent.records.calls import ToolCall
from multiagent.records.errors import Escalate, ModelError, Refused, StoreError, ToolError
from multiagent.records.events import Thought, ToolEnd
from multiagent.records.results import Call, Outcome
from multiagent.runtime.context import Turn
from multiagent.tools import Context, Tool
from multiagent.tools.results import as_json


@dataclass(slots=True)
class Invocation:
    turn: Turn
    worker: str
    path: str
    call: ToolCall
    writes: bool = False
    key: str = ""
    text: str = ""
    approved_by: str | None = None
    flow_id: str = ""  # the outermost flow's handoff id, if a tool step makes the call instead of a model

    @property
    def scope(self) -> str:
        """The id of the handoff whose model or flow makes the call."""
        return self.flow_id or self.path.rpartition("/tool/")[0]

    def was_chosen_before(self, seq: int) -> bool:
        """Whether the model call that made this call ended before the event `seq`."""
        step_number = self.path.rpartition("/")[2].partition(".")[0]
        step = self.turn.journal.find(Thought, f"{self.scope}/model/{step_number}")
        return step is not None and not self.flow_id and step.seq < seq

    async def admitted(self, tool: Tool) -> bool:
        """Wait for a place under the tool's rate limit, but no longer than the tool itself may take."""
        if tool.limiter:
            try:
                release = await tool.limiter.acquire(0, min(self.turn.deadline, time.monotonic() + tool.timeout))
            except ModelError:
                return False
            await release(0)
        return True

    async def run(self, tool: Tool, context: Context, values: Json, seconds: float) -> Any:
        """The tool's result as JSON. What the tool raises passes through; a fault in showing its result does not."""
        async with asyncio.timeout(seconds):
            result = await tool.run(context, values)
        try:
            if secret := tool.options.get("secret"):  # first, since a view could rename a field or turn it into text
                result = as_json(result, secret)
            if "view" in tool.options:
                result = await call(tool.options["view"], result)
            result = as_json(result)
            changed = await self.turn.hook("after_tool", self.call, result)
            return result if changed is result else as_json(changed)
        except Refused as refusal:
            return self.turn.phrase("withheld", problem=refusal)
        except Exception as error:
            logs.fault("result_unreadable", error, tool=tool.name)
            return self.turn.phrase("unreadable")

    async def end(
        self, outcome: Outcome, result: Any, cue: Literal["ask", "retry", "escalate"] | None = None
    ) -> ToolEnd:
        record = Call(
            worker=self.worker,
            tool=self.call.name,
            arguments=self.call.arguments,
            outcome=outcome,
            result=result,
            writes=self.writes,
            text=self.text,
            key=self.key,
            approved_by=self.approved_by,
        )
        event = ToolEnd(path=self.path, user=self.turn.user, call=record, cue=cue)
        await self.turn.bus.publish(event)
        self.turn.learn([event])
        return event

    async def refuse(self, phrase: str, **values: Any) -> ToolEnd:
        cue: Literal["ask"] | None = "ask" if phrase in ("ungrounded", "other_kind") else None
        return await self.end("refused", self.turn.phrase(phrase, **values), cue)

    async def fail(self, outcome: Outcome, error: Exception) -> ToolEnd:
        """Only a ToolError's text is meant for the model. Any other may hold internals, and goes to the log."""
        if isinstance(error, StoreError):
            raise error
        if isinstance(error, ToolError):
            text = self.turn.phrase("tool_error", problem=error)
            return await self.end(outcome, text, "escalate" if isinstance(error, Escalate) else None)
        logs.fault("tool_failed", error, tool=self.call.name)
        return await self.end(
            outcome, self.turn.phrase("tool_timeout" if isinstance(error, TimeoutError) else "tool_failed")
        )
