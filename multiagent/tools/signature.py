"""Reads a tool's description and parameters off a Python function."""

import inspect
import re
import traceback
from annotationlib import Format
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import lru_cache, partial
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Optional, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic_core import from_json, to_json

from multiagent.records.base import Json
from multiagent.records.errors import ConfigError

_NO_DEFAULT = inspect.Parameter.empty
_PLAIN_DEFAULTS = (str, int, float, bool, NoneType)


@dataclass(frozen=True, slots=True)
class Context:
    """What a tool gets from the application. The model neither sees nor sets it."""

    user: str | None = None
    deps: Any = field(default=None, repr=False)
    conversation: str = ""
    permissions: frozenset[str] = frozenset()
    now: datetime = field(default_factory=datetime.now)  # by the team's clock
    idempotency_key: str = ""  # a write's: the same for every attempt at it


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Like `inspect.signature`, but an annotation may name a type that is imported only for a type checker."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        inner = function.func if isinstance(function, partial) else function
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.description, self._described = _read_doc(inspect.getdoc(inner) or _own_doc(inner))
        # What a partial binds is the application's choice, so the model must not see or override it.
        bound = function.keywords if isinstance(function, partial) else {}
        self._parameters = {n: p for n, p in get_signature(function).parameters.items() if n not in bound}
        self.needs_instance = next(iter(self._parameters), None) == "self"
        if self.needs_instance:
            del self._parameters["self"]
        source = inspect.unwrap(inner)
        module = getattr(source if inspect.isroutine(source) else source.__call__, "__globals__", {})
        self.hints: dict[str, Any] = {}
        self._unresolved: dict[str, Exception] = {}
        for name, parameter in self._parameters.items():
            try:
                if parameter.annotation is not parameter.empty:
                    self.hints[name] = _resolve(parameter.annotation, module)
            except (NameError, AttributeError, TypeError) as error:
                self._unresolved[name] = error
        self.context = next((name for name in self._parameters if self._is_context(name)), None)
        self.names = [name for name in self._parameters if name != self.context]  # those that a model fills

    def _is_context(self, name: str) -> bool:
        if name in self._unresolved:  # imported only for a type checker
            return re.search(r"\bContext\b", str(self._parameters[name].annotation)) is not None
        hint = self.hints.get(name)
        return Context in (hint, *get_args(hint)) or (hint is None and name == "ctx")

    def plain_schema(self) -> Json | None:
        """The JSON Schema of `model()`, if every parameter is simple. It takes a tenth of the time of building that."""
        fields: Json = {}
        if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in self._parameters.values()):
            return None
        for name in self.names:
            hint, default = self.hints.get(name), self._parameters[name].default
            if default is None and hint is not None:
                hint = Optional[hint]  # noqa: UP045
            if not _is_plain(hint) or not (default is _NO_DEFAULT or type(default) in _PLAIN_DEFAULTS):
                return None
            field = from_json(_json_schema(hint, repr(hint))) | ({} if default is _NO_DEFAULT else {"default": default})
            field |= {"description": text} if (text := self._described.get(name)) else {}
            fields[name] = dict(sorted(field.items()))
        required = [name for name, field in fields.items() if "default" not in field]
        schema = {"additionalProperties": False, "properties": fields, "required": required, "type": "object"}
        return {key: value for key, value in schema.items() if value != []}

    def model(self) -> type[BaseModel]:
        """The parameters as a model. Each name is an alias, since some (`json`, `copy`) are taken in BaseModel."""
        described = self._described
        fields: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigError(f"tool {self.name}: name each parameter instead of {parameter}, or pass parameters=")
            if name != self.context:
                if problem := self._unresolved.get(name):
                    raise ConfigError(f"tool {self.name}: {problem}. Define or import {name}'s type at module level.")
                info = Field(alias=name, description=described[name]) if described.get(name) else Field(alias=name)
                default = ... if parameter.default is parameter.empty else parameter.default
                hint = self.hints.get(name, Any)
                # `note: str = None` tells the model that null is the default, so null must pass.
                if default is None and hint is not Any and get_origin(hint) is not Annotated:
                    hint = Optional[hint]  # noqa: UP045
                fields[f"p{len(fields)}"] = (Annotated[hint, info], default)
        try:
            return create_model("Arguments", __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)
        except PydanticUserError as error:
            if error.code == "typed-dict-version":
                raise ConfigError(f"tool {self.name}: {error.message}") from None
            raise ConfigError(
                f"tool {self.name}: a parameter's type cannot come from JSON. Pass clients through Context.deps."
            ) from None


def _is_plain(hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return all(type(value) in _PLAIN_DEFAULTS for value in get_args(hint))
    if get_origin(hint) in (list, Union, UnionType):
        return all(map(_is_plain, get_args(hint)))
    return hint in (str, int, float, bool, date, datetime, NoneType)


@lru_cache(1024)
def _json_schema(hint: Any, spelling: str) -> bytes:
    """`spelling` keeps apart hints that are equal but for their order."""
    return to_json(TypeAdapter(hint).json_schema())


def _read_doc(doc: str) -> tuple[str, dict[str, str | None]]:
    """The description, and each parameter's."""
    if "\n" not in doc and not doc.startswith((":", "@")):  # one line has no sections
        return doc.strip(), {}
    import docstring_parser

    parsed = docstring_parser.parse(doc)
    return (parsed.description or "").strip(), {each.arg_name: each.description for each in parsed.params}


def _own_doc(function: Any) -> str:
    """A callable object may be described on its `__call__`."""
    return inspect.getdoc(function.__call__) or "" if inspect.ismethod(function.__call__) else ""


def _resolve(annotation: Any, module: dict[str, Any]) -> Any:
    """An annotation written as text may name a type that is local to a function which is still running."""
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return get_type_hints(holder, module, {}, include_extras=True)["it"]
    except NameError:
        frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe()) if frame.f_globals is module]
        local = ChainMap(*(frame.f_locals for frame in frames))
        return get_type_hints(holder, module, dict(local), include_extras=True)["it"]
