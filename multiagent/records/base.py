"""What all records share."""

import json
from collections.abc import Iterator
from hashlib import blake2b
from string import ascii_letters, digits
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

Json = dict[str, Any]
MAX_DEPTH = 64
_SORTED = json.JSONEncoder(sort_keys=True, default=str)
_NESTS = (dict, list)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def as_text(value: Any) -> str:
    """Text as it is; anything else as compact JSON."""
    return value if isinstance(value, str) else to_json(value).decode()


def clip(text: str, limit: int) -> str:
    """Shorten at a space or a punctuation mark, so that no half of an identifier is left."""
    if len(text) <= limit:
        return text
    return (text[:limit].rstrip(ascii_letters + digits + "-_.") or text[:limit]).rstrip() + "…"


def digest(*values: Any) -> str:
    """A short, stable name for JSON values, whatever the order of their keys."""
    return blake2b(_SORTED.encode(values).encode(), digest_size=12).hexdigest()


def leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each scalar in a JSON value, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, (*keys, key))
    elif isinstance(value, (list, tuple)):
        for inner in value:
            yield from leaves(inner, keys)
    else:
        yield keys, value


def too_deep(value: Any) -> bool:
    """Past about 200 levels, a record could be stored but never read back."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, _NESTS)]
        if not (level := [inner for nest in nests for inner in nest]):
            return False
    return True


def show_call(tool: str, arguments: Json) -> str:
    return f"{tool}({', '.join(f'{name}={as_text(value)}' for name, value in arguments.items())})"
