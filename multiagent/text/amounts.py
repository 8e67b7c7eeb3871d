"""Numbers, amounts and currencies in text, found by their notation."""

import re
from decimal import Decimal

NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
AMOUNT = re.compile(
    rf"(?:[$€£¥￥]|USD|EUR|GBP|RMB|CNY) ?({NUMBER})"
    rf"|(?<![\w.,-])(?:({NUMBER}) ?(?:[$€£%元块]|(?:USD|EUR|GBP|RMB|CNY|dollars?|euros?|pounds?|yuan)\b)"
    r"|(\d[\d,]*\.\d\d)\b(?!\.\d))",
    re.ASCII | re.IGNORECASE,
)
_STANDALONE_NUMBER = re.compile(rf"(?<![A-Za-z\d]){NUMBER}")
_CURRENCIES = {
    code: re.compile(rf"[{symbols}]|(?<![a-z])(?:{code}|{names})(?![a-z])", re.IGNORECASE)
    for code, symbols, names in (
        ("USD", "$", "dollars?"),
        ("EUR", "€", "euros?"),
        ("GBP", "£", "pounds?"),
        ("CNY", "¥￥元", "RMB|yuan"),
    )
}


def parse_number(text: str) -> Decimal:
    return Decimal(text.replace(",", ""))


def find_numbers(text: str) -> set[Decimal]:
    """Every number that is not the tail of an identifier such as A1001."""
    return set(map(parse_number, _STANDALONE_NUMBER.findall(text)))


def find_amounts(text: str) -> list[str]:
    """The numbers that have a currency, a percent sign or two decimals, as written."""
    return [match[match.lastindex or 0] for match in AMOUNT.finditer(text)]


def find_currencies(text: str) -> set[str]:
    """The ISO 4217 codes of the currencies that `text` names."""
    return {code for code, pattern in _CURRENCIES.items() if pattern.search(text)}
