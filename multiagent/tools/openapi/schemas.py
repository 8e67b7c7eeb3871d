"""OpenAPI's schemas as one self-contained JSON Schema of a request."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from multiagent.records.base import Json, clip
from multiagent.records.errors import ConfigError
from multiagent.tools.openapi.document import Document
from multiagent.tools.remote import MAX_DESCRIPTION
from multiagent.tools.schema import GROUNDING

MAX_VALUES = 100_000
ONE = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
ONE |= {"unevaluatedProperties", "unevaluatedItems"}
MANY = {"allOf", "anyOf", "oneOf", "prefixItems"}
NAMED = {"properties", "patternProperties", "dependentSchemas"}
NOTES = {"description", "default", GROUNDING}
# Everything else (examples, titles, extensions) costs tokens on every call and changes no answer.
KEPT = {
    *(NOTES | ONE | MANY | NAMED),
    *("$ref", "type", "enum", "const", "format", "pattern", "required", "dependentRequired", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains"),
}


def merged(document: Document, schema: Json) -> Json:
    """The schema with its own `$ref` and `allOf` folded in, so that its properties can be arguments."""
    parts: dict[int, Json] = {}
    pending = [schema]
    for part in pending:
        if isinstance(part, dict) and id(part) not in parts:
            parts[id(part)] = part
            pending += [document.target(part["$ref"])] if "$ref" in part else []
            pending += part.get("allOf", ())
    whole: Json = {}
    for part in parts.values():
        for keyword, value in part.items():
            if keyword == "properties":
                fields = whole.setdefault(keyword, {})
                fields |= {n: {"allOf": [fields[n], f]} if n in fields else f for n, f in value.items()}
            elif keyword == "required" and isinstance(value, list):
                whole[keyword] = [*whole.get(keyword, ()), *value]
            elif keyword not in ("$ref", "allOf", "required"):
                whole.setdefault(keyword, value)
    return whole


def writable(document: Document, schema: Json) -> tuple[Json, list[str]]:
    """The properties and required names, without those that only responses have."""
    fields = schema.get("properties", {})
    theirs = {name for name, field in fields.items() if merged(document, field).get("readOnly")}
    required = schema.get("required")
    names = dict.fromkeys(required) if isinstance(required, list) else ()
    return {n: field for n, field in fields.items() if n not in theirs}, [n for n in names if n not in theirs]


class Converter:
    """Converts each referenced schema once, so that the result grows no faster than the file."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._uses: Counter[str] = Counter()
        self._converted: Json = {}
        self._names: dict[str, str] = {}
        self._definitions: Json = {}
        self._room = MAX_VALUES

    def standalone(self, schema: Json) -> Json:
        root = self._convert(schema)
        while waiting := self._uses.keys() - self._converted.keys():
            self._converted |= {ref: self._convert(self._document.target(ref)) for ref in sorted(waiting)}
        whole: Json = self._link(root)
        return whole | {"$defs": self._definitions} if self._definitions else whole

    def _count(self, value: Any) -> None:
        """YAML aliases can make a short file hold a vast value."""
        self._room -= 1
        if self._room < 0:
            raise ConfigError(f"its schema has more than {MAX_VALUES:,} parts. Describe less of it in the file.")
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self._count(inner)

    def _convert(self, source: Any) -> Any:
        if not isinstance(source, dict):
            self._count(source)
            return source
        schema = {keyword: value for keyword, value in source.items() if keyword in KEPT}
        self._count([value for keyword, value in schema.items() if keyword not in ONE | MANY | NAMED])
        if "properties" in schema or "required" in schema:
            schema["properties"], schema["required"] = writable(self._document, source)
            schema = {key: value for key, value in schema.items() if value or key not in ("properties", "required")}
        if "description" in schema:
            schema["description"] = clip(str(schema["description"] or "").strip(), MAX_DESCRIPTION)
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
                schema[exclusive] = schema.pop(bound)
        if "discriminator" in source and "oneOf" in schema:  # its variants may overlap
            schema["anyOf"] = schema.pop("oneOf")
        if "$ref" in schema:
            self._uses[schema["$ref"]] += 1
        schema = _mapped(schema, self._convert)
        return _nullable(schema) if source.get("nullable") is True else schema

    def _link(self, schema: Any) -> Any:
        """Write out what is used once or is a plain value. The rest, which includes every cycle, goes in `$defs`."""
        if not isinstance(schema, dict):
            return schema
        linked = _mapped(schema, self._link)
        if (ref := linked.get("$ref")) is not None:
            target = self._converted[ref]
            plain = not isinstance(target, dict) or not target.keys() & {"$ref", *ONE, *MANY, *NAMED}
            if self._uses[ref] == 1 or plain:
                del linked["$ref"]
                linked["allOf"] = [self._link(target), *linked.get("allOf", ())]
            else:
                linked["$ref"] = f"#/$defs/{self._define(ref)}"
        parts = linked.get("allOf", ())
        if len(parts) == 1 and isinstance(parts[0], dict) and linked.keys() <= {"allOf", *NOTES}:
            return linked.pop("allOf")[0] | linked
        return linked

    def _define(self, ref: str) -> str:
        if ref not in self._names:
            name = re.sub(r"\W", "_", ref.rpartition("/")[2], flags=re.ASCII)
            while name in self._names.values():
                name += "_"
            self._names[ref] = name
            self._definitions[name] = self._link(self._converted[ref])
        return self._names[ref]


def _mapped(schema: Json, change: Callable[[Any], Any]) -> Json:
    """A copy with `change` applied to each schema directly inside."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in ONE:
            copy[keyword] = change(value)
        elif keyword in MANY:
            copy[keyword] = [change(inner) for inner in value]
        elif keyword in NAMED:
            copy[keyword] = {name: change(inner) for name, inner in value.items()}
    return copy


def _nullable(schema: Json) -> Json:
    if isinstance(schema.get("type"), str) and not schema.keys() & {"$ref", *MANY}:
        choices = {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
        return schema | {"type": [schema["type"], "null"]} | choices
    notes = {keyword: schema.pop(keyword) for keyword in sorted(NOTES & schema.keys())}
    return {"anyOf": [schema, {"type": "null"}]} | notes
