"""A hash of the application code that a function runs. It is equal in every process that has the same code."""

import ast
import dis
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType, NoneType
from typing import Any

from multiagent.records.base import digest
from multiagent.tools.source_graph import (
    Module,
    Reference,
    find_imported,
    find_references,
    get_definitions,
    is_library,
)

_SCALAR_TYPES = (str, bytes, int, float, complex, slice, Decimal, Enum, NoneType)


def hash_function(function: Callable[..., Any]) -> str:
    """Covers the function's bytecode, its closure and decorators, and the module-level definitions that it reaches.

    Those definitions are hashed as source, since a value such as a port differs between processes. Comments,
    docstrings, line numbers, installed libraries and the state of objects are left out.
    """
    return digest(list(_CodeWalker(function).walk_all()))


class _CodeWalker:
    def __init__(self, root: Callable[..., Any]) -> None:
        module_name = getattr(root.func if isinstance(root, partial) else root, "__module__", None) or ""
        self._root_package = module_name.partition(".")[0]
        self._visited: set[object] = set()
        # Queues, since a call graph can be deeper than the stack.
        self._values: deque[tuple[Any, Sequence[str]]] = deque([(root, ())])
        self._references: deque[Reference] = deque()

    def walk_all(self) -> Iterator[Any]:
        while self._values:
            yield from self._walk_value(*self._values.popleft())
        while self._references:
            if self._mark_visited(reference := self._references.popleft()):
                for statement in get_definitions(reference.module, reference.name):
                    if not isinstance(statement, ast.Import | ast.ImportFrom) and self._mark_visited(statement):
                        yield ast.dump(statement)
                    self._references += find_references(statement, reference, self._root_package)

    def _walk_value(self, value: Any, attribute_names: Sequence[str]) -> Iterator[Any]:
        """The code behind `value`. For a class or an instance, only `attribute_names` are followed."""
        value_type = type(value)  # isinstance would evaluate a lazy proxy
        if issubclass(value_type, partial):
            yield list(map(_format_constant, [*value.args, *value.keywords.items()]))
            self._values.append((value.func, ()))
        elif value_type is MethodType:
            self._values += [(value.__func__, ()), (value.__self__, _get_names(value.__func__))]
        elif value_type is FunctionType:
            yield from self._walk_function(value)
        elif (wrapped := _get_wrapped(value)) is not None:
            self._values.append((wrapped, ()))
        else:
            yield from self._walk_class(value if issubclass(value_type, type) else value_type, attribute_names)

    def _walk_function(self, function: FunctionType) -> Iterator[Any]:
        namespace = function.__globals__
        module = Module(*(namespace.get(key) or "" for key in ("__name__", "__package__", "__file__")))
        if not self._mark_visited(function):
            return
        if is_library(module.name, module.path, self._root_package):
            self._values.append((_get_wrapped(function), ()))
            return
        names = _get_names(function)
        yield _format_code(function.__code__)
        for prefix, name in _find_imports(function.__code__):
            self._references += find_imported(prefix, name, module.package, names, self._root_package)
        for name in _get_names(function, opname="LOAD_GLOBAL"):
            if name in namespace and not name.startswith("__"):
                yield from self._walk_global(Reference(module, name, names), namespace[name])
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable is not assigned yet
                self._values.append((cell.cell_contents, names))
                # In a decorator's wrapper, these are the decorator's arguments.
                yield _format_constant(cell.cell_contents) if hasattr(function, "__wrapped__") else None

    def _walk_global(self, reference: Reference, value: Any) -> Iterator[Any]:
        self._references.append(reference)
        statements = get_definitions(reference.module, reference.name)
        # The loaded value counts too where it is fixed, since the file may have been edited after its import.
        is_literal = all(isinstance(getattr(statement, "value", None), ast.Constant) for statement in statements)
        if reference.name.isupper() and is_literal:
            yield _format_constant(value)
        if not statements:  # a notebook, or a star import
            yield _format_constant(value.__defaults__) if type(value) is FunctionType else None
        if not statements or isinstance(statements[0], ast.FunctionDef | ast.AsyncFunctionDef):
            self._values.append((value, reference.attribute_names))

    def _walk_class(self, cls: type, attribute_names: Sequence[str]) -> Iterator[Any]:
        for base in cls.__mro__:
            path = getattr(sys.modules.get(base.__module__), "__file__", None) or ""
            for name in () if is_library(base.__module__, path, self._root_package) else vars(base):
                if name in ("__init__", "__call__", *attribute_names) and self._mark_visited((base, name)):
                    member = vars(base)[name]
                    yield _format_constant(member) if name.isupper() else None
                    self._values += [(member, ()), (cls, _get_names(_get_wrapped(member) or member))]

    def _mark_visited(self, key: object) -> bool:
        """Record the visit, and return whether it is the first."""
        is_first = key not in self._visited
        self._visited.add(key)
        return is_first


def _get_wrapped(value: Any) -> Any:
    """The function inside a property, a staticmethod, a Tool, or a wrapper such as functools.cache."""
    value_type = type(value)
    for name in ("__wrapped__", "fget", *["function"] * value_type.__module__.startswith("multiagent.")):
        found = None if issubclass(value_type, type) else inspect.getattr_static(value, name, None)
        if found is not None and type(found) is not property:  # a proxy's property would evaluate it
            return getattr(value, name)
    return None


def _iter_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code(constant)


def _get_names(function: Any, opname: str = "") -> tuple[str, ...]:
    """The global and attribute names in a function and its nested scopes, or only the operands of `opname`."""
    scopes = list(_iter_code(function.__code__)) if type(function) is FunctionType else []
    if opname:
        names = {op.argval for scope in scopes for op in dis.get_instructions(scope) if op.opname == opname}
        return tuple(sorted(names))
    return tuple(sorted({name for scope in scopes for name in scope.co_names}))


def _find_imports(code: CodeType) -> Iterator[tuple[str | None, str]]:
    """The imports inside a function: the module after `from`, if any, and the name after `import`."""
    for scope in _iter_code(code):
        operations = [op for op in dis.get_instructions(scope) if op.opname != "EXTENDED_ARG"]
        for level, from_names, op in zip(operations, operations[1:], operations[2:], strict=False):
            if op.opname == "IMPORT_NAME" and from_names.argval:
                yield from (("." * level.argval + op.argval, name) for name in from_names.argval)
            elif op.opname == "IMPORT_NAME":
                yield None, op.argval


def _format_code(code: CodeType) -> list[Any]:
    constants = code.co_consts[bool(code.co_flags & inspect.CO_HAS_DOCSTRING) :]
    return [code.co_code.hex(), code.co_exceptiontable.hex(), code.co_names, list(map(_format_constant, constants))]


def _format_constant(value: Any) -> Any:
    """JSON for an immutable value, and None for any other."""
    value_type = type(value)
    if value_type is CodeType:
        return _format_code(value)
    if value_type is tuple:
        return list(map(_format_constant, value))
    if value_type is frozenset:
        return sorted(str(_format_constant(item)) for item in value)
    return repr(value) if issubclass(value_type, _SCALAR_TYPES) else None
