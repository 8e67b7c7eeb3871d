"""Checks on a report or a reply, which send it back with the reason."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from multiagent.agents.texts import listed
from multiagent.concurrency import call
from multiagent.models import Model
from multiagent.records.base import as_text, leaves
from multiagent.records.calls import Message, Request
from multiagent.records.errors import ConfigError
from multiagent.records.events import Reviewed
from multiagent.records.handoffs import Fact, Handoff
from multiagent.records.shorten import condense
from multiagent.records.text import figures, unfenced
from multiagent.runtime.context import Turn
from multiagent.runtime.model_calls import think
from multiagent.text.amounts import AMOUNT, find_amounts, find_numbers, parse_number

VERDICT = {
    "type": "object",
    "properties": {"pass": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["pass", "reason"],
    "additionalProperties": False,
}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_COUNT = re.compile(r"[\d.]{1,4}[^\W\d]*")  # 3, 14th, 30day, 2027


@dataclass(frozen=True, slots=True)
class Draft:
    """What a check gets. It returns None to pass, or the reason for sending the draft back."""

    text: str
    output: Any
    handoff: Handoff
    facts: Sequence[Fact]  # all that the customer, the caller, tools and the team's own rules have said
    user: str | None


class Reviewer:
    """A check by a model, paid for from the turn's budget. An answer that it cannot read does not pass."""

    def __init__(self, criteria: str, *, model: str | Model | None = None) -> None:
        self.criteria = criteria
        self.model = Model(model) if isinstance(model, str) else model

    def parts(self) -> list[Model]:
        return [self.model] if self.model else []

    async def judge(self, turn: Turn, path: str, draft: Draft) -> str | None:
        known = condense([str(fact) for fact in reversed(draft.facts)], 6000)
        case = f"Known: {known}\nCustomer: {draft.handoff.message}\nDraft: {draft.text}"
        messages = [Message("system", turn.phrase("reviewer", criteria=self.criteria)), Message("user", case)]
        request = Request(messages, output=VERDICT, user_input=[self.criteria, draft.handoff.message, draft.text])
        answer = await think(turn, path, "reviewer", self.model or turn.crew.model, request)
        try:
            verdict = from_json(unfenced(answer.text))
            return None if verdict["pass"] is True else str(verdict.get("reason") or self.criteria)
        except ValueError, TypeError, KeyError:
            return self.criteria


Check = Callable[[Draft], Any] | Reviewer


def checks(review: Check | Sequence[Check]) -> tuple[Check, ...]:
    given = tuple(listed(review))
    for check in given:
        if not callable(check) and not isinstance(check, Reviewer):
            raise ConfigError(f"review takes functions and Reviewer(criteria), not {check!r}")
    return given


def sourced(draft: Draft) -> str | None:
    """Send back a draft that holds an identifier or an amount that nobody gave."""
    texts = [f"{' '.join(keys)} {as_text(leaf)}" for fact in draft.facts for keys, leaf in leaves(fact.value)]
    known = "\n".join([*texts, draft.handoff.date])
    numbers = find_numbers(known)
    missing = [amount for amount in find_amounts(draft.text) if parse_number(amount) not in numbers]
    rest = _DATE.sub(" ", AMOUNT.sub(" ", draft.text))
    missing += sorted(word.upper() for word in figures(rest) - figures(known) if not _COUNT.fullmatch(word))
    return f"these have no source: {', '.join(missing)}" if missing else None


async def objection(
    turn: Turn, path: str, review: Sequence[Check], handoff: Handoff, text: str, output: Any = None
) -> str | None:
    """The first check's reason against the text, if any has one."""
    for number, check in enumerate(review):
        where = f"{path}.{number}"
        stored = turn.journal.find(Reviewed, where)
        if stored is None:
            if (id(check), text) in turn.passed:  # a sole worker's report is checked again as the reply
                continue
            await turn.load_earlier_evidence()
            rules = (Fact(name="rule", value=rule, source="caller") for rule in handoff.constraints)
            draft = Draft(text, output, handoff, [*rules, *turn.evidence.facts()], turn.user)
            found = await (check.judge(turn, where, draft) if isinstance(check, Reviewer) else call(check, draft))
            problem = "" if found is None or found is True else found if isinstance(found, str) else "it failed a check"
            await turn.bus.publish(stored := Reviewed(path=where, problem=problem))
        if stored.problem:
            return stored.problem
        turn.passed.add((id(check), text))
    return None
