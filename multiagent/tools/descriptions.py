"""Finds the values that a parameter's description offers, as opposed to its examples.

The two are told apart by structure, so the description's language does not matter. An example of a record's
identifier is long or stands alone. An offered value is a code in a labelled list, or a quoted keyword.
"""

import re
from collections import Counter
from functools import lru_cache

from multiagent.tools.grounding import looks_like_identifier

MAX_CODE_LENGTH = 2  # of a keyword that needs no explanation and that a write may use

_OPENING_QUOTE, _CLOSING_QUOTE = "[\"'`\u2018\u201c]", "[\"'`\u2019\u201d]"
_CODE = r"(?:-|[A-Za-z]{1,10}[-_]?)?\d{1,20}"
# 1 for the north; '2' = south; `N` (north). The connector is the token between the code and its label.
_LIST_ENTRY = re.compile(
    rf"(?<![A-Za-z0-9_.#/-])"
    rf"(?:{_OPENING_QUOTE}(?P<quoted>{_CODE}|[A-Za-z]{{1,2}}){_CLOSING_QUOTE}|(?P<bare>{_CODE}))"
    r"(?= *(?P<connector>[=:(\uff1a\uff08\u2013\u2014]|[-=]>|- |(?<= )[^\W\d]+ |[\u3400-\u9fff])"
    r" *(?![A-Za-z]+[-_]?\d)[^\W\d])"
)
_QUOTED_WORD = re.compile(rf"(?<![A-Za-z0-9]){_OPENING_QUOTE}([a-z]+){_CLOSING_QUOTE}(?![A-Za-z0-9])")
_EXPLANATION = re.compile(r",? [^\W\d]+ [^\W\d]")
_SENTINEL = re.compile(r"(?<![\w.#/-])(?:0|-1)(?![\w-]|\.\d)")


@lru_cache(1024)
def find_described_values(description: str, *, writes: bool) -> frozenset[str]:
    """Return the values that `description` offers. The rules are stricter if the tool `writes`."""
    values = _find_listed_codes(description, writes)
    for match in _QUOTED_WORD.finditer(description):
        # A longer word could be an example of a user name, which a write must not use.
        if len(match[1]) <= MAX_CODE_LENGTH or (not writes and _EXPLANATION.match(description, match.end())):
            values.add(match[1])
    return frozenset(values if writes else {*values, *_SENTINEL.findall(description)})


def _find_listed_codes(description: str, writes: bool) -> set[str]:
    """Return the codes of a labelled list. It needs two entries with one connector, which "8 to 12 digits" lacks."""
    entries = {(match["quoted"] or match["bare"], match["connector"]) for match in _LIST_ENTRY.finditer(description)}
    connector_counts = Counter(connector for _, connector in entries)
    if max(connector_counts.values(), default=0) < 2:
        return set()
    # "A1001 (web) or B2002 (store)" may be examples of a format, so a write takes no such code.
    return {code for code, _ in entries if not (writes and looks_like_identifier(code))}
