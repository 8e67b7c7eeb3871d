"""Compares a model's text for the customer with what the journal says happened."""

from collections.abc import Iterable

from multiagent.nlp.action_claims import has_action_claim, is_about_write, may_claim_action
from multiagent.records.base import as_text
from multiagent.records.events import Cached, Thought
from multiagent.records.scene import REMEMBER, WITHDRAW
from multiagent.records.text import figures, folded, identifiers, occurs, sentences, words
from multiagent.runtime.context import Turn
from multiagent.text.amounts import find_amounts, find_numbers, parse_number


async def has_unsupported_action_claim(turn: Turn, text: str) -> bool:
    """Whether `text` seems to report a write that no tool made."""
    receipt_label = turn.phrase("done", action="\0").partition("\0")[0]  # a model copies this from earlier replies
    has_receipt = bool(receipt_label) and f"\n{receipt_label}" in f"\n{text}"
    if not turn.crew.has_tools or not (has_receipt or may_claim_action(text)) or _may_have_acted(turn):
        return False
    if has_receipt:
        return True
    state = turn.bus.recap
    message, writes = turn.journal.messages[-1].text, [" ".join(write) for write in state.recent_writes]
    rest = "\n".join(part for part in sentences(text) if not any(is_about_write(part, message, w) for w in writes))
    request = "\n".join(exchange[0] for exchange in state.exchanges[-2:])
    if not has_action_claim(rest, request, turn.evidence.facts()):
        return False
    await turn.load_earlier_evidence()
    return has_action_claim(rest, request, turn.evidence.facts())


def _may_have_acted(turn: Turn) -> bool:
    journal = turn.journal
    if journal.written or any(e.call.outcome == "ok" and e.call.tool in (REMEMBER, WITHDRAW) for e in journal.calls):
        return True
    # The application's own function may have acted without a tool.
    parents = {handoff.id.rpartition("/")[0] for handoff in journal.handoffs}
    return not all(
        id in parents or journal.calls_under(id) or journal.find(Thought, f"{id}/model/1") or journal.find(Cached, id)
        for id in (handoff.id for handoff in journal.handoffs)
    )


def format_false_claim_message(turn: Turn) -> str:
    message_seq = turn.journal.messages[-1].seq
    # Told to make a change that has just been refused, a model promises to make it.
    if failed := [
        end.call for end in turn.journal.calls if end.seq > message_seq and end.call.key and not end.call.informs
    ]:
        return turn.phrase("failed_write_claim", tool=failed[-1].tool, result=as_text(failed[-1].result))
    return turn.phrase("false_claim", writes="; ".join(text for text, _ in turn.bus.recap.recent_writes) or "none")


def find_only_named_worker(text: str, worker_names: Iterable[str]) -> str | None:
    """The one worker that `text` names. A reply that lists what the team can do names several."""
    normalized = folded(text)
    named = [name for name in worker_names if (phrase := words(name.replace("_", " "))) and occurs(phrase, normalized)]
    return named[0] if len(named) == 1 else None


def omits_all_figures(text: str, reports: Iterable[str]) -> bool:
    """Whether the reports hold identifiers or amounts, and `text` holds none of them."""
    source = "\n".join(reports)
    expected_ids, expected_amounts = identifiers(source), set(map(parse_number, find_amounts(source)))
    has_any = expected_ids & figures(text) or expected_amounts & find_numbers(text)
    return bool(expected_ids or expected_amounts) and not has_any
