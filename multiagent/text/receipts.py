"""The default confirmation text of a write, which is also its receipt."""

import re
from typing import Any

from multiagent.records.base import Json

_WORD_BOUNDARY = re.compile(r"[_-]+|(?<=[a-z0-9])(?=[A-Z])")


def format_call(tool_name: str, arguments: Json) -> str:
    """For example, "Get ride — number of seats: 2, shared ride: yes"."""
    return " — ".join(filter(None, [format_name(tool_name).capitalize(), _format_fields(arguments)]))


def format_name(name: str) -> str:
    """A snake_case or camelCase name as words."""
    return _WORD_BOUNDARY.sub(" ", name).strip().lower()


def _format_fields(fields: Json) -> str:
    # A key with a digit is data, such as the identifier in {"SKU-9": 2}, and must stay verbatim.
    labels = {key: key if any(map(str.isdigit, key)) else format_name(key) for key in fields}
    return ", ".join(f"{labels[key]}: {_format_value(value)}" for key, value in fields.items() if value is not None)


def _format_value(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case float() if value.is_integer():
            return str(int(value))
        case dict():
            return f"({_format_fields(value)})"
        case list():
            return "; ".join(map(_format_value, value)) or "none"
    return "none" if value is None else str(value)
