"""One step of a flow, and the checks that need no other step."""

import keyword
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import Any

from multiagent.agents.flows.actions import Question, ToolUse
from multiagent.agents.flows.expressions import CONSTANTS, Expression, Template
from multiagent.agents.function import Function, as_agent
from multiagent.records.base import Json, clip, digest
from multiagent.records.errors import ConfigError, unknown
from multiagent.runtime.context import Agent
from multiagent.tools import Tool, Toolset
from multiagent.tools.results import as_json
from multiagent.tools.schema import Invalid, Schema

GIVEN = ("message", "goal", "facts", "date", "user")  # what every expression can read
ITEM, ATTEMPT = "item", "attempt"
MAX_STEPS = 20_000
MAX_DEPTH = 16
MAX_RUNS = 100_000  # of one step, as items or as attempts
DEFAULT_ITEMS = 1000


class StepError(ConfigError):
    """Says where it is: `steps` holds the step's name after those of its groups, and `key` names the option."""

    def __init__(self, steps: tuple[str, ...], key: str, problem: str) -> None:
        super().__init__(f"step {'.'.join(steps)}: {key and f'{key}: '}{problem}")
        self.steps, self.key, self.problem = steps, key, problem


@contextmanager
def blame(step: str, key: str = "") -> Iterator[None]:
    try:
        yield
    except StepError as error:
        raise StepError((step, *error.steps), error.key, error.problem) from None
    except ConfigError as error:
        raise StepError((step,), key, str(error)) from None


class Step:
    """`do` is a worker, team, flow, tool, function, or list of steps. Later steps read its output by its name."""

    def __init__(
        self,
        name: str,
        do: Any = None,
        *,
        ask: str | None = None,
        reply: Any = None,
        args: Mapping[str, Any] | None = None,
        goal: str | None = None,
        after: str | Iterable[str] | None = None,
        when: str | None = None,
        each: str | None = None,
        until: str | None = None,
        at_most: int | None = None,
        at_once: int = 8,
        optional: bool = False,
    ) -> None:
        self.name, self.at_once, self.optional = name, at_once, optional
        self.after = after if after is None else (after,) if isinstance(after, str) else tuple(after)
        self.at_most = DEFAULT_ITEMS if at_most is None else at_most
        with blame(str(name)):
            _check_name(name)
            if sum(given is not None for given in (do, ask, reply)) != 1:
                raise ConfigError("give it exactly one of: something to do, `ask` and `reply`.")
            _check_repeats(each, until, at_most, at_once)
            self.group = Group(do) if isinstance(do, list | tuple) else None
            self.agent = None if self.group or reply is not None else _agent(name, do, args or {})
            if (args is not None or goal is not None) and (self.group or do is None):
                raise ConfigError("`args` and `goal` go with a worker, team, tool or function.")
            if (each or until) and reply is not None:
                raise ConfigError("a reply ends the flow, so it cannot repeat.")
        self.when, self.each = self._expression("when", when), self._expression("each", each)
        self.until = self._expression("until", until)
        self.reply = self._template("reply", reply)
        self.goal = self._template("goal", goal) or self._template("ask", ask)
        with blame(name, "args"):
            args = _complete(self.agent, args)
            self.args = args if args is None else {key: Template(as_json(value)) for key, value in args.items()}
            if isinstance(self.agent, ToolUse) and self.agent.tool:
                _check_constants(self.agent.tool, self.args or {})
        inner = self.group.version if self.group else self.agent and self.agent.version
        self.version = digest(name, inner, ask, reply, args, goal, self.after, when, each, until, at_most, optional)

    def _expression(self, key: str, source: str | None) -> Expression | None:
        with blame(self.name, key):
            if source is not None and not isinstance(source, str):
                raise ConfigError("write an expression as text. For more than one can say, add a function step.")
            return None if source is None else Expression(source)

    def _template(self, key: str, source: Any) -> Template | None:
        with blame(self.name, key):
            return None if source is None else Template(as_json(source))


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not name.isidentifier() or len(name) > 64:
        raise ConfigError("expressions use its name, so make it up to 64 letters, digits and underscores.")
    if keyword.iskeyword(name) or name in (*GIVEN, ITEM, ATTEMPT, *CONSTANTS):
        raise ConfigError(f"{name!r} already means something in an expression. Choose another name.")


