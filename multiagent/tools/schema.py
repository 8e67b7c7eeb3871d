"""One way to describe and validate a value, from a Python type or a JSON Schema."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property
from typing import Any, NoReturn

from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import from_json, to_json

from multiagent.records.base import Json, clip, leaves
from multiagent.records.errors import ConfigError

GROUNDING = "x-grounded"
Grounded = Field(json_schema_extra={GROUNDING: True})
"""`Annotated[str, Grounded]`: treat this parameter as an identifier, whatever its name."""
Ungrounded = Field(json_schema_extra={GROUNDING: False})
"""`Annotated[str, Ungrounded]`: the model may make this value up, although it is named like an identifier."""

MAX_PROBLEMS = 8


class Invalid(Exception):
    """A value does not fit its schema. The text is for the model that wrote it."""


class Schema:
    def __init__(self, source: Any, owner: str) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        unusable: tuple[type[Exception], ...] = (ValueError, PydanticUserError)
        try:
            if isinstance(source, dict):
                import jsonschema_rs

                unusable += (jsonschema_rs.ReferencingError,)
                self.json: Json = deepcopy(source)
                self._validator = jsonschema_rs.validator_for(source, retriever=_no_fetching)
            else:
                self._adapter = TypeAdapter(source)
                self.json = self._adapter.json_schema(schema_generator=_Untitled)
        except unusable as error:
            where = ".".join(map(str, getattr(error, "instance_path", ())))
            problem = str(error).splitlines()[0]
            raise ConfigError(f"{owner}: not a usable schema{where and f' at {where}'}: {problem}") from None

    def parse(self, value: Any) -> Any:
        """The JSON value as its Python type. Nothing is coerced: "3" is not a number."""
        if self._adapter is None:
            problems = [(e.instance_path, e.message) for e in self._validator.iter_errors(value)]
            if not problems:
                return value
        else:
            try:
                return self._adapter.validate_json(to_json(value), strict=True)
            except ValidationError as error:
                if (whole := to_json(_whole(value))) != to_json(value):
                    return self.parse(from_json(whole))
                problems = [(list(e["loc"]), e["msg"]) for e in error.errors()]
        lines = (f"{'.'.join(map(str, path))}: {text}" if path else text for path, text in problems[:MAX_PROBLEMS])
        raise Invalid("; ".join(clip(line, 300) for line in lines))


class Deferred(Schema):
    """A schema whose JSON is known, so that its type is built only if a value comes."""

    def __init__(self, json: Json, build: Callable[[], Any]) -> None:
        self.json, self._build = json, build

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:  # type: ignore[override]
        return TypeAdapter(self._build())


def _whole(value: Any) -> Any:
    """In JSON Schema 3.0 is an integer, and some providers write every number that way."""
    if isinstance(value, dict):
        return {key: _whole(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_whole(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def properties(schema: Any) -> Iterator[tuple[str, Json]]:
    """Every named property, at any depth."""
    if isinstance(schema, dict):
        for keyword, inner in schema.items():
            if keyword == "properties" and isinstance(inner, dict):
                yield from ((name, field) for name, field in inner.items() if isinstance(field, dict))
                inner = list(inner.values())
            yield from properties(inner)
    elif isinstance(schema, list):
        for inner in schema:
            yield from properties(inner)


def iter_variants(schema: Any, definitions: Json | None = None) -> Iterator[Json]:
    """Yield `schema`, its alternatives and its items' schemas. A `$ref` into `definitions` is followed once."""
    if not isinstance(schema, dict):
        return
    yield schema
    if definitions and "$ref" in schema:
        yield from iter_variants(definitions.get(str(schema["$ref"]).removeprefix("#/$defs/")))
    for inner in (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from iter_variants(inner, definitions)


def offered(field: Json, root: Json) -> Iterator[Any]:
    """The values that a property's schema itself names. Those of an Enum class stand behind a reference."""
    for keys, value in leaves(field):
        if keys and keys[-1] in ("enum", "const", "default"):
            yield value
        elif keys and keys[-1] == "$ref":
            target = root.get("$defs", {}).get(str(value).removeprefix("#/$defs/"))
            yield from target.get("enum", ()) if isinstance(target, dict) else ()


def take_grounding(field: Any) -> bool | None:
    """Remove a property's mark and return it. It may stand on a list's items, a mapping's keys, or beside `| None`."""
    if not isinstance(field, dict):
        return None
    inside = [field.get("items"), field.get("propertyNames"), *field.get("anyOf", ())]
    marks = [field.pop(GROUNDING, None), *map(take_grounding, inside)]
    return next((mark for mark in marks if mark is not None), None)


def _no_fetching(uri: str) -> NoReturn:
    raise ValueError(f"$ref must point inside the schema, not to {uri}")


class _Untitled(GenerateJsonSchema):
    """Titles repeat the names, and cost tokens on every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Json:
        return {key: value for key, value in super().model_schema(schema).items() if key != "title"}
