"""Every error that the package raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

from multiagent.records.calls import Usage

Fault = Literal[
    "transient",  # the same request may succeed later
    "quota",  # out of money
    "auth",
    "context",  # the prompt is too long
    "filtered",
    "invalid",  # the request is wrong, and would be wrong again
    "overrun",  # the server produced more than the cap that it was given
]


class MultiagentError(Exception):
    """The root of all errors. Its text is complete without a traceback."""


class ConfigError(MultiagentError, ValueError):
    """A team, tool, file or call is set up wrongly. Raised before anything is paid for."""


class AccessError(MultiagentError):
    """The conversation belongs to another user."""


class StateError(MultiagentError):
    """The conversation, approval or write does not exist, or is not in a state that allows this."""


class MissingDepsError(StateError):
    """A turn needs the deps that its caller passed, and this process does not have them."""


class StoreError(MultiagentError):
    """The store cannot be read or written."""


class ToolError(MultiagentError):
    """Raised by a tool to say that nothing happened, and why. The model sees the text."""


class Escalate(ToolError):
    """Raised by a tool to say that nothing happened, and that a person must take over."""


class Refused(ToolError):
    """Raised by a hook to stop a model call, a tool call or a handoff."""


class OutOfBudget(MultiagentError):
    """The next call does not fit in the budget."""


class ModelError(MultiagentError):
    """A model call failed. `usage` is what it was billed: zero if it was rejected, None if unknown."""

    def __init__(
        self,
        message: str,
        kind: Fault = "invalid",
        *,
        status: int | None = None,
        retry_after: float | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after
        self.usage = usage


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that a name does not exist, with the closest one and the choices."""
    choices = {choice.casefold(): choice for choice in known}
    closest = get_close_matches(name.casefold(), choices, n=1)
    hint = f" Did you mean {choices[closest[0]]!r}?" if closest else ""
    return f"no {what} named {name!r}.{hint} Choose from: {', '.join(choices.values()) or '(none)'}."


def missing_extra(extra: str, purpose: str) -> ConfigError:
    return ConfigError(
        f"{purpose} needs the '{extra}' extra. In a checkout of multiagent, run: pip install '.[{extra}]'"
    )
