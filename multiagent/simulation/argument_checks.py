"""Checks the argument values that a scenario expects against a tool's parameter schema."""

import re
from collections.abc import Iterator
from typing import Any

from multiagent.records.base import Json
from multiagent.records.errors import ConfigError
from multiagent.simulation.number_formats import AmbiguousNumberError, Cell, parse_number

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def check_argument(name: str, value: Any, schema: Json, root_schema: Json, *, is_negative: bool) -> None:
    """Raise ConfigError if `value` is an ambiguous number, or if it is in a negative check and can never match."""
    alternatives = list(_iter_alternatives(schema, root_schema))
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            schemas = [
                option.get("properties", {}).get(key) if isinstance(value, dict) else option.get("items")
                for option in alternatives
            ]
            check_argument(key, item, {"anyOf": list(filter(None, schemas))}, root_schema, is_negative=is_negative)
    elif isinstance(value, str) and alternatives:
        is_numeric = any(option.get("type") in ("number", "integer") for option in alternatives)
        if is_numeric and len(values := parse_number(value)) > 1:
            raise AmbiguousNumberError(value, values)
        expected_forms = [_describe_mismatch(value, option) for option in alternatives]
        if is_negative and all(expected_forms):
            location = f" at {value.location}" if isinstance(value, Cell) else ""
            raise ConfigError(f"{name} is never {value!r}{location}, so this cannot fail. Write {expected_forms[0]}.")


def _describe_mismatch(text: str, schema: Json) -> str | None:
    """Return the form that `schema` requires if `text` does not have it, or else None."""
    match schema:
        case {"type": "number" | "integer"} if not parse_number(text) and not text.isdecimal():
            return "a number, such as 1250.5"
        case {"type": "boolean"} if text.lower() not in ("true", "false"):
            return "true or false"
        case {"format": "date" | "date-time"} if not ISO_DATE.match(text):
            return "the date as 2030-01-31"
        case {"type": "null"}:
            return "null"
    return None


def _iter_alternatives(schema: Any, root_schema: Json, references: tuple[str, ...] = ()) -> Iterator[Json]:
    """Yield the schemas that `schema` is a union of. An unconstrained or unresolved one is {}."""
    if not isinstance(schema, dict):
        yield {}
    elif (reference := schema.get("$ref")) and reference not in references:
        definition = root_schema.get("$defs", {}).get(reference.rpartition("/")[2])
        yield from _iter_alternatives(definition, root_schema, (*references, reference))
    elif (options := schema.get("anyOf", schema.get("oneOf"))) is not None:
        for option in options:
            yield from _iter_alternatives(option, root_schema, references)
    elif isinstance(schema.get("type"), list):
        yield from (schema | {"type": type_name} for type_name in schema["type"])
    else:
        yield schema
