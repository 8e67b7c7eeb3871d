"""Reads numbers as spreadsheets write them, in any locale."""

import re
import unicodedata
from decimal import Decimal

from multiagent.files.reader import DECIMAL, INTEGER
from multiagent.records.errors import ConfigError

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CNY|RMB|JPY|CHF|CAD|AUD|INR|kr\.?|zł|Kč|元)"
_FORMATTED_NUMBER = re.compile(
    rf"(?P<prefix>[-+(]? ?(?:{_CURRENCY} ?)?[-(]? ?)(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.,])?)"
    rf"(?P<exponent>[eE][-+]\d\d?)?(?P<suffix> ?[-)]? ?(?:{_CURRENCY}|%)? ?\)?)",
    re.ASCII,
)
# By decimal separator. Groups have three digits, or two before the last group as in India.
_NOTATIONS = {
    decimal_separator: re.compile(
        rf"(?P<integer>|0|[1-9]\d*"
        rf"|[1-9]\d{{0,2}}(?P<separator>[{group_separator}' ])(?:\d{{2,3}}(?P=separator))*\d{{3}})"
        rf"(?:[{decimal_separator}](?P<fraction>\d*))?"
    )
    for decimal_separator, group_separator in (".,", ",.")
}
_NUMBER_IN_TEXT = re.compile(r"(?<![A-Za-z\d.,])\d+(?:[.,']\d+| \d{3}(?!\d))*", re.ASCII)


class Cell(str):
    """The text of a CSV cell. Its locale is unknown, so 1.250 in it is ambiguous, unlike 1.250 in YAML."""

    location = ""  # FILE:LINE


class AmbiguousNumberError(ConfigError):
    def __init__(self, text: str, values: set[Decimal]) -> None:
        location = f" at {text.location}" if isinstance(text, Cell) else ""
        spellings = [_format_unambiguously(value) for value in sorted(values)]
        super().__init__(f"the number {text!r}{location} is ambiguous. Write {' or '.join(spellings)}.")


def _format_unambiguously(value: Decimal) -> str:
    text = f"{value.normalize():f}"
    return f"{text}0" if len(parse_number(Cell(text))) > 1 else text


def parse_number(text: str) -> set[Decimal]:
    """Return each value that `text` can denote: none if it is not a number, and several for 1,250 or 15%."""
    if INTEGER.fullmatch(text) or (DECIMAL.fullmatch(text) and not isinstance(text, Cell)):
        return {Decimal(text)}
    normalized_text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'").strip()
    if not (match := _FORMATTED_NUMBER.fullmatch(normalized_text)):
        return set()
    affixes = match["prefix"] + match["suffix"]
    sign = "-" if "-" in affixes or "(" in affixes else ""  # accounting formats put a negative number in parentheses
    magnitudes = (_parse_digits(match["digits"], separator) for separator in _NOTATIONS)
    values = {Decimal(f"{sign}{magnitude}{match['exponent'] or ''}") for magnitude in magnitudes if magnitude}
    return values | {value / 100 for value in values} if "%" in affixes else values


def _parse_digits(digits: str, decimal_separator: str) -> str | None:
    """Return `digits` with a decimal point and no grouping or trailing zeros, or None if the notation differs."""
    if not (match := _NOTATIONS[decimal_separator].fullmatch(digits)):
        return None
    integer, fraction = re.sub(r"\D", "", match["integer"]) or "0", (match["fraction"] or "").rstrip("0")
    return f"{integer}.{fraction}" if fraction else integer


def normalize_numbers(text: str) -> set[str]:
    """Return `text` with its numbers in one notation between NUL delimiters, once for each decimal separator."""

    def normalize_text(decimal_separator: str) -> str:
        return _NUMBER_IN_TEXT.sub(lambda match: f"\0{_parse_digits(match[0], decimal_separator) or match[0]}\0", text)

    return set(map(normalize_text, _NOTATIONS))
