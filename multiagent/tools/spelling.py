"""Compares the case and the sign of an identifier with those of its source."""

import re
from unicodedata import normalize

_ALPHANUMERIC = re.compile(r"[^\W_]")
_NEGATIVE_NUMBER = re.compile(r"[-\u2212]\d+")
_INNER_CAPITAL = re.compile(r"[A-Za-z0-9][A-Z]")


def find_spellings(identifier: str, text: str) -> set[str]:
    """Return each occurrence of `identifier` in `text`, in any case and with any punctuation or sign."""
    characters = _ALPHANUMERIC.findall(normalize("NFKC", identifier))
    sign = r"(?:(?<!-)[-\u2212])?" if "".join(characters).isdecimal() else ""
    body = r"(?:[^\w\n]|_){0,3}".join(map(re.escape, characters))
    return set(re.findall(rf"(?<![a-z0-9]){sign}{body}(?![a-z0-9])", normalize("NFKC", text), re.IGNORECASE))


def is_equivalent_spelling(identifier: str, source: str, *, is_typed: bool) -> bool:
    """Whether `identifier` names the same record as `source`, which differs at most in case, sign and punctuation.

    Args:
        identifier: The value of an argument.
        source: The spelling in a message, a fact or a result.
        is_typed: Whether a customer typed `source`. An initial capital or a leading dash then means nothing.
    """
    identifier = normalize("NFKC", identifier)
    is_negative, is_source_negative = (bool(_NEGATIVE_NUMBER.fullmatch(text)) for text in (identifier, source))
    if is_negative != is_source_negative:
        return is_typed and is_source_negative
    if _ALPHANUMERIC.findall(identifier) == _ALPHANUMERIC.findall(source):
        return True
    if is_typed or source.isalpha():  # a result may also capitalize a plain word
        return not (_has_mixed_case(source) and _INNER_CAPITAL.search(source))
    return not (_has_mixed_case(source) or _has_mixed_case(identifier))


def _has_mixed_case(text: str) -> bool:
    return text not in (text.lower(), text.upper())
