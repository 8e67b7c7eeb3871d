"""Decode one function call."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from multiagent.models.constrained.conversion import convert_value, spell_value
from multiagent.models.constrained.extraction import extract_changes, extract_values
from multiagent.models.constrained.grammar import (
    GrammarBuilder,
    get_variants,
    join_alternatives,
    quote_literal,
    relax_schema,
)
from multiagent.models.constrained.guesses import (
    find_unlikely_names,
    find_unsupported_names,
    has_rival_value,
    has_source,
)
from multiagent.models.constrained.prompts import CALL_START, NAME_PREFIX, format_call
from multiagent.models.constrained.retention import find_computed_dates, find_newer_values, get_retained_values
from multiagent.models.constrained.session import Session, parse_json
from multiagent.records.base import Json
from multiagent.records.calls import Completion, ToolCall
from multiagent.records.scene import ToolSpec

MAX_CALL_TOKENS = 1024


@dataclass(frozen=True, slots=True)
class DecodedCall:
    call: ToolCall  # without the optional arguments that have no value
    missing_names: Sequence[str] = ()  # of the arguments that must be looked up or asked for first
    cut_off: bool = False
    is_ambiguous: bool = False  # another record was nearly as likely, or the model went back to a replaced value


async def generate_call(
    session: Session, tools: Sequence[ToolSpec], keywords: Sequence[str], instruction: str = ""
) -> DecodedCall:
    """Choose one of `tools` and fill its arguments, or choose one of `keywords`, which take none."""
    builder = GrammarBuilder()
    # The model's token for the closing braces ends in a newline. Without it, another argument would be likelier.
    options = [
        rf"""{quote_literal(f'{tool.name}", "arguments": ')} {builder.add_arguments(tool.parameters)} "}}" "\n"?"""
        for tool in tools
    ]
    options += [quote_literal(f'{keyword}",') for keyword in keywords]
    root = f"call-start {quote_literal(f'\n{NAME_PREFIX}')} {join_alternatives(options)}"
    schema = _build_schema(tools, keywords)
    max_tokens = max(session.request.settings.max_tokens or 0, MAX_CALL_TOKENS)
    completion = await session.generate_choice(builder.build_grammar(root), schema, max_tokens, instruction, True)
    return await _check_call(session, tools, completion)


async def _check_call(session: Session, tools: Sequence[ToolSpec], completion: Completion) -> DecodedCall:
    """Remove the arguments that nobody gave, and restore those that the model lost, also in the last step."""
    call = _parse_call(completion.text)
    tool = next((tool for tool in tools if tool.name == call.name), None)
    if tool is None or call.malformed is not None:
        return DecodedCall(call, cut_off=completion.cut_off)
    needs_value = find_unsupported_names(session, call, tool, completion)
    spellings = {name: None if name in needs_value else value for name, value in call.arguments.items()}
    values = {
        name: await convert_value(session, tool, name, value) for name, value in spellings.items() if value is not None
    }
    needs_value |= {name: tool.writes for name, value in values.items() if value is None}

    unlikely_names = find_unlikely_names(call, tool, completion)
    newer = find_newer_values(session, tool, spellings, values)
    restored = {name: value for name, value in newer.items() if name in unlikely_names}
    restored |= get_retained_values(session, call, unlikely_names)
    computed_names = [name for name in find_computed_dates(session, spellings, values) if name not in restored]
    values |= restored
    if completion.logprobs:  # without them, an extracted value could be a guess
        omitted_names = [name for name in restored if name not in call.arguments and name not in tool.identifiers]
        restored |= await extract_changes(session, tool, omitted_names)
        names = [*_get_missing_names(tool, values, needs_value), *computed_names]
        restored |= await extract_values(session, tool, list(dict.fromkeys(names)), values)
    values |= restored
    spellings |= {name: spell_value(tool, name, value) for name, value in restored.items()}

    if missing_names := _get_missing_names(tool, values, needs_value):
        # One guess makes the next look certain, and the question would repeat it.
        spellings = {name: value if has_source(session, value, name) else None for name, value in spellings.items()}
    session.steps[-1] = ("assistant", format_call(ToolCall(name=call.name, arguments=spellings)))
    values = {name: value for name, value in values.items() if value is not None}
    return DecodedCall(
        ToolCall(name=call.name, arguments=dict.fromkeys(tool.parameters.get("required", ())) | values),
        missing_names,
        is_ambiguous=bool(newer.keys() - restored.keys()) or has_rival_value(session, call, completion),
    )


def _get_missing_names(tool: ToolSpec, values: Json, needs_value: dict[str, bool]) -> list[str]:
    """An optional argument is not worth a question while a required one is missing."""
    properties, required_names = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
    names = [name for name in required_names if values.get(name) is None and not _accepts_null(properties.get(name))]
    return names or [name for name, is_needed in needs_value.items() if is_needed and values.get(name) is None]


def _accepts_null(schema: Any) -> bool:
    return any("null" in variant.get("type", ()) for variant in get_variants(schema))


def _build_schema(tools: Sequence[ToolSpec], keywords: Sequence[str]) -> Json:
    """The same choice as the grammar, as `{"name": ..., "arguments": {...}}`."""
    options: list[Json] = [{"name": {"const": keyword}} for keyword in keywords]
    definitions: Json = {}
    for tool in tools:
        # Two tools can have different definitions with one name.
        parameters = json.loads(json.dumps(tool.parameters).replace('"#/$defs/', f'"#/$defs/{tool.name}.'))
        definitions |= {f"{tool.name}.{name}": schema for name, schema in parameters.get("$defs", {}).items()}
        nullable = {name: relax_schema(schema) for name, schema in parameters.get("properties", {}).items()}
        arguments = build_object_schema(nullable, tool.parameters.get("required", []))
        options.append({"name": {"const": tool.name}, "arguments": arguments})
    schema: Json = {"anyOf": [build_object_schema(option, list(option)) for option in options]}
    return schema | ({"$defs": definitions} if definitions else {})


def build_object_schema(properties: Json, required: Sequence[str]) -> Json:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _parse_call(text: str) -> ToolCall:
    """A keyword ends after its name, and so does not parse as JSON."""
    body = text.removeprefix(CALL_START).strip()
    value = parse_json(body)
    if isinstance(value, dict) and isinstance(arguments := value.get("arguments", {}), dict):
        return ToolCall(name=str(value.get("name")), arguments=arguments)
    return ToolCall(name=body.removeprefix(NAME_PREFIX).partition('"')[0], malformed=body)
