"""Long values made short, with their identifiers and amounts verbatim."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from multiagent.records.base import as_text, clip
from multiagent.records.text import HAN, figure_sentences, sentences

RESULT_LIMIT = 6000  # characters of one tool result that a model sees at a time
LONG_STRING = 400
MAX_TERMS = 32
FEW = 32  # parts of a list or an object
_TERM = re.compile(rf"[{HAN}]{{2}}|[a-z]*[0-9][a-z0-9.-]*[a-z0-9]|[^\W\d_{HAN}]{{4,}}")


def condense(value: Any, limit: int) -> str:
    return as_text(fit(value, limit))


def measure_length(value: Any, limit: int) -> int:
    """Its length as text, or just some number above `limit`, so that a huge value is not written out to be measured."""
    least, parts = 0, [value]
    for part in parts:
        if isinstance(part, (str, list, dict)):
            if (least := least + len(part)) > limit:
                return least
            if not isinstance(part, str):
                parts += part.values() if isinstance(part, dict) else part
    return len(as_text(value))


def fit(value: Any, limit: int) -> Any:
    """The value in about `limit` characters. Its shape and figures stay; prose and the tails of lists go."""
    if measure_length(value, limit) <= limit:
        return value
    if isinstance(value, str):
        # The opening, then the later sentences that hold a figure.
        opening, later = clip(value, limit // 2), ""
        for sentence in figure_sentences(value[len(opening) - 1 :]):
            if len(later := f"{later} … {sentence}" if later else sentence) > limit // 2:
                break
        return f"{opening} {clip(later, limit // 2)} [{len(value)} characters in all]"
    if isinstance(value, list):
        kept = _take(value, len(value), limit)
        return kept if len(kept) == len(value) else [*kept, f"[{len(kept)} of {len(value)} items]"]
    if not isinstance(value, dict):
        return value
    if 4 * len(value) <= limit:  # or not even the keys would fit
        sizes = {key: len(key) + measure_length(inner, LONG_STRING) + 4 for key, inner in value.items()}
        large = {key for key, size in sizes.items() if size > LONG_STRING}
        share = (limit - sum(size for key, size in sizes.items() if key not in large)) // max(len(large), 1)
        if large and share >= LONG_STRING // 4:
            return {key: fit(inner, share) if key in large else inner for key, inner in value.items()}
    pairs = _take(value.items(), len(value), limit, keyed=True)
    return {key: inner for pair in pairs for key, inner in pair.items()} | {"…": f"[{len(pairs)} of {len(value)} keys]"}


def _take(items: Iterable[Any], count: int, limit: int, keyed: bool = False) -> list[Any]:
    """As many leading items as fit, each condensed if it is long."""
    each = max(limit // count, min(LONG_STRING, limit * 3 // 4))
    kept: list[Any] = []
    for item in items:
        short = {clip(item[0], each): fit(item[1], each)} if keyed else fit(item, each)
        limit -= len(as_text(short)) + 1
        if limit < 0 and kept:
            break
        kept.append(short)
    return kept


def page(value: Any, limit: int, start: int, find: str = "") -> tuple[str, int, int]:
    """Whole entries from `start`, optionally only those that hold `find`. Returns text, end and total."""
    entries = _entries(value, limit)
    if find := find.casefold():
        entries = [entry for entry in entries if find in entry.casefold()]
    end = start
    while end < len(entries) and (end == start or len(entries[end]) <= limit):
        limit -= len(entries[end]) + 1
        end += 1
    return "\n".join(entries[start:end]), end, len(entries)


def matching(value: Any, text: str, request: str, limit: int) -> list[str]:
    """The entries that share the rarest words with the request, best first, within about `limit` characters.

    `text` is the value as text.
    """
    text = text.casefold()
    terms = [term for term in list(dict.fromkeys(_TERM.findall(request.casefold())))[:MAX_TERMS] if term in text]
    entries = _entries(value, limit) if terms else []
    folded = list(map(str.casefold, entries))
    most = max(len(entries) // 4, 1)  # a word that most entries hold tells none apart
    scores: Counter[int] = Counter()
    for term in terms:
        hits = list(islice((at for at, entry in enumerate(folded) if term in entry), most + 1))
        if 0 < len(hits) <= most:
            scores.update(dict.fromkeys(hits, len(entries) // len(hits)))
    found: list[str] = []
    for at, _ in scores.most_common():
        if (limit := limit - len(entries[at])) < 0 and found:
            break
        found.append(entries[at])
    return found


def _entries(value: Any, limit: int) -> list[str]:
    """Split a value into pieces no longer than `limit`, each labelled with where it stands."""
    whole = min(limit, 4 * LONG_STRING)
    entries: list[str] = []

    def split(value: Any, prefix: str) -> None:
        if not isinstance(value, (dict, list)):
            for piece in sentences(as_text(value)):
                if len(piece) <= limit:
                    entries.append(piece)
                else:
                    entries.extend(piece[at : at + limit] for at in range(0, len(piece), limit))
            return
        many = len(value) > FEW  # then each is probably small, and quicker written out than measured
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (many or measure_length(item, whole) <= whole) and len(text := as_text(item)) <= whole:
                entries.append(f"{prefix}{key}: {text}")
            else:
                split(item, f"{prefix}{key}.")

    if measure_length(value, whole) <= whole:
        return [as_text(value)]
    split(value, "")
    return entries


def readable(value: Any, indent: str = "") -> str:
    """JSON as an outline, for a customer who gets a typed answer."""
    if isinstance(value, dict):
        entries = [(f"{key.replace('_', ' ')}:", inner) for key, inner in value.items() if inner is not None]
    elif isinstance(value, list):
        entries = [("-", inner) for inner in value]
    else:
        return as_text(value)
    nested = "\n" + indent + "  "
    lines = (
        label + (nested if inner and isinstance(inner, dict | list) else " ") + readable(inner, indent + "  ")
        for label, inner in entries
    )
    return f"\n{indent}".join(lines) or "-"
