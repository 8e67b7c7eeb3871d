"""Instructions and constraints, given inline or as files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from multiagent.records.errors import ConfigError

Text = str | Path


def listed(given: Any) -> list[Any]:
    """One thing where several may be given."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def read(text: Text) -> str:
    if isinstance(text, str):
        return text.strip()
    if not isinstance(text, Path):
        raise ConfigError(f"expected text or a Path, not {text!r:.80}")
    try:
        return text.read_text("utf-8-sig").strip()
    except OSError as error:
        raise ConfigError(f"{text}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{text}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_all(texts: Text | Iterable[Text]) -> tuple[str, ...]:
    return tuple(map(read, listed(texts)))
