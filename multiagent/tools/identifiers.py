"""Selects the values in a call's arguments that must be grounded."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from multiagent.records.base import Json
from multiagent.records.text import has_figure
from multiagent.tools.descriptions import find_described_values
from multiagent.tools.grounding import is_code_token, looks_like_identifier, names_identifier
from multiagent.tools.schema import iter_variants, offered, properties, take_grounding

type Identifier = tuple[tuple[str, ...], str | int | float]  # the keys that lead to a value, and the value


@dataclass(frozen=True, slots=True)
class ParameterRoles:
    """What an API's structure says about parameters whose names do not mark them as identifiers."""

    keys: Collection[str] = ()  # top-level parameters whose every value is an identifier
    lookup_keys: Collection[str] = ()  # top-level parameters whose numbers and code tokens are identifiers
    references: Collection[str] = ()  # properties, at any depth, whose code tokens are identifiers
    generated: Collection[str] = ()  # properties whose value the client must create


class IdentifierSelector:
    def __init__(self, schema: Json, overrides: Mapping[str, bool], roles: ParameterRoles, *, writes: bool) -> None:
        """Remove the grounding marks from `schema`. They and `overrides` say, by name, what is an identifier."""
        self._schema, self._roles, self._writes = schema, roles, writes
        self._overrides = dict.fromkeys(roles.generated, False) | dict(overrides)
        self._fields: defaultdict[str, list[Json]] = defaultdict(list)
        self._uuid_names: set[str] = set()
        for name, property_schema in properties(schema):
            self._fields[name].append(property_schema)
            if (mark := take_grounding(property_schema)) is not None:
                self._overrides[name] = mark
            if any(variant.get("format") == "uuid" for variant in iter_variants(property_schema)):
                self._uuid_names.add(name)
        # Excludes the parameters that also accept plain words.
        self.names = frozenset(name for name in self._fields if self._is_identifier((name,)))

    def find_identifiers(self, arguments: Json) -> list[Identifier]:
        return [found for name, value in arguments.items() for found in self._iter_identifiers(value, (name,))]

    def _iter_identifiers(self, value: Any, keys: tuple[str, ...]) -> Iterator[Identifier]:
        if isinstance(value, dict):
            for key, inner in value.items():
                if self._is_identifier_key(keys[-1], key):
                    yield (*keys, "key"), key
                yield from self._iter_identifiers(inner, (*keys, key))
        elif isinstance(value, (list, tuple)):
            for inner in value:
                yield from self._iter_identifiers(inner, keys)
        elif (
            type(value) in (str, int, float)
            and (self._is_identifier(keys) or self._is_reference(keys, value))
            and not self._is_offered(keys[-1], value)
            and (value != "" or self._is_required(keys))
        ):
            yield keys, value

    def _is_identifier(self, keys: tuple[str, ...]) -> bool:
        name = keys[-1]
        if name in self._overrides:
            return self._overrides[name]
        return names_identifier(name) or name in self._uuid_names or (len(keys) == 1 and name in self._roles.keys)

    def _is_reference(self, keys: tuple[str, ...], value: str | float) -> bool:
        name = keys[-1]
        if name in self._overrides:
            return False
        if len(keys) == 1 and name in self._roles.lookup_keys:
            return is_code_token(str(value))
        # A number in a field such as `application_fee` is an amount.
        return name in self._roles.references and isinstance(value, str) and is_code_token(value)

    def _is_identifier_key(self, name: str, key: str) -> bool:
        """Whether a key of the mapping `name` is an identifier, as in `quantities={"A1001": 2}`."""
        if key in self._fields:
            return False
        default = looks_like_identifier(key) or (names_identifier(name) and has_figure(key))
        return self._overrides.get(name, default) and not self._is_offered(name, key)

    def _is_offered(self, name: str, value: str | float) -> bool:
        """Whether the schema of the property `name` gives `value`, which the model then did not invent."""
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for property_schema in self._fields.get(name, ()):
            descriptions = (str(variant.get("description", "")) for variant in iter_variants(property_schema))
            if value in offered(property_schema, self._schema) or any(
                text in find_described_values(description, writes=self._writes) for description in descriptions
            ):
                return True
        return False

    def _is_required(self, keys: tuple[str, ...]) -> bool:
        """Whether the object that holds the property at `keys` requires it."""
        parents = self._fields.get(keys[-2], []) if len(keys) > 1 else [self._schema]
        definitions = self._schema.get("$defs", {})
        return any(
            keys[-1] in variant.get("required", ())
            for parent in parents
            for variant in iter_variants(parent, definitions)
        )
