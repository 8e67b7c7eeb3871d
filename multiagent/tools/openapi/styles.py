"""Writes a value in one of OpenAPI's parameter styles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from multiagent.records.base import as_text

STYLES = {  # the first is the default
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
}
DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
escape = partial(quote, safe="")


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    place: str
    style: str
    explode: bool
    as_json: bool = False

    def text(self, value: Any) -> str:
        """For a path, escaped, or a header."""
        encode: Callable[[str], str] = escape if self.place == "path" else str
        if self.style == "matrix":
            return "".join(f";{key}={item}" for key, item in self.pairs(value))
        start = "." if self.style == "label" else ""
        if self.explode and isinstance(value, dict):
            return start + (start or ",").join(f"{encode(key)}={encode(_text(item))}" for key, item in value.items())
        return start + (start if start and self.explode else ",").join(map(encode, _items(value)))

    def pairs(self, value: Any) -> list[tuple[str, str]]:
        """For a query or a form, escaped."""
        if self.style == "deepObject":
            found = list(_deep(self.name, value))
        elif self.explode and isinstance(value, dict):
            found = [(key, item) for key, inner in value.items() if inner is not None for item in _items(inner)]
        elif self.explode:
            found = [(self.name, item) for item in _items(value)]
        else:
            return [(escape(self.name), DELIMITERS.get(self.style, ",").join(map(escape, _items(value))))]
        return [(escape(key), escape(item)) for key, item in found]


def _text(value: Any) -> str:
    """JSON Schema counts 3.0 as an integer, and most servers do not."""
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value)


def _items(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    return [_text(item) for item in (value if isinstance(value, list) else [value])]


def _deep(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _deep(f"{name}[{key}]", inner)
    elif value is not None:
        yield name, _text(value)
