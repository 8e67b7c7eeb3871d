"""The application's own code around model calls, tool calls and handoffs."""

from collections.abc import Iterable
from typing import Any, TypeVar

from multiagent.concurrency import call
from multiagent.records.errors import ConfigError, unknown
from multiagent.tools import Context

T = TypeVar("T")
POINTS = ("before_model", "after_model", "before_tool", "after_tool", "before_handoff", "after_handoff")


class Hooks:
    """Each hook is an object with methods, or a function, named after its point.

    It returns None to observe, returns a value to replace its last argument, or raises Refused.
    """

    def __init__(self, hooks: Iterable[Any] = ()) -> None:
        self.given = tuple(hooks)
        self._at: dict[str, list[Any]] = {}
        for hook in self.given:
            names = [name for name in dir(hook) if name.startswith(("before_", "after_"))]
            found = {name: getattr(hook, name) for name in names} or {getattr(hook, "__name__", repr(hook)): hook}
            for point, function in found.items():
                if point not in POINTS:
                    raise ConfigError("hooks: " + unknown("hook", point, POINTS))
                self._at.setdefault(point, []).append(function)

    def __contains__(self, point: str) -> bool:
        return point in self._at

    async def apply(self, point: str, ctx: Context, subject: Any, value: T) -> T:
        for function in self._at.get(point, ()):
            changed = await call(function, ctx, subject, value)
            if changed is None:
                continue
            if point != "after_tool" and not isinstance(changed, type(value)):
                raise TypeError(f"{point} must return None or a {type(value).__name__}, not {type(changed).__name__}")
            value = changed
        return value
