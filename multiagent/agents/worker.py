"""A domain worker: a description, a few tools, and a model."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from multiagent.agents.cache import Cache
from multiagent.agents.review import Check, checks
from multiagent.agents.texts import Text, listed, read, read_all
from multiagent.agents.worker_loop import WorkerLoop
from multiagent.models import Model
from multiagent.records.base import Json, digest
from multiagent.records.calls import Settings
from multiagent.records.errors import ConfigError
from multiagent.records.handoffs import Handoff, Report
from multiagent.records.scene import HUMAN, OTHERS, Card
from multiagent.runtime.builtin_tools import RESERVED
from multiagent.runtime.context import Turn
from multiagent.tools import Tool, Toolset, as_tool
from multiagent.tools.schema import Schema

RESERVED_NAMES = ("supervisor", HUMAN, OTHERS)
SHAPES = {"type", "properties", "required", "items", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}


class Worker:
    """The supervisor chooses workers by `description`; `instructions` are for the worker itself."""

    def __init__(
        self,
        name: str,
        description: str,
        *,
        tools: Iterable[Callable[..., Any] | Toolset] = (),
        instructions: Text = "",
        constraints: Text | Iterable[Text] = (),
        examples: Iterable[str] = (),
        output: Any = None,
        model: str | Model | None = None,
        settings: Settings | Json | None = None,
        require_tool: bool = False,
        review: Check | Sequence[Check] = (),
        cache: Cache | None = None,
    ) -> None:
        if not isinstance(description, str):
            raise ConfigError(f"worker {name}: the description must be text, not {description!r}")
        self.name, self.description = checked_name(name), description
        self.instructions, self.constraints = read(instructions), read_all(constraints)
        self.examples = read_all(examples)
        if isinstance(output, dict) and not output.keys() & SHAPES:  # any answer would fit it
            example = '{"type": "object", "properties": {"age": {"type": "integer"}}}'
            raise ConfigError(f"worker {name}: output is a JSON Schema, such as {example}, not {output!r:.80}")
        self.output = None if output in (None, str) else Schema(output, f"worker {name}: output")
        self.model = Model(model) if isinstance(model, str) else model
        self.settings = Settings.model_validate(settings or {})
        if cache is not None and not hasattr(cache, "through"):
            raise ConfigError(f"worker {name}: cache takes Cache(ttl=seconds), not {cache!r}")
        self.require_tool, self.review, self.cache = require_tool, checks(review), cache
        given = listed(tools)
        self.toolsets = [item for item in given if isinstance(item, Toolset)]
        self.tools = self._by_name(as_tool(item) for item in given if not isinstance(item, Toolset))
        self.tool_specs = {name: tool.spec for name, tool in self.tools.items()}  # and toolsets', once listed
        if require_tool and not given:
            raise ConfigError(f"worker {name}: require_tool is set, but it has no tools")

    def _by_name(self, tools: Iterable[Tool]) -> dict[str, Tool]:
        named: dict[str, Tool] = {}
        for tool in tools:
            if tool.name in named or tool.name in RESERVED:
                raise ConfigError(f"worker {self.name}: the tool name {tool.name!r} is taken. Give it another name=.")
            if self.cache and self.cache.public and (tool.writes or "permission" in tool.options):
                raise ConfigError(
                    f"worker {self.name} is public and runs as nobody, so {tool.name} must be a read with no permission"
                )
            named[tool.name] = tool
        return named

    async def all_tools(self) -> dict[str, Tool]:
        listed = [tool for toolset in self.toolsets for tool in await toolset.tools()]
        tools = self._by_name([*self.tools.values(), *listed])
        self.tool_specs.update({name: tool.spec for name, tool in tools.items()})
        return tools

    @cached_property
    def card(self) -> Card:
        specs = [tool.spec for tool in self.tools.values()]
        return Card(self.name, self.description, self.examples, specs, has_output=self.output is not None)

    @cached_property
    def version(self) -> str:
        tools = [(tool.name, tool.spec.description, tool.version) for tool in self.tools.values()]
        models = (self.model and self.model.name, self.settings.model_dump(), self.output and self.output.json)
        return digest(self.name, self.description, self.instructions, self.constraints, tools, models)

    def parts(self) -> Sequence[Any]:
        return [*self.toolsets, *self.review, *filter(None, [self.model])]

    async def handle(self, turn: Turn, handoff: Handoff) -> Report:
        return await (self.cache.through(turn, handoff, self._work) if self.cache else self._work(turn, handoff))

    async def _work(self, turn: Turn, handoff: Handoff) -> Report:
        return await WorkerLoop(self, turn, handoff, permitted(await self.all_tools(), turn)).run()


def permitted(tools: dict[str, Tool], turn: Turn) -> dict[str, Tool]:
    allowed = {None, *turn.permissions}
    return {name: tool for name, tool in tools.items() if tool.options.get("permission") in allowed}


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]{1,64}", name) or name in RESERVED_NAMES:
        raise ConfigError(
            f"{name!r} cannot name a worker. Use up to 64 letters, digits, dashes and underscores, "
            f"other than {', '.join(RESERVED_NAMES)}."
        )
    return name
