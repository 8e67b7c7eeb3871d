"""The agents behind steps that call a tool or ask the customer."""

from collections.abc import Collection, Sequence
from typing import Any

from multiagent.agents.calls import use
from multiagent.agents.function import ask, finished
from multiagent.agents.worker import permitted
from multiagent.records.base import as_text
from multiagent.records.calls import ToolCall
from multiagent.records.errors import ConfigError
from multiagent.records.events import Routed, Thought, ToolEnd
from multiagent.records.handoffs import Handoff, Report
from multiagent.records.scene import Card
from multiagent.runtime.context import Turn
from multiagent.tools import Tool, Toolset

MAX_ASKS = 3  # for one confirmation


class ToolUse:
    """Calls one tool, with the handoff's facts as its arguments."""

    def __init__(self, name: str, source: Tool | Toolset, arguments: Collection[str]) -> None:
        self.name, self.source, self.arguments = name, source, arguments
        self.tool = source if isinstance(source, Tool) else None
        self.card = Card(name, "", tools=[self.tool.spec] if self.tool else [])
        self.version = f"{self.tool.name} {self.tool.version}" if self.tool else name

    def parts(self) -> Sequence[Any]:
        return [self.source]

    async def handle(self, turn: Turn, handoff: Handoff) -> Report:
        tools = [self.source] if isinstance(self.source, Tool) else await self.source.tools()
        if len(tools) != 1:
            raise ConfigError(f"step {self.name} calls one tool, and its server offers {len(tools)}. Use only(NAME).")
        facts = [fact for fact in handoff.facts if fact.name in self.arguments]
        call = ToolCall(name=tools[0].name, arguments={fact.name: fact.value for fact in facts})
        vouched = [fact.name for fact in facts if fact.source not in ("report", "assumption")]
        allowed = permitted({call.name: tools[0]}, turn)
        for number in range(1, MAX_ASKS + 1):
            end = await use(turn, self.name, f"{handoff.id}/tool/{number}", allowed, call, vouched, turn.flow_id)
            if isinstance(end, Report):
                return end
            # After an unclear answer a supervisor would read it. With none, all that can be done is to ask again.
            if (end.call.outcome, end.cue) != ("rejected", "retry") or _supervised(turn):
                break
        assert isinstance(end, ToolEnd)
        record = end.call
        if record.outcome == "ok" or (record.outcome == "repeated" and record.key in turn.journal.written):
            return finished(record.result)
        reason = f"{call.name}: {as_text(record.result)}"
        if end.cue == "escalate":
            return Report(status="escalated", reason=reason)
        return Report(status="declined" if record.outcome in ("rejected", "repeated") else "failed", reason=reason)


def _supervised(turn: Turn) -> bool:
    top = f"t{turn.journal.turn}"
    return bool(turn.journal.find(Routed, top) or turn.journal.find(Thought, f"{top}/model/1"))


class Question:
    """Asks the customer the handoff's goal, and reports the answer."""

    def __init__(self, name: str) -> None:
        self.name = self.version = name
        self.card = Card(name, "")

    def parts(self) -> Sequence[Any]:
        return ()

    async def handle(self, turn: Turn, handoff: Handoff) -> Report:
        answer = await ask(turn, f"{handoff.id}/question/1", self.name, handoff.goal)
        return Report(status="needs_input", text=handoff.goal) if answer is None else finished(answer)