def _check_repeats(each: str | None, until: str | None, at_most: int | None, at_once: int) -> None:
    if each and until:
        raise ConfigError("it has both `each` and `until`. Put one on a group that holds this step.")
    if until and at_most is None:
        raise ConfigError("this loop has no bound. Add `at_most`, the most times that it may run.")
    if at_most is not None and not (each or until):
        raise ConfigError("`at_most` goes with `each` or `until`.")
    for key, number in (("at_most", at_most), ("at_once", at_once)):
        if number is not None and (type(number) is not int or not 1 <= number <= MAX_RUNS):
            raise ConfigError(f"{key} is a whole number from 1 to {MAX_RUNS:,}, not {number!r}.")


def _agent(name: str, do: Any, args: Mapping[str, Any]) -> Agent:
    if do is None:
        return Question(name)
    if isinstance(do, Tool | Toolset):
        return ToolUse(name, do, frozenset(args))
    return Function(do, name, "") if callable(do) and not hasattr(do, "handle") else as_agent(do)


def _complete(agent: Agent | None, args: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Check a tool's or a function's arguments. A function's other required parameters read their own names."""
    given = dict(args or {})
    if isinstance(agent, Function):
        known, is_open = list(agent.parameters), agent.takes_any
        required = [name for name, parameter in agent.parameters.items() if parameter.default is parameter.empty]
        given = {name: f"{{{{{name}}}}}" for name in required} | given
        if args is None and not given:
            return None
    elif isinstance(agent, ToolUse):
        schema: Json = agent.tool.spec.parameters if agent.tool else {"additionalProperties": True}
        known, required = list(schema.get("properties", ())), schema.get("required", [])
        is_open = bool(schema.keys() - {"type", "properties", "required", "$defs", "title", "description"})
    else:
        return args
    if not is_open and (stray := next((name for name in given if name not in known), None)):
        raise ConfigError(unknown("parameter", stray, known))
    if missing := [name for name in required if name not in given]:
        raise ConfigError(f"the tool needs {', '.join(missing)}.")
    return given


def _check_constants(tool: Tool, args: Mapping[str, Template]) -> None:
    """Otherwise `order_id: 1001` for a text parameter would fail only after the steps before it had run."""
    schema = tool.spec.parameters
    fixed = {name: template.source for name, template in args.items() if not template.expressions}
    if fixed:
        kept = {key: schema[key] for key in ("properties", "$defs", "definitions") if key in schema}
        try:
            Schema(kept, f"tool {tool.name}").parse(fixed)
        except Invalid as problem:
            raise ConfigError(str(problem)) from None


class Group:
    """Steps, each with those that it waits for: the one before it, unless it says otherwise."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps: dict[str, Step] = {}
        self.after: dict[str, tuple[str, ...]] = {}
        before: tuple[str, ...] = ()
        for step in steps:
            if not isinstance(step, Step):
                raise ConfigError(f"{step!r} is not a step. Write Step(name, ...).")
            if step.name in self.steps:
                raise StepError((step.name,), "", "two steps have this name.")
            self.steps[step.name], self.after[step.name] = step, before if step.after is None else step.after
            before = (step.name,)
        groups = [step.group for step in steps if step.group]
        self.size: int = len(steps) + sum(group.size for group in groups)
        self.depth: int = 1 + max((group.depth for group in groups), default=0)
        if not 1 <= self.size <= MAX_STEPS or self.depth > MAX_DEPTH:
            raise ConfigError(f"a flow has 1 to {MAX_STEPS:,} steps, in groups at most {MAX_DEPTH} deep.")
        self.order = self._sorted()
        self.version: str = digest([step.version for step in steps])

    def _sorted(self) -> list[Step]:
        for name, after in self.after.items():
            if stray := next((other for other in after if other not in self.steps), None):
                raise StepError((name,), "after", clip(unknown("step beside it", str(stray), self.steps), 400))
        try:
            return [self.steps[name] for name in TopologicalSorter(self.after).static_order()]
        except CycleError as error:
            cycle = error.args[1]
            culprit = next(name for name in cycle if self.steps[name].after)
            problem = f"this cycle has no bound: {clip(' -> '.join(cycle), 300)}."
            raise StepError(
                (culprit,), "after", f"{problem} To repeat steps, group them and give `until` and `at_most`."
            ) from None

    def walk(self) -> Iterator[Step]:
        """Every step, in groups too."""
        for step in self.steps.values():
            yield step
            if step.group:
                yield from step.group.walk()
