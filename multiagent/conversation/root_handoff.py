"""Builds a turn's first handoff, from the customer's message and what the application and memory know."""

from multiagent.conversation.compaction import compact_if_full
from multiagent.records.events import Briefed
from multiagent.records.handoffs import Handoff
from multiagent.runtime.context import Turn


async def build_root_handoff(turn: Turn) -> Handoff:
    journal, state, path = turn.journal, turn.bus.recap, f"t{turn.journal.turn}"
    stored = journal.find(Briefed, path)
    if stored is None:
        await compact_if_full(turn, f"{path}/summary")
        message, now = journal.messages[0].text, turn.crew.clock()
        remembered = await turn.memory.recall(message, now.timestamp()) if turn.memory else []
        handoff = Handoff(
            id=path,
            worker="supervisor",
            goal=message,
            message=message,
            date=now.date().isoformat(),
            facts=(*state.caller.values(), *remembered),
            sole=True,
            direct=True,
        )
        pending, exchange_index = tuple(state.approvals), state.exchange_count - 1
        stored = Briefed(path=path, handoff=handoff, pending=pending, exchange_index=exchange_index)
        await turn.bus.publish(stored)
    turn.evidence.extend(stored.handoff.facts)
    turn.learn(sorted([*journal.messages, *journal.calls, *journal.hits], key=lambda event: event.seq))
    return stored.handoff
