"""Counts the input tokens and cost of Chat Completions bodies. The team and the single agent get the same rules."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from multiagent.records.base import Json, as_text

CACHE_READ_PRICE = 0.1  # relative to an uncached input token
MIN_CACHED_TOKENS = 1024
SHARED_SEGMENT_COUNT = 2  # the tools and the system message
MESSAGE_OVERHEAD_TOKENS = 3
# The pre-tokenizer of byte-pair encodings: a word, up to three digits, a run of punctuation, or white space.
TOKEN = re.compile(r"(?:[^\r\n\w]|_)?[^\W\d_]+|\d{1,3}| ?(?:[^\s\w]|_)+[\r\n]*|\s+")


@lru_cache(maxsize=4096)
def count_tokens(segment: str) -> int:
    return len(TOKEN.findall(segment)) + MESSAGE_OVERHEAD_TOKENS


def split_segments(body: Json) -> tuple[str, ...]:
    """Return the prompt in cache order: the tools and output schema, then each message."""
    definitions = [tool["function"] for tool in body.get("tools", ())] + [body.get("response_format")]
    header = "\n".join(as_text(definition) for definition in definitions if definition)
    return header, *map(_format_message, body["messages"])


def _format_message(message: Json) -> str:
    calls = [f"{call['function']['name']} {call['function']['arguments']}" for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, [message["role"], message.get("content"), *calls]))


def build_single_agent_bodies(messages: Sequence[Json], policy: str, tools: Sequence[Json]) -> Iterator[Json]:
    """Yield the recorded agent's requests. Results are compact JSON, as the team's are, and the greeting is omitted."""
    history: list[Json] = [{"role": "system", "content": policy}]
    for message in messages[1:]:
        if message["role"] == "assistant":
            yield {"tools": tools, "messages": list(history)}
        content = message.get("content") or ""
        if message["role"] == "tool" and content.startswith("{"):
            content = as_text(json.loads(content))
        calls = [
            {"function": {"name": call["name"], "arguments": as_text(call["arguments"])}}
            for call in message.get("tool_calls") or ()
        ]
        history.append({"role": message["role"], "content": content, "tool_calls": calls})


@dataclass
class InputMeter:
    """Totals for one side. Costs are in uncached input tokens."""

    request_count: int = 0
    tokens: int = 0
    cold_cost: float = 0  # the cache is empty at the start of each conversation
    shared_cost: float = 0  # tools and system messages stay cached between conversations
    _shared_prefixes: set[tuple[str, ...]] = field(default_factory=set)

    def add_conversation(self, bodies: Sequence[Json]) -> None:
        prefixes: set[tuple[str, ...]] = set()
        for segments in map(split_segments, bodies):
            self.request_count += 1
            self.tokens += sum(map(count_tokens, segments))
            self.cold_cost += _calculate_cost(segments, prefixes)
            self.shared_cost += _calculate_cost(segments, prefixes | self._shared_prefixes)
            prefixes.update(segments[:length] for length in range(1, len(segments) + 1))
        self._shared_prefixes.update(prefix for prefix in prefixes if len(prefix) <= SHARED_SEGMENT_COUNT)


def _calculate_cost(segments: tuple[str, ...], cached_prefixes: set[tuple[str, ...]]) -> float:
    length = next((length for length in range(len(segments), 0, -1) if segments[:length] in cached_prefixes), 0)
    cached_tokens = sum(map(count_tokens, segments[:length]))
    discount = (1 - CACHE_READ_PRICE) * cached_tokens if cached_tokens >= MIN_CACHED_TOKENS else 0
    return sum(map(count_tokens, segments)) - discount
