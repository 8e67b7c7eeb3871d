"""Whether a value is the one that a scenario wrote down."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from multiagent.files.schema import spelling
from multiagent.simulation.number_formats import AmbiguousNumberError, Cell, parse_number

Keys = tuple[str, ...]
Difference = tuple[Keys, Any, Any]  # where, and the two values; None stands for one that is not there


def matches(expected: Any, actual: Any, *, is_negative: bool = False) -> bool:
    """Equal, but for keys that `expected` leaves out. YAML and CSV cannot tell 123 from "123", so those are equal.

    With `is_negative`, a match fails the check, so `actual` text such as a Decimal's "12.50" is also read as a number.

    Raises:
        AmbiguousNumberError: If the result depends on how a number such as "1,250" is read.
    """
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            matches(value, _get_field(actual, key), is_negative=is_negative) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return (
            isinstance(actual, list | tuple)
            and len(expected) == len(actual)
            and all(matches(*pair, is_negative=is_negative) for pair in zip(expected, actual, strict=True))
        )
    if isinstance(expected, str) and isinstance(actual, bool):
        return expected.lower() == str(actual).lower()
    if isinstance(expected, str) and isinstance(actual, int | float):
        is_zero_padded_match = expected.isdecimal() and Decimal(expected) == actual
        return is_zero_padded_match or _matches_number(expected, actual)
    if is_negative and isinstance(actual, str) and isinstance(expected, str | int | float):
        expected_values = parse_number(expected if isinstance(expected, str) else str(expected))
        if expected_values & parse_number(actual):
            return True
    return bool((spelling(expected) if isinstance(actual, str) else expected) == actual)


def _matches_number(text: str, number: float) -> bool:
    values = parse_number(text)
    is_match = number in (map(float, values) if isinstance(number, float) else values)
    if is_match and len(values) > 1:
        raise AmbiguousNumberError(text, values)
    return is_match


def _get_field(fields: dict[Any, Any], key: Any) -> Any:
    """A numeric primary key may be formatted, and `{"1,001": null}` must not pass while record 1001 exists."""
    if key in fields or not isinstance(key, str):
        return fields.get(key)
    return next(
        (fields[name] for value in parse_number(Cell(key)) if (name := f"{value.normalize():f}") in fields), None
    )


def mismatches(expected: Any, actual: Any, keys: Keys = ()) -> Iterator[Difference]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            yield from mismatches(value, _get_field(actual, key), (*keys, key))
    elif not matches(expected, actual):
        yield keys, expected, actual


def differences(before: Any, after: Any, keys: Keys = ()) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            old, new = before.get(key), after.get(key)
            if not keys and old is None and isinstance(new, dict) and new:
                old = {}  # each record of a new table is a change of its own
            if old is not new and old != new:
                yield from differences(old, new, (*keys, key))
    elif before != after:
        yield keys, before, after
        if isinstance(before, list) and isinstance(after, list):
            for (_, old), (index, new) in zip(_only_in(before, after), _only_in(after, before), strict=False):
                if isinstance(old, dict | list):
                    yield from differences(old, new, (*keys, str(index)))


def _only_in(items: list[Any], others: list[Any]) -> Iterator[tuple[int, Any]]:
    """The items that were edited, added or removed. One that only moved has not changed."""
    left = Counter(map(repr, others))
    for index, item in enumerate(items):
        left[text := repr(item)] -= 1
        if left[text] < 0:
            yield index, item


def mentions(expected: Any, keys: Keys) -> bool:
    """Whether `expected` says what the value at `keys` must be."""
    if isinstance(expected, list):
        expected = {str(index): item for index, item in enumerate(expected)}
    if not keys or not isinstance(expected, dict):
        return True
    return keys[0] in expected and mentions(expected[keys[0]], keys[1:])
