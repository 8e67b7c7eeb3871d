"""A function that a model may call, with what the runtime must know to call it safely."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cached_property, partial
from types import MethodType
from typing import Any, Protocol, Unpack, overload, runtime_checkable

from multiagent.concurrency import call
from multiagent.models.limits import Limiter, LocalLimiter
from multiagent.records.base import Json, digest, leaves
from multiagent.records.errors import ConfigError, ToolError
from multiagent.records.results import Approver
from multiagent.records.scene import ToolSpec
from multiagent.text.receipts import format_call
from multiagent.tools.identifiers import Identifier, IdentifierSelector, ParameterRoles
from multiagent.tools.options import Function as Function
from multiagent.tools.options import Options, WriteOptions, consult, problems
from multiagent.tools.results import as_json
from multiagent.tools.schema import Deferred, Schema
from multiagent.tools.signature import Context, Signature
from multiagent.tools.versioning import hash_function


class Tool:
    """Made by `@tool.read` and `@tool.write`. Calling it calls the plain function."""

    endpoint: str = ""  # of an OpenAPI operation: the method and the path template, as in "POST /v1/refunds"

    def __init__(self, function: Function, *, writes: bool = True, **options: Unpack[WriteOptions]) -> None:
        if not callable(function):
            raise ConfigError(f"a tool must be a function, not {function!r}")
        signature = Signature(function)
        self.function, self.writes, self.options = function, writes, options
        self.name = options.get("name", signature.name)
        self.timeout = options.get("timeout", 30.0)
        self.idempotent = options.get("idempotent", False)
        self.limiter: Limiter | None = None
        self._attribute, self._names = signature.name, signature.names
        self._context, self.needs_instance = signature.context, signature.needs_instance
        owner = f"tool {self.name}"
        if "parameters" in options:
            self._schema = Schema(_closed(options["parameters"]), owner)
        elif plain := signature.plain_schema():
            self._schema = Deferred(plain, signature.model)
        else:
            self._schema = Schema(signature.model(), owner)
        if problem := next(problems(self.name, writes, options, self._schema.json), None):
            raise ConfigError(f"tool {self.name}: {problem}")
        if per_minute := options.get("per_minute"):
            self.limiter = LocalLimiter(None, per_minute, None)

        parameters = self._schema.json
        overrides = dict.fromkeys(options.get("grounded", ()), True)
        overrides |= dict.fromkeys(options.get("ungrounded", ()), False)
        self._selector = IdentifierSelector(parameters, overrides, self._get_parameter_roles(), writes=writes)
        if parameters.get("additionalProperties") is False:
            del parameters["additionalProperties"]  # enforced here, so not worth its tokens
        identifiers = self._selector.names
        description = options.get("description", signature.description)
        source = (function, options.get("view"), options.get("secret"))
        self.spec = ToolSpec(self.name, description, parameters, writes, identifiers, source, self.identifiers)

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = name

    def __get__(self, instance: Any, owner: type | None = None) -> Tool:
        """A decorated method is one tool for each instance, so that its rate limit lasts."""
        if instance is None or not self.needs_instance:
            return self
        bound = Tool(MethodType(self.function, instance), writes=self.writes, **self.options)
        getattr(instance, "__dict__", {})[self._attribute] = bound
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{'write' if self.writes else 'read'} tool {self.name}>"

    def parse(self, arguments: Json) -> Json:
        """The function's keyword arguments, or Invalid."""
        parsed = self._schema.parse(arguments)
        if isinstance(parsed, dict):
            return parsed
        return dict(zip(self._names, vars(parsed).values(), strict=True))

    def _get_parameter_roles(self) -> ParameterRoles:
        return ParameterRoles()

    def identifiers(self, arguments: Json) -> list[Identifier]:
        """The values that must be grounded, each with the keys that lead to it."""
        return self._selector.find_identifiers(arguments)

    async def run(self, ctx: Context, values: Json) -> Any:
        try:
            result = await call(self.function, **values, **({self._context: ctx} if self._context else {}))
            # A generator has done nothing yet. It must run here, under the timeout, where its errors count.
            if inspect.isasyncgen(result):
                return [item async for item in result]
            return await call(list, result) if inspect.isgenerator(result) else result
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RuntimeError("something that the tool waited for was cancelled") from error

    async def _consult(self, function: Function, ctx: Context, values: Json) -> Any:
        return await consult(function, ctx, values, self.spec.parameters.get("properties", ()))

    async def check(self, ctx: Context, values: Json) -> None:
        if "check" in self.options and await self._consult(self.options["check"], ctx, values) is False:
            raise ToolError("This request is not eligible.")

    async def approver(self, ctx: Context, values: Json) -> Approver | None:
        """Only a plain False waives approval: a rule that forgets to return gets an operator."""
        policy = self.options.get("approval", True)
        answer = await self._consult(policy, ctx, values) if callable(policy) else policy
        return None if answer is False else "customer" if answer == "customer" else "operator"

    async def describe(self, ctx: Context, values: Json) -> str:
        """The call in one readable line."""
        confirm = self.options.get("confirm")
        if confirm is None:
            text = format_call(self.name, as_json(values))
        elif isinstance(confirm, str):
            shown = {name: value.value if isinstance(value, Enum) else value for name, value in values.items()}
            text = confirm.format_map(defaultdict(str, shown))  # a JSON Schema's optional argument may be absent
        else:
            text = await self._consult(confirm, ctx, values)
        return " ".join(str(text).split())  # a line break in an argument must not forge a line of the reply

    @cached_property
    def version(self) -> str:
        """Changes with the parameters or the code, but not with descriptions."""
        shape = [leaf for leaf in leaves(self.spec.parameters) if leaf[0][-1:] != ("description",)]
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        if code is None:
            return digest(shape)
        constants = [c for c in code.co_consts if isinstance(c, str | int | float) and c != self.function.__doc__]
        return digest(shape, code.co_code.hex(), code.co_names, constants)

    @cached_property
    def full_version(self) -> str:
        """Also changes with the code that the function calls. It is read at the first write, after all imports."""
        return f"{self.version}.{digest(self.endpoint, hash_function(self.function))}"

    def has_version(self, stored_version: str) -> bool:
        """Whether an approval or an intent was stored for this code. Store format 1 holds only `version`."""
        return stored_version in (self.full_version, self.version)


