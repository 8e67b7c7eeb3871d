"""How much of a conversation a prompt may hold, derived from the model's context window and the turn's budget."""

from multiagent.budget import Budget
from multiagent.models import Model
from multiagent.records.base import as_text
from multiagent.records.calls import Message

# Sizes are UTF-8 bytes. Prose has about four to a token, and JSON and Chinese about three.
BYTES_PER_TOKEN = 3
ROUNDS_AT_THRESHOLD = 25  # a turn can make this many calls with a full history
MESSAGE_BYTES = 24  # what a chat template adds to a message or a call
MIN_HISTORY_BYTES = 8000
MIN_MESSAGE_BYTES = 4000


def get_history_limit(model: Model, budget: Budget, prefix_bytes: int = 0) -> int:
    """The compaction threshold. It leaves half of the window after the system prompt and tools to the next turn."""
    window_share = (model.context_window * BYTES_PER_TOKEN - prefix_bytes) // 2
    return max(min(window_share, budget.tokens * BYTES_PER_TOKEN // ROUNDS_AT_THRESHOLD), MIN_HISTORY_BYTES)


def get_message_limit(model: Model, budget: Budget) -> int:
    """The size of the largest handoff that is shown whole. New input is reserved at one token a byte."""
    return max(min(model.context_window * BYTES_PER_TOKEN, budget.tokens) // 2, MIN_MESSAGE_BYTES)


def count_bytes(*texts: str) -> int:
    return len("".join(texts).encode(errors="replace"))


def measure_message(message: Message) -> int:
    size = count_bytes(message.text) + MESSAGE_BYTES
    if completion := message.completion:
        size += sum(len(as_text(call.arguments)) + MESSAGE_BYTES for call in completion.tool_calls)
        size += completion.usage.reasoning_tokens * BYTES_PER_TOKEN  # reasoning returns as input
    return size
