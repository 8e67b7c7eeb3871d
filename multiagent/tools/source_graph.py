"""Follows a module-level name through the application's source files, without running them."""

import ast
import linecache
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec, resolve_name
from typing import NamedTuple

_SCOPE_TYPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Module(NamedTuple):
    name: str
    package: str
    path: str


class Reference(NamedTuple):
    module: Module
    name: str
    attribute_names: tuple[str, ...]  # what the referring code may read from it, if it is a module


def is_library(module_name: str, path: str, root_package: str) -> bool:
    """The package that defines the tool counts as the application even if it is installed."""
    package = module_name.partition(".")[0]
    if package == "multiagent" or package in sys.stdlib_module_names:
        return True
    return package != root_package and path.startswith(_get_library_directories())


@cache
def _get_library_directories() -> tuple[str, ...]:
    return tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))


def find_module(name: str, package: str, root_package: str) -> Module | None:
    """The application module that an import of `name` in `package` gives. Only its parent packages are imported."""
    with suppress(ImportError, ValueError, AttributeError):
        name = resolve_name(name, package)
        top_name = name.partition(".")[0]
        top_spec, is_loaded = find_spec(top_name), name in sys.modules
        if top_spec and not is_library(top_name, top_spec.origin or "", root_package):
            spec = sys.modules[name].__spec__ if is_loaded else find_spec(name)
            return Module(name, spec.parent or "", spec.origin or "") if spec else None
    return None


def get_definitions(module: Module, name: str) -> list[ast.stmt]:
    """The module-level statements that bind `name`, without docstrings."""
    linecache.checkcache(module.path)
    return _parse_definitions("".join(linecache.getlines(module.path))).get(name, [])


def find_references(statement: ast.stmt, origin: Reference, root_package: str) -> Iterator[Reference]:
    """The module-level names that `statement`, a definition of `origin`, depends on."""
    nodes = list(ast.walk(statement))
    is_import = isinstance(statement, ast.Import | ast.ImportFrom)
    own_attributes = tuple(sorted({node.attr for node in nodes if isinstance(node, ast.Attribute)}))
    attribute_names = origin.attribute_names if is_import else own_attributes
    for node in nodes:
        if isinstance(node, ast.Name):
            yield Reference(origin.module, node.id, attribute_names)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else None
            for alias in node.names:
                if not is_import or _get_bound_name(alias) == origin.name:
                    yield from find_imported(prefix, alias.name, origin.module.package, attribute_names, root_package)


def find_imported(
    prefix: str | None, name: str, package: str, attribute_names: tuple[str, ...], root_package: str
) -> Iterator[Reference]:
    """What `from prefix import name` gives, or `import name` if `prefix` is None."""
    if prefix is not None and (source := find_module(prefix, package, root_package)):
        yield Reference(source, name, attribute_names)
    full_name = name if prefix is None else f"{prefix}{'' if prefix.endswith('.') else '.'}{name}"
    if module := find_module(full_name, package, root_package):
        yield from (Reference(module, attribute, attribute_names) for attribute in attribute_names)


def _get_bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


@lru_cache(256)
def _parse_definitions(source: str) -> dict[str, list[ast.stmt]]:
    definitions = defaultdict(list)
    with suppress(SyntaxError):  # the file was edited after its import
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, _SCOPE_TYPES) and ast.get_docstring(node) is not None:
                del node.body[0]
        for name, statement in _iter_bindings(tree):
            definitions[name].append(statement)
    return definitions


def _iter_bindings(parent: ast.AST) -> Iterator[tuple[str, ast.stmt]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, _SCOPE_TYPES):
            yield node.name, node
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from ((_get_bound_name(alias), node) for alias in node.names)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from ((inner.id, node) for inner in ast.walk(target) if isinstance(inner, ast.Name))
        else:  # such as `if` and `try`
            yield from _iter_bindings(node)