def _closed(schema: Json) -> Json:
    """Refuse unnamed arguments, which the function would not expect, unless the schema allows them."""
    is_open = schema.keys() & {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"}
    return {"type": "object", **schema} if is_open else {"type": "object", **schema, "additionalProperties": False}


@runtime_checkable
class Toolset(Protocol):
    """Tools that are listed when first needed, such as an MCP server's."""

    async def tools(self) -> Sequence[Tool]: ...

    async def aclose(self) -> None: ...


def as_tool(function: Function) -> Tool:
    """A function that declares nothing is a write."""
    made = function if isinstance(function, Tool) else Tool(function)
    if made.needs_instance:
        raise ConfigError(f"tool {made.name} is a method, so take it from an instance: client.{made.name}")
    return made


class _Decorators:
    @overload
    def read(self, function: Function, /, **options: Unpack[Options]) -> Tool: ...
    @overload
    def read(self, /, **options: Unpack[Options]) -> Callable[[Function], Tool]: ...
    def read(self, function: Function | None = None, /, **options: Any) -> Any:
        """Declare a tool that changes nothing."""
        make: Callable[[Function], Tool] = partial(Tool, writes=False, **options)
        return make if function is None else make(function)

    @overload
    def write(self, function: Function, /, **options: Unpack[WriteOptions]) -> Tool: ...
    @overload
    def write(self, /, **options: Unpack[WriteOptions]) -> Callable[[Function], Tool]: ...
    def write(self, function: Function | None = None, /, **options: Any) -> Any:
        """Declare a tool that changes something. It needs an operator's approval unless `approval` says otherwise."""
        make: Callable[[Function], Tool] = partial(Tool, writes=True, **options)
        return make if function is None else make(function)

    __call__ = write


tool = _Decorators()
