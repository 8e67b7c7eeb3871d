"""Expressions over JSON, in a small part of Python's syntax, and text with {{expressions}} in it."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import simpleeval  # type: ignore[import-untyped]

from multiagent.records.base import as_text, clip
from multiagent.records.errors import ConfigError, MultiagentError, unknown
from multiagent.tools.results import as_json

MAX_LENGTH = 1000
MAX_NODES = 200
PLACEHOLDER = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)

Reference = tuple[Any, ...]  # a name, then the keys and positions that are read from it


class ExpressionError(MultiagentError):
    """An expression does not fit the values that it met."""


def _on_numbers(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """On text and lists, * and % can build a value of any size."""

    def apply(left: Any, right: Any) -> Any:
        if not isinstance(left, int | float) or not isinstance(right, int | float):
            raise TypeError("* and % take numbers")
        return operation(left, right)

    return apply


CONSTANTS = {"true": True, "false": False, "null": None}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (len, min, max, any, all, sorted, abs, int, float)},
    "sum": lambda numbers: sum(numbers),
    "round": lambda number, digits=None: round(number, digits and max(digits, -100)),
    "str": as_text,
    "lower": str.lower,
    "join": lambda items, separator=", ": separator.join(map(as_text, items)),
}
_KEPT = (ast.Add, ast.Sub, ast.Div, ast.FloorDiv, ast.Not, ast.USub, *ast.cmpop.__subclasses__())
OPERATORS = {kind: simpleeval.DEFAULT_OPERATORS[kind] for kind in _KEPT}
OPERATORS |= {ast.Mult: _on_numbers(operator.mul), ast.Mod: _on_numbers(operator.mod)}
SYNTAX: tuple[Any, ...] = (
    *OPERATORS,
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.List, ast.Tuple, ast.Dict, ast.Call),
    *(ast.BoolOp, ast.boolop, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.expr_context),
    *(ast.ListComp, ast.GeneratorExp, ast.comprehension),
)


class _Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    """A dot reads a key and never a Python attribute, so that only JSON is in reach."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        super().__init__(OPERATORS, dict(FUNCTIONS), names)
        self.nodes[ast.Attribute] = lambda node: _read(self._eval(node.value), node.attr)
        self.nodes[ast.Subscript] = lambda node: _read(self._eval(node.value), self._eval(node.slice))

    def _check_disallowed_items(self, item: Any) -> None:
        """JSON holds no modules or functions, and looking for them would walk a whole list at each mention."""


def _read(value: Any, key: Any) -> Any:
    """A skipped step is null, and so is each of its fields. A missing field is an error, since it may be a typo."""
    if value is None:
        return None
    if isinstance(key, str) and not isinstance(value, dict):
        raise TypeError(f"{'a list' if isinstance(value, list) else 'text or a number'} has no field {key!r}")
    try:
        return value[key]
    except KeyError:
        raise ValueError(unknown("field", str(key), value)) from None


class Expression:
    def __init__(self, source: str) -> None:
        whole = PLACEHOLDER.fullmatch(source.strip())
        self.source = (whole[1] if whole else source).strip()
        if len(self.source) > MAX_LENGTH:
            raise ConfigError(f"an expression has at most {MAX_LENGTH:,} characters. Use a function step.")
        try:
            self._tree = ast.parse(f"({self.source}\n)", mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            self._refuse("is not an expression. Write it as in Python, such as: order.total > 100 and not order.paid")
        if not self.source:
            self._refuse("is empty")
        nodes = list(ast.walk(self._tree))
        if len(nodes) > MAX_NODES:
            self._refuse(f"has more than {MAX_NODES} parts. Use a function step")
        for node in nodes:
            if isinstance(node, ast.Call) and (called := ast.unparse(node.func)) not in FUNCTIONS:
                raise ConfigError(unknown("function", called, FUNCTIONS))
            if not isinstance(node, SYNTAX):
                self._refuse(f"uses {type(node).__name__}, which expressions lack. Use a function step")
        self.references = list(_references(self._tree, frozenset(CONSTANTS)))

    def _refuse(self, problem: str) -> None:
        raise ConfigError(f"{clip(self.source, 80)!r} {problem}.") from None

    @property
    def path(self) -> Reference | None:
        """What it reads, if it does nothing else."""
        return _path(self._tree)

    def __call__(self, names: Mapping[str, Any]) -> Any:
        try:
            value = _Evaluator({**CONSTANTS, **names}).eval(self.source, self._tree)
            return value if self.path else as_json(value)
        except (simpleeval.InvalidExpression, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise ExpressionError(f"{self.source}: {clip(str(error), 300)}") from None


def _path(node: ast.AST) -> Reference | None:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(inner, key) | ast.Subscript(inner, ast.Constant(key)) if start := _path(inner):
            return (*start, key)
    return None


def _references(node: ast.AST, bound: frozenset[str]) -> Iterator[Reference]:
    if path := _path(node):
        if path[0] not in bound:
            yield path
    elif isinstance(node, ast.ListComp | ast.GeneratorExp):
        for loop in node.generators:
            yield from _references(loop.iter, bound)
            bound |= {name.id for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
            for condition in loop.ifs:
                yield from _references(condition, bound)
        yield from _references(node.elt, bound)
    else:
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from _references(child, bound)


class Template:
    """A JSON value whose strings may hold {{expressions}}. A string that is one expression keeps its value's type."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.expressions: list[Expression] = []
        self._parts = self._parse(source)
        self.references = [reference for expression in self.expressions for reference in expression.references]

    def _parse(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._parse(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._parse(inner) for inner in value]
        if not isinstance(value, str):
            return value
        pieces = PLACEHOLDER.split(value)
        if any("{{" in literal for literal in pieces[::2]):
            raise ConfigError(f"{clip(value, 80)!r} has a {{{{ with no }}}} after it.")
        parts = [Expression(piece) if odd % 2 else piece for odd, piece in enumerate(pieces) if odd % 2 or piece]
        self.expressions += [part for part in parts if isinstance(part, Expression)]
        return tuple(parts)

    def __call__(self, names: Mapping[str, Any]) -> Any:
        return _fill(self._parts, names)


def _fill(parts: Any, names: Mapping[str, Any]) -> Any:
    if isinstance(parts, dict):
        return {key: _fill(inner, names) for key, inner in parts.items()}
    if isinstance(parts, list):
        return [_fill(inner, names) for inner in parts]
    if not isinstance(parts, tuple):
        return parts
    values = [part if isinstance(part, str) else part(names) for part in parts]
    return values[0] if len(values) == 1 else "".join(as_text(value) for value in values if value is not None)
