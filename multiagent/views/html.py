"""Templates. All that they print is escaped, and in masked ones it is masked too."""

import json
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from multiagent.records.events import Event
from multiagent.text.masking import Masker, mask

TEMPLATES = Path(__file__).with_name("templates")
MAX_VALUE = 20_000  # characters shown of one fact or tool result
NONE = "–"

_conversation_masker: ContextVar[Masker | None] = ContextVar("conversation_masker", default=None)


def mask_conversation(events: Iterable[Event], caller: Callable[[], str]) -> str:
    """Render the body of a `{% call %}` block with the identifiers and placeholders of the conversation in `events`."""
    with _conversation_masker.set(Masker(events)):
        return caller()


def _mask_value(value: Any) -> Any:
    masker = _conversation_masker.get()
    return masker.mask(value) if masker else mask(value)


@cache
def templates(*more: Path, masked: bool = False) -> Environment:
    hide: Callable[[Any], Any] = _mask_value if masked else lambda value: value

    def printed(value: Any) -> Any:
        return hide(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    # Values are masked while their fields still have names, and before a cut can halve a number.
    def data(value: Any, limit: int | None = MAX_VALUE, indent: int | None = 2) -> Markup:
        return _text(hide(value), limit, indent)

    def field(value: Any, name: str) -> Markup:
        (value,) = hide({name: value}).values()
        return _text(value, MAX_VALUE, None)

    environment = Environment(
        loader=FileSystemLoader([*more, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=printed if masked else None,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {f.__name__: f for f in (data, field, number, percent, dollars, duration, plural, instant)}
    return environment


def _text(value: Any, limit: int | None, indent: int | None) -> Markup:
    text = value if isinstance(value, str) else json.dumps(value, indent=indent, ensure_ascii=False, default=str)
    return escape(f"{text[:limit]}… ({len(text) - limit:,} more characters)" if limit and len(text) > limit else text)


def number(value: float | None, places: int = 0) -> str:
    return NONE if value is None else f"{value:,.{places}f}"


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return NONE
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}".replace(".0%", "%")


def dollars(cost: float | None) -> str:
    return NONE if cost is None else f"${cost:,.{4 if 0 < cost < 1 else 2}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NONE
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.{1 if seconds < 100 else 0}f} s"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def instant(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
