"""The spellings in which the model may write a date or a time, and their conversion to ISO 8601.

A small model repeats "next Tuesday" reliably, but cannot compute its date, even with a calendar in the prompt.
"""

import re
from contextlib import suppress
from datetime import date, timedelta

from multiagent.text.dates import WEEKDAYS

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
DAY_OFFSETS = {"yesterday": -1, "today": 0, "day after tomorrow": 2, "tomorrow": 1}
PERIOD_OFFSETS = {"last": -1, "this": 0, "next": 1}
MAX_AGE = timedelta(days=90)  # of a date without a year: "20 January", said in December, is in the next year
ISO_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)")
SHORT_YEAR = re.compile(r"(?:(?<!\d)(?:19|20)|\d[./-]\d\d?[./-])(\d\d)(?!\d)")  # 85 in 1985 and in 4.3.85
TWELVE_HOUR_TIME = re.compile(r"(\d\d?)(?::(\d\d))? ([ap])m")
_PERIOD, _WEEKDAY = (f"({'|'.join(names)})" for names in (PERIOD_OFFSETS, WEEKDAYS))
_MONTH, _DAY = f"({'|'.join(MONTHS)})", r"(the )?\d\d?(st|nd|rd|th)?"
# The model rewrites any other spelling, or language, as one of these.
DATE_SPELLING = re.compile(
    rf"(the )?({'|'.join(DAY_OFFSETS)})|in \d{{1,3}} days?|{_PERIOD} {_WEEKDAY}|{_WEEKDAY}( {_PERIOD} week)?"
    rf"|({_WEEKDAY},? )?(({_MONTH} {_DAY}|{_DAY} (of )?{_MONTH})(,? \d{{4}})?|{_DAY}( of {_PERIOD} month)?)",
    re.IGNORECASE | re.ASCII,
)


def convert_time(text: str) -> str:
    if match := TWELVE_HOUR_TIME.fullmatch(text.lower()):
        return f"{int(match[1]) % 12 + 12 * (match[3] == 'p'):02}:{match[2] or '00'}"
    return text


def convert_date(text: str, today: date) -> str | None:
    """Return None unless `text` is a real date, in ISO 8601 or in a `DATE_SPELLING`."""
    with suppress(ValueError):
        is_spelled = DATE_SPELLING.fullmatch(text)
        return (_compute_date(text.lower(), today) if is_spelled else date.fromisoformat(text)).isoformat()
    return None


def correct_year(text: str, today: date, conversation: str) -> str:
    """Replace a distant year that `conversation` lacks, as from the model's training, at the start of `text`."""
    match = ISO_DATE.match(text)
    if not match or abs(int(match[1]) - today.year) <= 1 or match[1][2:] in SHORT_YEAR.findall(conversation):
        return text
    with suppress(ValueError):
        return f"{_add_year(int(match[2]), int(match[3]), today)}{text[match.end() :]}"
    return text


def _compute_date(text: str, today: date) -> date:
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if text.startswith("in "):
        return today + timedelta(numbers[0])
    offset = next((offset for name, offset in PERIOD_OFFSETS.items() if name in text), None)
    if month := next((number for number, name in enumerate(MONTHS, 1) if name.lower() in text), None):
        return date(numbers[1], month, numbers[0]) if numbers[1:] else _add_year(month, numbers[0], today)
    if numbers:
        month_offset = numbers[0] < today.day if offset is None else offset
        year, month_index = divmod(today.year * 12 + today.month - 1 + month_offset, 12)
        return date(year, month_index + 1, numbers[0])
    weekday = next((index for index, name in enumerate(WEEKDAYS) if name.lower() in text), None)
    if weekday is None:
        return today + timedelta(next(days for name, days in DAY_OFFSETS.items() if name in text))
    days = weekday - today.weekday()
    if offset == 1 or (offset is not None and text.endswith("week")):
        return today + timedelta(days + 7 * offset)
    return today + timedelta(days % 7 - 7 * (offset == -1))


def _add_year(month: int, day: int, today: date) -> date:
    earliest = today - MAX_AGE
    return date(earliest.year + ((month, day) < (earliest.month, earliest.day)), month, day)
