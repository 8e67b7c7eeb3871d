"""A shorter prompt, for a provider that has refused one as longer than its context window."""

from collections.abc import Sequence
from dataclasses import replace

from multiagent.records.base import as_text
from multiagent.records.calls import Message
from multiagent.records.shorten import condense
from multiagent.runtime.references import References

OVERFLOW_LIMITS = (2000, 300)  # characters left to each long message after the first and the second overflow


def shorten_history(
    earlier: Sequence[Message],
    current: Sequence[Message],
    standing_blocks: Sequence[str],
    references: References,
    limit: int,
) -> list[Message]:
    """Merge the `earlier` handoffs into one message, and shorten each long message of the `current` one.

    No current message is dropped, so each call keeps its result. `standing_blocks` stay whole.
    """
    references.values.clear()
    messages = []
    if earlier:
        entries = [{message.role: message.text} for message in earlier if message.text]
        note = references.add_value(entries, len(as_text(entries)))
        standing = [block for block in standing_blocks if block not in current[0].text]
        text = "\n".join([*standing, f"Earlier messages, latest first: {condense(entries[::-1], limit)}", note])
        messages.append(Message("user", text, user_input=()))
    for index, message in enumerate(current):
        message_limit = limit if index else 4 * limit
        if message.role != "assistant" and len(message.text) > message_limit:
            note = references.add_value(message.text, len(message.text))
            # The request is at the end of a handoff, so that part must stay.
            head, tail = (message.text, "") if index else (message.text[:-limit], message.text[-limit:])
            text = "\n".join(filter(None, [condense(head, message_limit - len(tail)), note, tail]))
            message = replace(message, text=text)
        messages.append(message)
    return messages
