"""Classifies a customer's answer to confirmations: a model reads it, and code overrules a contradicted approval."""

import re
from collections.abc import Sequence

from pydantic_core import from_json

from multiagent.records.base import Json, as_text, leaves
from multiagent.records.calls import Message, Request
from multiagent.records.errors import ModelError, OutOfBudget
from multiagent.records.results import Approval
from multiagent.records.scene import CONFIRMATION_DECISIONS, ConfirmationDecision, ConfirmationQuestion
from multiagent.records.text import figures, identifiers, sentences, unfenced
from multiagent.runtime.context import Turn
from multiagent.runtime.model_calls import think
from multiagent.text.amounts import find_amounts, find_currencies, find_numbers, parse_number

RESPONSE_SCHEMA: Json = {
    "type": "object",
    "properties": {"decisions": {"type": "array", "items": {"type": "string", "enum": list(CONFIRMATION_DECISIONS)}}},
    "required": ["decisions"],
    "additionalProperties": False,
}


async def classify_confirmation(turn: Turn, approvals: Sequence[Approval]) -> list[ConfirmationDecision]:
    """What the customer's latest message decides for each of `approvals`."""
    message = turn.journal.messages[-1].text
    answers = {turn.crew.phrases.classify_short_answer(message, approval.text) for approval in approvals}
    if None not in answers:
        return ["approve" if answers == {"yes"} else "reject"] * len(approvals)
    decisions = await _request_decisions(turn, ConfirmationQuestion([a.text for a in approvals], message))
    if "approve" in decisions and _has_contradiction(turn, message, approvals):
        return ["change" if decision == "approve" else decision for decision in decisions]
    return decisions


async def _request_decisions(turn: Turn, question: ConfirmationQuestion) -> list[ConfirmationDecision]:
    """The call sees no history and no tool result, so text planted in those cannot approve anything."""
    actions = "\n".join(f"{number}. {text}" for number, text in enumerate(question.actions, 1))
    messages = [
        Message("system", turn.phrase("confirmation")),
        Message("user", f"Actions:\n{actions}\nThe customer's answer:\n{question.message}"),
    ]
    user_input = [*question.actions, question.message]
    request = Request(
        messages, settings=turn.crew.settings, output=RESPONSE_SCHEMA, confirmation=question, user_input=user_input
    )
    path = f"t{turn.journal.turn}/confirmation/{len(turn.journal.messages)}"
    try:
        completion = await think(turn, path, "confirmation", turn.crew.model, request)
        decisions: list[ConfirmationDecision] = list(from_json(unfenced(completion.text))["decisions"])
    except ModelError, OutOfBudget, ValueError, TypeError, KeyError:
        decisions = []
    is_valid = len(decisions) == len(question.actions) and all(d in CONFIRMATION_DECISIONS for d in decisions)
    return decisions if is_valid else ["unsure"] * len(question.actions)


def _has_contradiction(turn: Turn, message: str, approvals: Sequence[Approval]) -> bool:
    """Whether `message` has a currency, an amount or an identifier in place of the one that the actions have."""
    values = [value for approval in approvals for _, value in leaves(approval.arguments)]
    actions = "\n".join([*(approval.text for approval in approvals), *map(as_text, values)])
    if (currencies := find_currencies(actions)) and find_currencies(message) - currencies:
        return True
    open_questions, (_, last_reply) = _get_open_questions(turn), turn.bus.recap.exchanges[-2]
    parts = sentences(message)
    questions = "\n".join(part for part in parts if part.endswith(("?", "？")))
    statements = "\n".join(part for part in parts if not part.endswith(("?", "？")))
    # Beside an action with a quantity, a bare number may correct it, unless it answers a worker's question.
    has_quantity = find_amounts(actions) or any(type(value) in (int, float) for value in values)
    if has_quantity and not open_questions and find_numbers(statements) - find_numbers(actions):
        return True
    # A question may be about anything that the last reply said.
    return _has_other_value(statements, actions, open_questions) or _has_other_value(questions, actions, last_reply)


def _has_other_value(text: str, actions: str, context: str) -> bool:
    """Whether `text` has an amount, or an identifier like those of `actions`, that is not there or in `context`."""
    known = f"{actions}\n{context}"
    if find_numbers(actions) and set(map(parse_number, find_amounts(text))) - find_numbers(known):
        return True
    shapes = set(map(_get_shape, identifiers(actions)))
    return any(_get_shape(word) in shapes for word in identifiers(text) - figures(known))


def _get_open_questions(turn: Turn) -> str:
    """The workers' questions that the latest message answers too."""
    journal = turn.journal
    return "\n".join(question.text for question in journal.get_questions_after(journal.messages[-2].seq))


def _get_shape(identifier: str) -> str:
    """The same for A1001 and B22, which can be mistaken for each other. Plain numbers must be equally long."""
    if identifier.isdigit():
        return "0" * len(identifier)
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", identifier))
