"""Classify a customer's answer to confirmations, with one short choice for each action."""

import json

from multiagent.models.constrained import prompts
from multiagent.models.constrained.grammar import join_alternatives, quote_literal
from multiagent.models.constrained.session import Session, Step
from multiagent.records.calls import Completion
from multiagent.records.scene import ConfirmationDecision, ConfirmationQuestion

DECISIONS: dict[str, ConfirmationDecision] = {
    "yes, nothing": "approve",
    "yes, question": "approve",
    "yes, detail": "change",
    "no, nothing": "reject",
    "no, question": "reject",
    "no, detail": "change",
    "unclear, nothing": "change",  # often a correction, which a later yes to the same action would lose
    "unclear, question": "change",
    "unclear, detail": "change",
}
MIN_YES_PROBABILITY = 0.8  # a less likely yes makes the runtime ask again
MAX_DETAIL_PROBABILITY = 0.45  # above this, the worker reads the answer and proposes the action again
MAX_LABEL_TOKENS = 12


async def classify_answer(session: Session, question: ConfirmationQuestion) -> Completion:
    decisions = [await _classify_action(session, action, question.message) for action in question.actions]
    if len(decisions) > 1:  # each action was labelled alone, so "Yes to the first" would approve them all
        decisions = ["unsure" if decision == "approve" else decision for decision in decisions]
    return Completion(text=json.dumps({"decisions": decisions}))


async def _classify_action(session: Session, action: str, answer: str) -> ConfirmationDecision:
    examples: list[Step] = [("system", prompts.CONFIRMATION_PROMPT)]
    for example_action, example_answer, label in prompts.CONFIRMATION_EXAMPLES:
        examples += [_format_question(example_action, example_answer), ("assistant", label)]
    session.set_prompt([examples], [_format_question(action, answer)])
    grammar = f"root ::= {join_alternatives(map(quote_literal, DECISIONS))}"
    schema = {"type": "string", "enum": list(DECISIONS)}
    completion = await session.generate_choice(grammar, schema, MAX_LABEL_TOKENS, logprobs=True)
    decision = DECISIONS.get(completion.text.strip().strip('"'), "unsure")
    if decision != "approve" or not completion.logprobs:
        return decision
    if session.get_token_probability("detail") > MAX_DETAIL_PROBABILITY:
        return "change"
    return "approve" if session.get_token_probability("yes") >= MIN_YES_PROBABILITY else "unsure"


def _format_question(action: str, answer: str) -> Step:
    return "user", prompts.CONFIRMATION_QUESTION.format(action=action, answer=answer)
