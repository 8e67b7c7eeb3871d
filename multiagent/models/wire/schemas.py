"""Output schemas in the subset that hosted providers enforce. The runtime checks the rest."""

from typing import Any

from multiagent.records.base import Json

_KEPT = ("type", "enum", "const", "description", "required")
_UNSUPPORTED = {"allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas", "definitions"}
_DEEPEST = 10


class _Inexpressible(Exception):
    pass


def strict(schema: Json, *, optional_fields: bool) -> Json | None:
    """The schema with objects closed, references inlined and bounds left out; None if that would change its meaning."""
    definitions = {f"#/$defs/{name}": each for name, each in schema.get("$defs", {}).items()}
    nodes = 0

    def convert(node: Any, depth: int) -> Json:
        nonlocal nodes
        nodes += 1
        if depth > _DEEPEST or nodes > 1000 or not isinstance(node, dict) or _UNSUPPORTED & node.keys():
            raise _Inexpressible
        if "$ref" in node:
            return convert(definitions.get(node["$ref"]), depth + 1)
        result = {key: node[key] for key in _KEPT if key in node}
        kinds = node.get("type", ())
        if choices := node.get("anyOf") or node.get("oneOf"):
            if "properties" in node:
                raise _Inexpressible
            result["anyOf"] = [convert(choice, depth + 1) for choice in choices]
        elif not kinds:
            raise _Inexpressible
        if "object" in kinds:
            fields = node.get("properties") or {}
            required = set(node.get("required", ()))
            fits = required <= fields.keys() if optional_fields else required == fields.keys()
            if not (fields and fits) or node.get("additionalProperties"):
                raise _Inexpressible
            result["properties"] = {name: convert(each, depth + 1) for name, each in fields.items()}
            result["additionalProperties"] = False
        if "array" in kinds:
            result["items"] = convert(node.get("items"), depth + 1)
        return result

    try:
        return convert(schema, 0)
    except _Inexpressible:
        return None


def openai_format(schema: Json | None) -> Json | None:
    """OpenAI takes only an object at the root, and enforces only a strict schema."""
    if not schema or schema.get("type") != "object":
        return None
    closed = strict(schema, optional_fields=False)
    return {"name": "output", "schema": closed or schema, "strict": bool(closed)}
