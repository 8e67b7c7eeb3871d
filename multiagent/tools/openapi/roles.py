"""Derives from an API's paths which parameters of an operation identify a resource."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from multiagent.records.base import Json
from multiagent.tools.grounding import split_name
from multiagent.tools.identifiers import ParameterRoles
from multiagent.tools.openapi.operation import IDEMPOTENCY, SLOT, Operation
from multiagent.tools.schema import iter_variants, properties

type ResourceName = tuple[str, ...]

DATE_FORMATS = ("date", "date-time", "time", "duration")
_INFLECTION = re.compile(r"(?:ie|y|s?e|s)$")


def find_resource_names(paths: Iterable[str]) -> frozenset[ResourceName]:
    """Return the name of each collection whose members have a path, as `charges` in /v1/charges/{charge}."""
    segment_pairs = {pair for path in paths for pair in pairwise(path.split("/"))}
    names = {first for first, second in segment_pairs if SLOT.match(second) and not SLOT.search(first)}
    return frozenset(filter(None, map(_normalize_name, names)))


def find_parameter_roles(operation: Operation, resource_names: frozenset[ResourceName]) -> ParameterRoles:
    fields = operation.schema["properties"]
    path_names = {name: slot for name, slot in operation.path_arguments.items() if not _is_choice_or_date(fields[name])}
    names = {name for name, schema in properties(operation.schema) if not _is_choice_or_date(schema)}
    return ParameterRoles(
        keys=set(path_names) if operation.writes else (),
        lookup_keys={name for name, slot in path_names.items() if not _is_quantity(fields[name], slot, operation.path)},
        references={name for name in names if _names_resource(name, resource_names)},
        generated=set(filter(IDEMPOTENCY.fullmatch, names)),
    )


@lru_cache(4096)
def _normalize_name(name: str) -> ResourceName:
    """Return the words of `name`, in a form that is equal for the singular and the plural."""
    return tuple(_INFLECTION.sub("", part) for part in split_name(name))


def _names_resource(name: str, resource_names: frozenset[ResourceName]) -> bool:
    """Whether `name` ends in a resource's name, as `default_payment_method` does."""
    parts = _normalize_name(name)
    return any(parts[index:] in resource_names for index in range(len(parts)))


def _is_choice_or_date(schema: Json) -> bool:
    """Whether every variant of `schema` is one. A choice between an enum and any string is not."""
    if schema.keys() & {"enum", "const"} or schema.get("format") in DATE_FORMATS or schema.get("type") == "boolean":
        return True
    variants = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    variants = [variant for variant in variants if variant != {"type": "null"}]
    return bool(variants) and all(isinstance(variant, dict) and _is_choice_or_date(variant) for variant in variants)


def _is_quantity(schema: Json, slot: str, path: str) -> bool:
    """Whether `slot` is a number that follows no plural collection name, as in /forecast/{days}."""
    is_number = any(variant.get("type") in ("integer", "number") for variant in iter_variants(schema))
    return is_number and f"s/{{{slot}}}" not in path
