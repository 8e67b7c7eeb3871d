"""What `read_more` can read: the whole of each text that an agent's prompt has in shortened form."""

from typing import Any

from multiagent.records.errors import ToolError
from multiagent.records.events import Briefed, Cached, Done, HandedOff, OperatorSaid, Released, Said, ToolEnd
from multiagent.runtime.context import Turn

CONVERSATION = "conversation"
_TRANSCRIPT_TYPES = ("message", "done", "released", "operator", "tool_end")


class References:
    """One agent's labels. It can read only what it was given a label for."""

    def __init__(self, turn: Turn, agent: str) -> None:
        self._turn, self._agent = turn, agent
        self.seqs: dict[str, int] = {}  # stored with the history
        self.values: dict[str, Any] = {}  # for this run of the handoff only

    def __bool__(self) -> bool:
        return bool(self.seqs or self.values)

    def add_event(self, seq: int, size: int, label: str = "") -> str:
        """Make an event readable, and return the note that tells the model how."""
        label = label or f"f{len(self.seqs) + 1}"
        self.seqs[label] = seq
        return self._turn.phrase("shortened", size=size, result=label)

    def add_value(self, value: Any, size: int) -> str:
        label = f"m{len(self.values) + 1}"
        self.values[label] = value
        return self._turn.phrase("shortened", size=size, result=label)

    def add_conversation(self) -> str:
        self.seqs[CONVERSATION] = 0
        return self._turn.phrase("compacted", result=CONVERSATION)

    async def read_value(self, label: str) -> Any:
        if label in self.values:
            return self.values[label]
        if label not in self.seqs:
            raise ToolError(f"you have no result {label}. You have: {', '.join([*self.seqs, *self.values])}")
        if label == CONVERSATION:
            return await self._read_conversation()
        match (await self._turn.load_events([self.seqs[label]]))[self.seqs[label]]:
            case ToolEnd(call=call):
                return call.result
            case Cached(facts=facts):
                return [{fact.name: fact.value} for fact in facts]
            case HandedOff(handoff=handoff) | Briefed(handoff=handoff):
                goals = [handoff.goal] * (handoff.goal != handoff.message)
                return [handoff.message, *goals, *({fact.name: fact.value} for fact in handoff.facts)]
            case Said(text=text):
                return text

    async def _read_conversation(self) -> list[dict[str, Any]]:
        """What the customer said and saw, and the results of this agent's tools."""
        bus, crew = self._turn.bus, self._turn.crew
        entries: list[dict[str, Any]] = []
        for event in await bus.store.events(bus.lease.row, types=_TRANSCRIPT_TYPES):
            match event:
                case Said():
                    entries.append({"customer": event.text})
                case Done(held=False) | Released():
                    entries.append({"team": event.result.reply})
                case OperatorSaid():
                    entries.append({"team": event.text})
                case ToolEnd(call=call) if call.informs and crew.can_read_result(self._agent, call.worker, call.tool):
                    entries.append({call.fact.name: call.result})
        return entries
