"""The checks on a whole flow: every step can run, and reads only what exists by then."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter

from multiagent.agents.flows.actions import Question, ToolUse
from multiagent.agents.flows.expressions import Expression, ExpressionError, Reference, Template
from multiagent.agents.flows.step import ATTEMPT, GIVEN, ITEM, Group, Step, blame
from multiagent.agents.function import Function
from multiagent.agents.worker import Worker
from multiagent.records.base import Json, clip
from multiagent.records.errors import ConfigError, unknown
from multiagent.records.handoffs import Report

TEXT: Json = {"type": "string"}
Shape = Json  # a JSON Schema; empty where nothing is known


class Scope:
    """The names that a step can read, with their shapes."""

    def __init__(self, shapes: Mapping[str, Shape], is_ready: Callable[[str], bool] = lambda name: True) -> None:
        self.shapes, self.is_ready = shapes, is_ready

    def plus(self, shapes: dict[str, Shape], is_ready: Callable[[str], bool] = lambda name: True) -> Scope:
        names = ChainMap(shapes, self.shapes)  # type: ignore[arg-type]
        return Scope(names, lambda name: is_ready(name) if name in shapes else self.is_ready(name))

    def shape(self, reference: Reference) -> Shape:
        name, *keys = reference
        if name not in self.shapes:
            raise ConfigError(clip(unknown("step or value", name, self.shapes), 400))
        if not self.is_ready(name):
            raise ConfigError(f"step {name!r} does not come before this one. Move it up, or name it in `after`.")
        shape = self.shapes[name]
        for key in keys:
            shape, name = _inside(shape, key, name), f"{name}.{key}"
        return shape

    def check(self, sources: Iterable[Expression | Template | None]) -> None:
        for source in sources:
            for reference in source.references if source else ():
                self.shape(reference)


def check_flow(group: Group) -> None:
    _check_group(group, Scope(dict.fromkeys(GIVEN, TEXT) | {"facts": {}}))


def _check_group(group: Group, outer: Scope) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {name: {} for name in group.steps}
    bits = {name: number for number, name in enumerate(group.steps)}
    earlier: dict[str, int] = {}  # each step's ancestors, as a set of bits
    for step in group.order:
        mask = 0
        for name in group.after[step.name]:
            mask |= earlier[name] | 1 << bits[name]
            if _always_replies(group.steps[name]):
                with blame(step.name):
                    raise ConfigError(f"it can never run, because {name} always ends the flow. Give that a `when`.")
        earlier[step.name] = mask
        if step.name in outer.shapes:
            with blame(step.name):
                raise ConfigError("a step outside its group has the same name.")
        shapes[step.name] = _check_step(step, outer.plus(shapes, lambda name: bool(mask >> bits[name] & 1)))  # noqa: B023
    return shapes


def _always_replies(step: Step) -> bool:
    if step.each or (step.when and step.when.references):
        return False
    return any(map(_always_replies, step.group.order)) if step.group else step.reply is not None


def _check_step(step: Step, scope: Scope) -> Shape:
    with blame(step.name, "when"):
        scope.check([step.when])
        if step.when and _never(step.when):
            raise ConfigError(f"{step.when.source!r} is never true, so this step can never run.")
    with blame(step.name, "each"):
        scope.check([step.each])
        if step.each:
            path = step.each.path
            listed = scope.shape(path) if path else {}
            if _resolved(listed).get("type", "array") != "array":
                raise ConfigError(f"{step.each.source} is not a list.")
            scope = scope.plus({ITEM: _inside(listed, 0, step.each.source)})
    if step.until:
        scope = scope.plus({step.name: {}, ATTEMPT: {"type": "integer"}})
    shape, inner = _check_body(step, scope)
    if step.until:
        scope = scope.plus({step.name: shape})
        # Again, now that the last attempt's fields are known. Not around other loops: the work would double at each.
        if not (step.group and any(inner.until for inner in step.group.walk())):
            _check_body(step, scope)
        with blame(step.name, "until"):
            scope.plus(inner).check([step.until])
            if _never(step.until):
                raise ConfigError(f"{step.until.source!r} is never true. To run three times, write attempt == 3.")
    return {"type": "array", "items": shape} if step.each else shape


def _check_body(step: Step, scope: Scope) -> tuple[Shape, dict[str, Shape]]:
    """The shape of one run, and those of a group's steps."""
    said = "ask" if isinstance(step.agent, Question) else "goal"
    for key, sources in ((said, [step.goal]), ("reply", [step.reply]), ("args", (step.args or {}).values())):
        with blame(step.name, key):
            scope.check(sources)
    if step.group is None:
        return _output(step.agent), {}
    with blame(step.name):
        inner = _check_group(step.group, scope)
    return {"type": "object", "properties": inner}, inner


def _never(condition: Expression) -> bool:
    try:
        return not condition.references and not condition({})
    except ExpressionError as error:
        raise ConfigError(str(error)) from None


def _output(agent: Any) -> Shape:
    if isinstance(agent, Worker):
        return agent.output.json if agent.output else TEXT
    if isinstance(agent, ToolUse) and agent.tool and "view" not in agent.tool.options:
        return _returned(agent.tool.function)
    return _returned(agent.function) if isinstance(agent, Function) else TEXT if isinstance(agent, Question) else {}


def _returned(function: Callable[..., Any]) -> Shape:
    try:
        hint = get_type_hints(function).get("return", Any)
        return {} if hint in (Any, Report) else TypeAdapter(hint).json_schema(mode="serialization")
    except PydanticUserError, NameError, TypeError:  # a type that says nothing about its JSON
        return {}


def _resolved(shape: Any) -> Shape:
    """Without `$ref` and "or null". It keeps `$defs` for the fields inside."""
    for _ in range(8):  # a reference can point to itself
        if not isinstance(shape, dict):
            return {}
        definitions = shape.get("$defs", {})
        choices = [choice for choice in shape.get("anyOf", ()) if choice != {"type": "null"}]
        if "$ref" in shape:
            inner = definitions.get(shape["$ref"].removeprefix("#/$defs/"))
        elif len(choices) == 1:
            inner = choices[0]
        else:
            return {} if shape.keys() & {"anyOf", "oneOf", "allOf"} or isinstance(shape.get("type"), list) else shape
        shape = {"$defs": definitions, **inner} if isinstance(inner, dict) else {}
    return {}


def _inside(whole: Shape, key: Any, name: str) -> Shape:
    shape = _resolved(whole)
    kind, fields = shape.get("type"), shape.get("properties", {})
    if not isinstance(key, str):
        inner = shape.get("items") if "prefixItems" not in shape else None
    elif kind not in (None, "object"):
        what = {"array": "a list", "string": "text"}.get(kind, "a single value")
        raise ConfigError(f"{name} is {what}, so it has no field {key!r}.")
    elif fields and key not in fields and not shape.get("additionalProperties") and "patternProperties" not in shape:
        raise ConfigError(f"{name} has {unknown('field', key, fields)}")
    else:
        inner = fields.get(key)
    return {"$defs": shape.get("$defs", {}), **inner} if isinstance(inner, dict) else {}
