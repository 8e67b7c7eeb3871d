"""What goes to a model and what comes back, in no provider's dialect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, model_validator, with_config

from multiagent.records.base import Json, Record, too_deep
from multiagent.records.scene import ConfirmationQuestion, Scene, ToolSpec


class Settings(Record):
    """Sampling settings. What is None is not sent."""

    temperature: float | None = Field(default=None, ge=0)
    seed: int | None = None
    max_tokens: int | None = Field(default=None, gt=0)
    reasoning_effort: str | None = None
    extra: Json | None = None  # merged into the request body

    def under(self, other: Settings) -> Settings:
        """These, where `other` sets nothing."""
        given = {name: value for name, value in vars(other).items() if value is not None}
        if self.extra and other.extra:
            given["extra"] = self.extra | other.extra
        return self.model_copy(update=given) if given else self


@dataclass(frozen=True, slots=True)
class Usage:
    """One call's tokens. Input includes cached tokens, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class ToolCall(Record):
    id: str = ""
    name: str
    arguments: Json = Field(default_factory=dict)
    malformed: str | None = None  # the raw arguments, if they were cut off or no JSON object; such a call never runs

    @model_validator(mode="before")
    @classmethod
    def _storable(cls, fields: Any) -> Any:
        deep = isinstance(fields, dict) and too_deep(fields.get("arguments"))
        return fields | {"arguments": {}, "malformed": "(nested too deeply)"} if deep else fields


class TokenLogprobs(Record):
    """One generated token. The log probabilities are the model's own, before any grammar applies."""

    text: str
    logprob: float
    alternatives: dict[str, float] = Field(default_factory=dict)  # the likeliest tokens at this position


class Completion(Record):
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage = Usage()
    metered: bool = True  # False if the server did not report usage
    cut_off: bool = False  # stopped by the output cap
    origin: str = ""  # the model and server that made it; `state` goes back only there
    state: Any = None  # the provider's reasoning state, as JSON
    logprobs: tuple[TokenLogprobs, ...] = ()  # if the request asked for them and the server gives them


@with_config(extra="ignore")  # a stored history may have the field `value`, which repeats `text`
@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    completion: Completion | None = None  # assistant: what the model returned, with its calls and state
    call: ToolCall | None = None  # tool: the call that this answers
    failed: bool = False  # tool: the text is an error
    user_input: tuple[str, ...] | None = None  # the parts of `text` that are not runtime wording; None if all of it
    customer_message: str = ""  # tool: the answer to a confirmation that cancelled the call, which `text` quotes


@dataclass(frozen=True, slots=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    settings: Settings = field(default_factory=Settings)
    max_tokens: int | None = None  # the cap that the budget granted; it overrides the settings
    require_tool: bool = False  # a wish: the runtime checks it too
    output: Json | None = None  # JSON Schema of the final text; the runtime checks it too
    stream: bool = False
    for_customer: bool = False  # the text is the reply, so its deltas may be shown
    grammar: str | None = None  # GBNF, set by guided decoding
    logprobs: bool = False  # set by guided decoding
    static_prefixes: Sequence[Sequence[Message]] = ()  # starts of the prompt with no customer text, shortest first
    scene: Scene | None = None
    confirmation: ConfirmationQuestion | None = None  # set if the call classifies an answer to a confirmation
    user_input: Sequence[str] = ()  # what the application and the customer put into `messages`, without runtime text

    def shown(self) -> Json:
        """What the model sees, as JSON."""
        messages: list[Json] = [{"role": message.role, "text": message.text} for message in self.messages]
        for entry, message in zip(messages, self.messages, strict=True):
            if message.completion and message.completion.tool_calls:
                entry["calls"] = [{"name": c.name, "arguments": c.arguments} for c in message.completion.tool_calls]
        tools = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in self.tools]
        return {"messages": messages, "tools": tools}
