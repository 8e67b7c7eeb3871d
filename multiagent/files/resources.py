"""How a team or role file names models and tools."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from multiagent.files.schema import Many, Section, Text
from multiagent.models.prices import Price
from multiagent.records.base import Json


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):  # what is here instead may be the key itself, so it is not shown
        raise ValueError("give the name of an environment variable in capitals, such as MY_API_KEY, not its value.")
    return name


Variable = Annotated[str, AfterValidator(_variable)]


class ModelEntry(Section):
    """The arguments of `Model`, but for the key."""

    shorthand: ClassVar = "name"
    spellings: ClassVar = {
        "model": "name",
        "api_base": "base_url",
        "url": "base_url",
        "provider": "name: provider:model",
    }

    name: Text
    """provider:model, or local."""
    base_url: Text | None = None
    api_key_env: Variable | None = None
    """The environment variable that holds the key."""
    guided: bool | None = None
    """Make tool calls under a grammar. Default: only for local."""
    fallback: Many["ModelEntry"] = Field(default_factory=list)  # noqa: UP037 (pydantic fails on it unquoted)
    """Tried in order when this one fails."""
    timeout: float | None = None
    """Seconds for one attempt."""
    retries: int | None = None
    backoff: float | None = None
    """Seconds before the first retry. It doubles each time."""
    price: Price | None = None
    context_window: int | None = Field(None, gt=0)
    """Tokens of input and output that the model accepts. It sets when an agent's history is compacted."""
    concurrency: int | None = None
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    temperature: float | None = None
    seed: int | None = None
    max_tokens: int | None = None
    """The cap on one call's output."""
    reasoning_effort: Text | None = None
    extra: Json | None = None
    """Fields merged into the request body."""


class ToolOptions(Section):
    """The options of `@tool.write`. Functions are named as file.py:name."""

    name: Text | None = None
    description: Text | None = None
    timeout: float | None = Field(None, gt=0)
    approval: Annotated[Any, WithJsonSchema({"type": ["string", "boolean"]})] = None
    """operator, customer, false, or a function."""
    idempotent: bool | None = None
    """Whether a write in doubt may be sent again with the same key."""
    confirm: Text | None = None
    """What the approver reads, with {argument} placeholders."""
    check: Text | None = None
    """A function that raises ToolError if the call is not eligible."""
    view: Text | None = None
    """A function from the result to what the model sees of it."""
    secret: Many[Text] | None = None
    """Result fields that never reach a model or the journal."""
    grounded: Many[Text] | None = None
    """More arguments whose values the customer, the caller or a tool must have given."""
    ungrounded: Many[Text] | None = None
    """Identifier arguments that the model may make up."""
    permission: Text | None = None
    """It is offered only to callers who have this."""
    per_minute: int | None = None


class Backend(Section):
    spellings: ClassVar = {"headers": "headers_env", "env": "env_from", "tools": "allow", "args": "command: [a, b]"}

    allow: Many[Text]
    """The tools or operations that may be used."""
    options: dict[str, ToolOptions] = Field(default_factory=dict)
    headers_env: dict[str, Variable] = Field(default_factory=dict)
    """HTTP headers, each with the environment variable that holds its value."""
    timeout: float | None = Field(None, gt=0)


class MCPEntry(Backend):
    command: list[Text] | None = None
    """A program and its arguments, run in this file's folder."""
    url: Text | None = None
    reads: Many[Text] = Field(default_factory=list)
    """The allowed tools that change nothing. The rest are writes."""
    atomic: Many[Text] = Field(default_factory=list)
    """The writes that change nothing when they report an error."""
    env_from: Many[Variable] = Field(default_factory=list)
    """Environment variables to pass on to the program."""


class OpenAPIEntry(Backend):
    file: Text
    base_url: Text | None = None
    credentials: Text | None = None
    """The entry of `ctx.deps` that holds the end user's credentials, or a function as file.py:name."""


class ToolEntry(Section):
    shorthand: ClassVar = "python"

    python: Text | None = None
    """file.py:name or package.module:name. Loading it runs that code."""
    mcp: MCPEntry | None = None
    openapi: OpenAPIEntry | None = None
    documents: Text | None = None
    """A folder of .md and .txt files, searched by the tool `search_help`."""
    only: Many[Text] | None = None
    """This worker's part of a server that several share."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if [self.python, self.mcp, self.openapi, self.documents].count(None) != 3:
            raise ValueError("each tool is file.py:name, or has exactly one of `mcp`, `openapi` and `documents`.")
        if self.only and not (self.mcp or self.openapi):
            raise ValueError("`only` goes with `mcp` or `openapi`.")
        return self
