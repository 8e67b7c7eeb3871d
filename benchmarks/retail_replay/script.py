"""Converts a recorded single-agent conversation to the customer messages and model decisions to replay."""

import gzip
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from benchmarks.tau_retail.team import DOMAINS
from multiagent.records.base import Json, leaves

RUNS_FILE = "strong_model_runs.jsonl.gz"
WRITE_OWNERS = {write.__name__: worker for worker, domain in DOMAINS.items() for write in domain.writes}


@dataclass(frozen=True, slots=True)
class RecordedCall:
    id: str
    name: str
    arguments: Json
    succeeded: bool
    known_values: frozenset[str]  # argument values that a customer message or tool result before the call contains


@dataclass(frozen=True, slots=True)
class Decision:
    text: str
    calls: tuple[RecordedCall, ...] = ()

    @property
    def owner(self) -> str | None:
        """The only worker that can make these calls, if one is a write."""
        return next((WRITE_OWNERS[call.name] for call in self.calls if call.name in WRITE_OWNERS), None)


@dataclass(frozen=True, slots=True)
class CustomerMessage:
    text: str
    answers_confirmation: bool = False


type ScriptItem = CustomerMessage | Decision


def load_successful_runs(directory: Path) -> list[Json]:
    with gzip.open(directory / RUNS_FILE, "rt", encoding="utf-8") as file:
        return [run for run in map(json.loads, file) if run["reward"] == 1]


def find_contained_values(values: Iterable[str], text: str) -> frozenset[str]:
    """Return the `values` that occur in `text` as whole words, in any letter case."""
    return frozenset(
        value for value in values if re.search(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", text, re.IGNORECASE)
    )


def build_script(messages: Sequence[Json], *, map_confirmations: bool) -> list[ScriptItem]:
    """Return the items to replay. The fixed greeting and the customer's final, unanswered message are omitted.

    With `map_confirmations`, a reply, the customer's answer and the write that directly follows become the write (with
    the reply as its text) and then the answer. That requires that the answer supplies none of the write's values.
    """
    results = {message["id"]: message["content"] for message in messages if message["role"] == "tool"}
    script: list[ScriptItem] = []
    sources: list[str] = []  # the customer messages and tool results so far
    for message in messages[1:-1]:
        if message["role"] != "assistant":
            sources.append(message["content"])
            script += [CustomerMessage(message["content"])] * (message["role"] == "user")
            continue
        calls = [_read_call(call, results[call["id"]], sources) for call in message.get("tool_calls") or ()]
        first_decision, *other_decisions = _split_by_owner(message.get("content") or "", calls)
        match script[-2:]:
            case [Decision(text=question, calls=()), CustomerMessage(text=answer)] if (
                map_confirmations and _was_confirmed(first_decision, "\n".join(sources[:-1]))
            ):
                script[-2:] = [replace(first_decision, text=question), CustomerMessage(answer, True)]
            case _:
                script.append(first_decision)
        script += other_decisions
    return script


def _read_call(call: Json, result: str, sources: Sequence[str]) -> RecordedCall:
    values = {str(value) for _, value in leaves(call["arguments"]) if value} if call["name"] in WRITE_OWNERS else ()
    known_values = find_contained_values(values, "\n".join(sources))
    return RecordedCall(call["id"], call["name"], call["arguments"], not result.startswith("Error: "), known_values)


def _split_by_owner(text: str, calls: Sequence[RecordedCall]) -> Iterator[Decision]:
    """Parallel writes that belong to different workers become consecutive decisions."""
    if len({WRITE_OWNERS[call.name] for call in calls if call.name in WRITE_OWNERS}) < 2:
        yield Decision(text, tuple(calls))
        return
    for index, (_, group) in enumerate(groupby(calls, lambda call: WRITE_OWNERS.get(call.name))):
        yield Decision("" if index else text, tuple(group))


def _was_confirmed(decision: Decision, text_before_answer: str) -> bool:
    writes = [call for call in decision.calls if call.name in WRITE_OWNERS]
    values = frozenset().union(*(call.known_values for call in writes))
    return any(call.succeeded for call in writes) and find_contained_values(values, text_before_answer) == values
