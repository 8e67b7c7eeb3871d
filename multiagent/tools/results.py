"""Makes a tool's result safe to store and to show."""

from collections.abc import Collection
from contextlib import suppress
from datetime import date
from decimal import Decimal
from types import NoneType, SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic_core import from_json, to_json

from multiagent.records.base import MAX_DEPTH, too_deep

MAX_BYTES = 32 * 2**20
HIDDEN = "[secret]"
_SCALARS = (str, int, float, NoneType, date, Decimal, UUID)


def as_json(result: Any, secret: Collection[str] = ()) -> Any:
    """Plain JSON without its secret fields. Raises ValueError for what JSON cannot hold."""
    try:
        plain = _is_plain(result)
        encoded = to_json(
            result if plain else _named(result), bytes_mode="base64", inf_nan_mode="null", fallback=_plain
        )
    except RecursionError:
        raise ValueError("the result holds itself, or is nested too deeply") from None
    if len(encoded) > MAX_BYTES:
        raise ValueError(f"the result has {len(encoded):,} bytes, and the limit is {MAX_BYTES:,}")
    value = from_json(encoded)
    if not plain and too_deep(value):
        raise ValueError(f"the result is nested more than {MAX_DEPTH} levels deep")
    return _without(value, {name.casefold() for name in secret}) if secret else value


def _is_plain(value: Any, depth: int = MAX_DEPTH) -> bool:
    """Whether it has only dicts, lists and scalars, within the limit of depth. This copies nothing."""
    if type(value) not in (dict, list):
        return isinstance(value, _SCALARS)
    if not depth:
        return False
    for inner in value.values() if type(value) is dict else value:
        if not isinstance(inner, _SCALARS) and not _is_plain(inner, depth - 1):
            return False
    return True


def _named(value: Any) -> Any:
    """A named tuple would be written as a list, without the names that the model and `secret` go by."""
    if not isinstance(value, (dict, list, tuple)):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _named(inner) for key, inner in value.items()}
    return [_named(inner) for inner in value]


def _plain(value: Any) -> Any:
    """Rows, namespaces and arrays are data. Any other object shows only its type, since its text may hold internals."""
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    if hasattr(value, "tolist") and not hasattr(value, "keys"):
        return value.tolist()
    return dict(value) if hasattr(value, "keys") else f"<{type(value).__name__}>"


def _without(value: Any, names: set[str]) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):  # JSON passed on as text
        with suppress(ValueError):
            value = from_json(value)
    if isinstance(value, dict):
        return {key: HIDDEN if key.casefold() in names else _without(inner, names) for key, inner in value.items()}
    return [_without(inner, names) for inner in value] if isinstance(value, list) else value
