"""Bounds every prompt of a conversation in one step, once any of them has reached its threshold."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, takewhile

from multiagent.records.base import clip
from multiagent.records.calls import Message, Request
from multiagent.records.errors import ModelError, OutOfBudget
from multiagent.records.events import Summarised
from multiagent.records.handoffs import EARLIER, REPLIED_EARLIER, Fact
from multiagent.records.shorten import condense
from multiagent.records.text import figure_sentences
from multiagent.runtime.context import Turn
from multiagent.runtime.context_limits import (
    MESSAGE_BYTES,
    MIN_HISTORY_BYTES,
    count_bytes,
    get_history_limit,
    get_message_limit,
)
from multiagent.runtime.model_calls import think

KEPT_SHARE = 6  # the latest exchanges, the latest results and the pinned sentences each get a sixth of the threshold
FORCED_FILL = 2  # from here on, compaction does not wait for a summary call that succeeds
SUMMARY_LIMIT, SENTENCE_LIMIT = 2400, 200  # characters


async def compact_if_full(turn: Turn, path: str) -> None:
    state = turn.bus.recap
    exchange_sizes = [count_bytes(*exchange) + MESSAGE_BYTES for exchange in state.exchanges[:-1]]
    result_sizes = [result.size + MESSAGE_BYTES for _, result in state.get_results() if not result.is_shortened]
    shared_size = sum(exchange_sizes) + sum(result_sizes)  # the most that a worker with no history is given
    fill = max((history.fill for history in state.histories.values()), default=0)
    if (fill < 1 and shared_size < MIN_HISTORY_BYTES) or turn.journal.find(Summarised, path):
        return
    limit = get_history_limit(turn.crew.outside.model(turn.crew.model), turn.crew.budget)
    if (fill := max(fill, shared_size / limit)) < 1:
        return
    # A worker's model may have a smaller window than the team's.
    share = min(limit, max(int(shared_size / fill), MIN_HISTORY_BYTES)) // KEPT_SHARE
    kept_count = max(_count_fitting(reversed(exchange_sizes), share), 1)  # the next message may refer to the last reply
    retired = state.exchanges[: max(len(exchange_sizes) - kept_count, 0)]
    summary = await _request_summary(turn, path, retired) if retired else state.summary
    if summary is None and fill < FORCED_FILL:
        return
    event = Summarised(
        path=path,
        text=summary or state.summary,
        exchanges=len(retired),
        pinned=_pin_sentences(state.pinned_facts, retired, share),
        result_count=_count_fitting(reversed(result_sizes), share),
    )
    await turn.bus.publish(event)


def _count_fitting(sizes: Iterable[int], limit: int) -> int:
    return sum(1 for _ in takewhile(lambda total: total <= limit, accumulate(sizes)))


def _pin_sentences(pinned: Sequence[Fact], retired: Sequence[tuple[str, str]], byte_limit: int) -> tuple[Fact, ...]:
    """The sentences that hold a figure, verbatim. If they do not all fit, the earliest and the latest stay."""
    facts = {fact.value: fact for fact in pinned}
    for message, reply in retired:
        for text in (clip(sentence, SENTENCE_LIMIT) for sentence in figure_sentences(message)):
            facts.setdefault(text, Fact(name=EARLIER, value=text, source="customer"))
        for text in (clip(sentence, SENTENCE_LIMIT) for sentence in figure_sentences(reply)):
            facts.setdefault(text, Fact(name=REPLIED_EARLIER, value=text, source="report"))
    sizes, ordered = [count_bytes(text) + MESSAGE_BYTES for text in facts], list(facts.values())
    earliest_count = _count_fitting(sizes, byte_limit // 2)  # people start by saying who they are and what it is about
    latest_count = _count_fitting(reversed(sizes[earliest_count:]), byte_limit // 2)
    return (*ordered[:earliest_count], *ordered[len(ordered) - latest_count :])


async def _request_summary(turn: Turn, path: str, retired: Sequence[tuple[str, str]]) -> str | None:
    """None if the call fails."""
    model, previous = turn.crew.model, turn.bus.recap.summary
    lines = [f"Customer: {message}\nTeam: {reply}" for message, reply in retired]
    limit = get_message_limit(turn.crew.outside.model(model), turn.crew.budget)
    if (size := count_bytes(*lines)) > limit:
        lines = [condense(line, max(len(line) * limit // size, SENTENCE_LIMIT)) for line in lines]
    messages = [Message("system", turn.phrase("summarise")), Message("user", "\n".join([previous, *lines]).strip())]
    request = Request(messages, user_input=[previous, *(message for message, _ in retired)])
    try:
        completion = await think(turn, path, "summary", model, request)
    except ModelError, OutOfBudget:
        return None
    return clip(completion.text.strip(), SUMMARY_LIMIT)
