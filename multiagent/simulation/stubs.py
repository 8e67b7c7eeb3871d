"""Answers that a scenario gives in place of a tool."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from multiagent.files.schema import Section, Text
from multiagent.records.base import Json
from multiagent.records.errors import ToolError


class Stub(Section):
    """Of the stubs that fit a call, each is used once, in order, and the last is then used again."""

    when: Json = Field(default_factory=dict)
    """The arguments that it is for. Those left out are not compared."""
    returns: Any = None
    """The result, as the model sees it."""
    error: Text | None = None
    """The text of a ToolError."""
    refuses: Text | None = None
    """For a write: the reason why its check refuses it, before anyone is asked."""
    times_out: Literal[True] | None = None
    approval: Literal["customer", "operator", False] | None = None
    """For a write: who approves it. This replaces the tool's own `check`, `approval` and `confirm` functions."""

    @model_validator(mode="after")
    def _ends_one_way(self) -> Self:
        given = [self.error, self.refuses, self.times_out, "returns" in self.model_fields_set or None]
        if given.count(None) != 3:
            raise ValueError("a stub needs exactly one of `returns`, `error`, `refuses` and `times_out`.")
        return self

    def play(self) -> Any:
        if self.times_out:
            raise TimeoutError
        if (text := self.refuses if self.error is None else self.error) is not None:
            raise ToolError(text)
        return self.returns
