"""Extract a missing argument from the customer's messages, in a call that sees nothing else.

Among tools, results and its own earlier calls, a small model loses a value that was given several messages ago.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

from multiagent.models.constrained import prompts
from multiagent.models.constrained.conversion import convert_value
from multiagent.models.constrained.grammar import GrammarBuilder, relax_schema
from multiagent.models.constrained.guesses import has_source, is_null_likely
from multiagent.models.constrained.retention import find_newer_values
from multiagent.models.constrained.session import Session, Step, get_customer_text, get_state, parse_json
from multiagent.records.base import Json, as_text
from multiagent.records.scene import ToolSpec

MAX_MESSAGES = 12
MAX_VALUE_TOKENS = 64
MIN_VALUE_PROBABILITY = 0.55  # of each token; below this, most values belong to another argument


async def extract_values(session: Session, tool: ToolSpec, names: Sequence[str], values: Json) -> Json:
    """Return the value of each of `names` that the customer has given. `values` holds the other arguments."""
    messages = _get_open_messages(session)
    extracted: Json = {}
    # With one message, nothing has confused the call. An identifier may be in a result, and is looked up instead.
    for name in (name for name in names if len(messages) > 1 and name not in tool.identifiers):
        used_values = [*values.values(), *extracted.values()]
        value = await _extract_value(session, tool, name, messages)
        # Asked for a return date, the model may repeat the departure date, which the last message alone may lack.
        if value is not None and value in used_values and name in session.get_asked_names():
            value = await _extract_value(session, tool, name, messages[-1:])
        if value is not None and value not in used_values:
            extracted[name] = value
    return extracted | find_newer_values(session, tool, extracted, extracted)


async def extract_changes(session: Session, tool: ToolSpec, names: Sequence[str]) -> Json:
    """Return the value of each of `names` that the customer's last message gives."""
    messages = _get_open_messages(session)[-1:]
    values = {name: await _extract_value(session, tool, name, messages) for name in names}
    return {name: value for name, value in values.items() if value is not None}


async def _extract_value(session: Session, tool: ToolSpec, name: str, messages: Sequence[str]) -> Any:
    spelling = await _extract_spelling(session, tool, name, messages)
    source_text = as_text(spelling).replace(":00 ", " ")  # the model writes "9:00 AM" for "9 am"
    if spelling is None or not has_source(session, source_text, name):
        return None
    return await convert_value(session, tool, name, spelling)


def _get_open_messages(session: Session) -> list[str]:
    """Return the customer's messages since the last write, but none of an earlier day, when "tomorrow" differed."""
    today, texts = session.get_today().isoformat(), []
    for message in session.get_history_since_write():
        if text := get_customer_text(message):
            texts.append(text)
        elif get_state(message).get("today", today) != today:
            texts.clear()
    return texts[-MAX_MESSAGES:]


async def _extract_spelling(session: Session, tool: ToolSpec, name: str, messages: Sequence[str]) -> Any:
    """Return the last value that `messages` give for the argument `name`, or None if no value is likely."""
    schema = tool.parameters.get("properties", {}).get(name)
    description = schema.get("description", tool.description) if isinstance(schema, dict) else tool.description
    builder = GrammarBuilder()
    completion = await session.generate_isolated(
        _build_examples(),
        prompts.escape_tool_tags(prompts.format_extraction(messages, name, description)),
        MAX_VALUE_TOKENS,
        grammar=builder.build_grammar(builder.add_argument_value(schema, tool.parameters)),
        schema=relax_schema(schema) | {"$defs": tool.parameters.get("$defs", {})},
    )
    # The quotes come from the grammar, and the last token ends the text.
    logprobs = [token.logprob for token in completion.logprobs if token.text.strip('" \n')]
    is_likely = math.exp(min(logprobs, default=-math.inf)) >= MIN_VALUE_PROBABILITY
    return parse_json(completion.text) if is_likely and not is_null_likely(completion.logprobs[0]) else None


def _build_examples() -> list[Step]:
    steps: list[Step] = [("system", prompts.EXTRACTION_PROMPT)]
    for messages, *arguments in prompts.EXTRACTION_EXAMPLES:
        for index, (name, description, value) in enumerate(arguments):
            question = prompts.format_extraction(messages if index == 0 else (), name, description)
            steps += [("user", question), ("assistant", json.dumps(value))]
    return steps
