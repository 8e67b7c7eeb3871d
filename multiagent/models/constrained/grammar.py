"""Build GBNF grammars from JSON Schema.

The grammar fixes the structure and the whitespace, so that no token is spent on indentation. It ignores bounds and
patterns, which the runtime validates.
"""

import json
from collections.abc import Iterable
from typing import Any

from multiagent.records.base import Json

BASE_RULES = r"""
string ::= "\"" ([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,17})
number ::= integer ("." [0-9]{1,12})?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" (value (", " value)*)? "]"
object ::= "{" (string ": " value (", " string ": " value)*)? "}"
value ::= string | number | boolean | null | array | object
date ::= [12] [0-9]{3} "-" [01] [0-9] "-" [0-3] [0-9]
time ::= [0-2] [0-9] ":" [0-5] [0-9] (":" [0-5] [0-9])?
twelve-hour-time ::= ("0"? [1-9] | "1" [0-2]) (":" [0-5] [0-9])? " " ([ap] "m" | [AP] "M")
time-argument ::= twelve-hour-time | ("00" | "1" [3-9] | "2" [0-3]) ":" [0-5] [0-9]
date-time ::= date "T" time ("Z" | [+-] [0-2] [0-9] ":" [0-5] [0-9])?
""".strip()
CALL_START_RULE = 'call-start ::= "<tool_call>"'
CALL_TOKEN_RULE = "call-start ::= <tool_call>"  # for a vocabulary with this token, so that it is not spelled in pieces
JSON_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
STRING_FORMATS = ("date", "time", "date-time")
ISO_DATE_PATTERN = "YYYY-MM-DD"
# By format. A date is in the customer's words. A time up to 12:59 has am or pm, so "7 in the evening" is not 07:00.
ARGUMENT_RULES = {"date": "string", "time": r'"\"" time-argument "\""'}


def quote_literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def join_alternatives(expressions: Iterable[str]) -> str:
    return f"({' | '.join(expressions)})"


def _quote_key(name: str) -> str:
    return quote_literal(f"{json.dumps(name, ensure_ascii=False)}: ")


class GrammarBuilder:
    def __init__(self) -> None:
        self._rules: list[str] = []
        self._reference_rules: dict[tuple[int, str], str] = {}

    def build_grammar(self, root_expression: str) -> str:
        rules = [f"rule{index} ::= {expression}" for index, expression in enumerate(self._rules)]
        return "\n".join([f"root ::= {root_expression}", *rules, CALL_START_RULE, BASE_RULES])

    def add_arguments(self, parameters: Json) -> str:
        """Return the expression for a call's arguments. They come in any order, and each may be null or absent."""
        members = [
            f"{_quote_key(name)} {self.add_argument_value(schema, parameters)}"
            for name, schema in parameters.get("properties", {}).items()
        ]
        if not members:
            return '"{}"'
        member = self._add_rule(join_alternatives(members))
        return f'"{{" ({member} (", " {member}){{0,{len(members) - 1}}})? "}}"'

    def add_argument_value(self, schema: Any, parameters: Json) -> str:
        return f"({ARGUMENT_RULES.get(get_string_format(schema)) or self.add_schema(schema, parameters)} | null)"

    def _add_rule(self, expression: str) -> str:
        self._rules.append(expression)
        return f"rule{len(self._rules) - 1}"

    def add_schema(self, schema: Any, document: Json) -> str:
        if not isinstance(schema, dict):
            return "value"
        if "$ref" in schema:
            return self._add_reference(schema["$ref"], document)
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            return join_alternatives(quote_literal(json.dumps(value, ensure_ascii=False)) for value in values)
        if variants := schema.get("anyOf") or schema.get("oneOf"):
            return join_alternatives(self.add_schema(variant, document) for variant in variants)
        json_type = schema.get("type")
        if isinstance(json_type, list):
            return join_alternatives(self.add_schema(schema | {"type": name}, document) for name in json_type)
        if schema.get("properties") and json_type in ("object", None):
            return self._add_object(schema, document)
        if json_type == "array" and "items" in schema:
            item = self._add_rule(self.add_schema(schema["items"], document))
            return f'"[" ({item} (", " {item})*)? "]"'
        if json_type == "string" and schema.get("format") in STRING_FORMATS:
            return rf'"\"" {schema["format"]} "\""'
        return json_type if json_type in JSON_TYPES else "value"

    def _add_reference(self, reference: str, document: Json) -> str:
        key = (id(document), reference)
        if key not in self._reference_rules:
            index = len(self._rules)
            self._reference_rules[key] = self._add_rule("")  # named first, because the target may refer to itself
            self._rules[index] = self.add_schema(resolve_reference(reference, document), document)
        return self._reference_rules[key]

    def _add_object(self, schema: Json, document: Json) -> str:
        """Required properties come first, then any of the others, each group in the schema's order."""
        required: list[str] = []
        optional: list[str] = []
        for name, property_schema in schema.get("properties", {}).items():
            rule = self._add_rule(f"{_quote_key(name)} {self.add_schema(property_schema, document)}")
            (required if name in schema.get("required", ()) else optional).append(rule)
        suffixes = [f'(", " {rule})?' for rule in optional]
        if required:
            members = " ".join([' ", " '.join(required), *suffixes])
        elif optional:
            sequences = (" ".join([rule, *suffixes[index + 1 :]]) for index, rule in enumerate(optional))
            members = f"{join_alternatives(sequences)}?"
        else:
            members = ""
        return f'"{{" {members} "}}"'


def resolve_reference(reference: str, document: Json) -> Any:
    """Return the schema at a local JSON pointer, or None if there is none."""
    target: Any = document if reference.startswith("#") else None
    for key in reference.split("/")[1:]:
        target = target.get(key) if isinstance(target, dict) else None
    return target


def relax_schema(schema: Any) -> Json:
    """Allow null, and the spellings of a date or a time that the prompt asks for."""
    return {"anyOf": [{"type": "string"} if get_string_format(schema) in ARGUMENT_RULES else schema, {"type": "null"}]}


def get_variants(schema: Any) -> list[Json]:
    """Return `schema` and the members of its `anyOf`."""
    variants = [schema, *schema.get("anyOf", ())] if isinstance(schema, dict) else []
    return [variant for variant in variants if isinstance(variant, dict)]


def get_argument_format(parameters: Json, name: str) -> str:
    return get_string_format(parameters.get("properties", {}).get(name))


def get_string_format(schema: Any) -> str:
    """Return the `format` of `schema` or of a variant of it, or "date" if a string's description has the pattern."""
    variants = get_variants(schema)
    if formats := [str(variant["format"]) for variant in variants if "format" in variant]:
        return formats[0]
    if not any(variant.get("type") == "string" and "enum" not in variant for variant in variants):
        return ""
    description = str(schema.get("description"))
    return "date" if ISO_DATE_PATTERN in description and "HH" not in description.upper() else ""
