"""Compare a decoded call with the worker's earlier calls.

A small model drops arguments when it repeats a call, and favours the first of several values that a customer gave.
"""

import re
from collections.abc import Container, Sequence
from typing import Any

from multiagent.models.constrained.dates import ISO_DATE
from multiagent.models.constrained.session import Session, get_customer_text
from multiagent.records.base import Json, as_text
from multiagent.records.calls import Message, ToolCall
from multiagent.records.scene import ToolSpec
from multiagent.records.text import words

NUMBER = re.compile(r"[1-9]\d*")


def get_retained_values(session: Session, call: ToolCall, unlikely_names: Container[str]) -> Json:
    """Return the values from before the last question that `call` omits, or changes without cause."""
    asked_call = session.get_asked_call()
    earlier = asked_call.arguments if asked_call and asked_call.name == call.name else {}
    answer = session.get_history()[-1:]
    return {
        name: value
        for name, value in earlier.items()
        if value is not None
        and (name not in call.arguments or (name in unlikely_names and not _is_mentioned(call.arguments[name], answer)))
    }


def find_newer_values(session: Session, tool: ToolSpec, spellings: Json, values: Json) -> Json:
    """For each of `values` that a later call replaced and the customer has not repeated, return the replacement.

    Identifiers are left out, since a customer often looks at several records and then acts on the first.
    """
    history, newer = session.get_history_since_write(), {}
    for name in values.keys() - set(tool.identifiers):
        used_values, messages, start = [], history, 0
        for index, message in enumerate(history):
            if get_customer_text(message):
                start = index
            if message.call and not message.failed and message.call.arguments.get(name) is not None:
                used_values.append(message.call.arguments[name])
                messages = history[start:]  # from the request for this call, which may also ask for other values
        is_replaced = values[name] in used_values and values[name] != used_values[-1]
        if is_replaced and not _is_mentioned(spellings[name], messages):
            newer[name] = used_values[-1]
    return newer


def find_computed_dates(session: Session, spellings: Json, values: Json) -> list[str]:
    """Return the names of the dates whose day is in no message or result. The model counted it, which it cannot do."""
    history = session.get_history()
    results = "\n".join(message.text for message in history if message.role == "tool")
    return [
        name
        for name, value in values.items()
        if ISO_DATE.fullmatch(as_text(value))
        and NUMBER.search(spellings[name])
        and not (value in results or _is_mentioned(spellings[name], history))
    ]


def _is_mentioned(value: Any, messages: Sequence[Message]) -> bool:
    """Whether the customer wrote in `messages` a number of `value` or, if it has none, a word of it."""
    text = "\n".join(map(get_customer_text, messages))
    spelling = as_text(value)
    if numbers := NUMBER.findall(spelling[-2:] if ISO_DATE.fullmatch(spelling) else spelling):  # of a date, its day
        return not set(numbers).isdisjoint(NUMBER.findall(text))
    return not set(words(spelling)).isdisjoint(words(text))
