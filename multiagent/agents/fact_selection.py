"""The earlier messages, replies and tool results that an agent has not seen."""

from collections.abc import Collection

from multiagent.records.handoffs import Fact, Handoff, Report
from multiagent.records.shorten import RESULT_LIMIT, fit
from multiagent.runtime.context import Turn
from multiagent.state.conversation import HistoryIndex, hash_result

SHORTENED_RESULT_LIMIT = 300  # characters of a result from before the last compaction


async def select_unseen_facts(turn: Turn, worker: str, message: str, dependency_ids: Collection[str]) -> list[Fact]:
    """What `worker` lacks: the transcript up to `message`, and the results of its tools and of its dependencies."""
    state, key = turn.bus.recap, turn.get_history_key(worker)
    history = state.histories.get(key or "") or HistoryIndex()
    # Results of this turn come only from dependencies, so that no prompt depends on the timing of parallel workers.
    facts = {hash_result(fact): fact for id in dependency_ids for fact in get_handoff_results(turn, id)}
    facts = {key: fact for key, fact in facts.items() if key not in history.result_keys}
    first_seq = turn.journal.messages[0].seq
    unseen = [
        (key, result)
        for key, result in state.get_results()
        if result.seq < first_seq
        and key not in history.result_keys
        and key not in facts
        and turn.crew.can_read_result(worker, result.worker, result.tool)
    ]
    earlier = [
        _shorten_fact(fact, result.seq, SHORTENED_RESULT_LIMIT if result.is_shortened else RESULT_LIMIT)
        for fact, (_, result) in zip(await turn.load_results(unseen), unseen, strict=True)
    ]
    end_index = state.exchange_count - (state.exchanges[-1][0] == message)
    return [*state.get_transcript_facts(history.exchange_count, end_index), *earlier, *facts.values()]


def get_handoff_results(turn: Turn, handoff_id: str) -> list[Fact]:
    """The tool results of a handoff of this turn, and of those inside it."""
    return [_shorten_fact(fact, seq, RESULT_LIMIT) for seq, fact in turn.journal.get_results_under(handoff_id)]


def get_report_facts(handoff: Handoff, report: Report) -> list[Fact]:
    return [Fact(name=handoff.worker, value=report.content, source="report")] if report.status == "done" else []


def _shorten_fact(fact: Fact, seq: int, limit: int) -> Fact:
    value = fit(fact.value, limit)
    return fact if value is fact.value else fact.model_copy(update={"value": value, "seq": seq})
