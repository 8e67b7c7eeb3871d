"""A tool's options, and the mistakes in them that can be found when it is declared."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from difflib import get_close_matches
from string import Formatter
from typing import Any, TypedDict

from multiagent.concurrency import call
from multiagent.records.base import Json
from multiagent.records.errors import unknown
from multiagent.records.results import Approver
from multiagent.tools.schema import properties
from multiagent.tools.signature import Context, get_signature

Function = Callable[..., Any]
Policy = Approver | bool
LEGAL_NAME = re.compile(r"[\w.-]{1,128}")


class Options(TypedDict, total=False):
    name: str
    description: str
    parameters: Json  # a JSON Schema, instead of the function's annotations
    timeout: float
    view: Function  # result -> what the model sees of it
    secret: Collection[str]  # result fields, at any depth, that never reach a model or the journal
    permission: str  # offered only to callers who have it
    per_minute: int
    grounded: Collection[str]
    ungrounded: Collection[str]


class WriteOptions(Options, total=False):
    approval: Policy | Callable[..., Policy | Awaitable[Policy]]
    idempotent: bool
    confirm: str | Function
    check: Function  # raises ToolError if the call is not eligible


def problems(name: str, writes: bool, options: Mapping[str, Any], schema: Json) -> Iterator[str]:
    allowed = (WriteOptions if writes else Options).__annotations__
    yield from (unknown("option", option, allowed) for option in options if option not in allowed)
    if not isinstance(name, str) or not LEGAL_NAME.fullmatch(name):
        yield "give it a name= of letters, digits, dots, dashes and underscores"
    for option in ("timeout", "per_minute"):
        if not isinstance(value := options.get(option, 1), int | float) or not value > 0:
            yield f"{option} must be a number above 0, not {value!r}"
    for option in ("secret", "grounded", "ungrounded"):
        if isinstance(options.get(option), str):
            yield f"{option} must be a list of names"
    for option in ("view", "check"):
        if option in options and not callable(options[option]):
            yield f"{option} must be a function, not {options[option]!r}"
    approval = options.get("approval", True)
    if not callable(approval) and approval not in (True, False, "customer", "operator"):
        yield f"approval must be 'operator', 'customer', False or a function, not {approval!r}"
    names = schema.get("properties", {})
    if isinstance(confirm := options.get("confirm"), str):
        try:
            fields = [
                re.split(r"[.\[]", field)[0] for _, field, _, _ in Formatter().parse(confirm) if field is not None
            ]
        except ValueError as error:
            yield f"confirm: {error}. Write a plain brace twice."
        else:
            yield from ("confirm: " + unknown("parameter", field, names) for field in fields if field not in names)
    if schema.get("additionalProperties") is False:  # otherwise any name may come
        nested = dict(properties(schema))
        for option in ("grounded", "ungrounded"):
            strays = (stray for stray in options.get(option, ()) if stray not in nested and stray not in names)
            yield from (f"{option}: {unknown('parameter', stray, nested)}" for stray in strays)
        for option in ("approval", "check", "confirm"):
            if callable(function := options.get(option)):
                yield from (f"{option}: {unknown('parameter', stray, names)}" for stray in _strays(function, names))


def _unfilled(function: Function, names: Collection[str]) -> list[str]:
    """Its required parameters that are not the tool's. One such is for the Context."""
    return [
        name
        for name, p in get_signature(function).parameters.items()
        if name not in names and p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]


def _strays(function: Function, names: Collection[str]) -> list[str]:
    unfilled = _unfilled(function, names)
    others = [name for name in unfilled if name not in ("ctx", "context")]
    return others if len(unfilled) > 1 else [name for name in others if get_close_matches(name, names, cutoff=0.8)]


async def consult(function: Function, ctx: Context, values: Json, names: Collection[str]) -> Any:
    """Call a rule, check or text function with those of `ctx` and the arguments that it names."""
    parameters = get_signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    given = {name: value for name, value in values.items() if takes_all or name in parameters}
    # An optional argument of a JSON Schema may be absent.
    given |= {name: None if name in names else ctx for name in _unfilled(function, values)}
    return await call(function, **given)
