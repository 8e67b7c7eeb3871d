"""What the protocols share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from multiagent.models.history import History
from multiagent.models.profiles import Profile, reasons
from multiagent.records.base import Json
from multiagent.records.calls import Request, TokenLogprobs, Usage
from multiagent.records.errors import Fault
from multiagent.records.scene import ToolSpec


class Reported(Exception):
    """The server put an error where the answer should be. The argument is its JSON."""


@dataclass(slots=True)
class RawCall:
    id: str = ""
    name: str = ""
    arguments: Any = ""  # JSON text, or already parsed


class Reply(ABC):
    """One answer, gathered from a body or from events. Any field that a server sends may be missing or null."""

    done_suffices: ClassVar[bool] = False  # whether a bare [DONE] means that the answer is whole

    def __init__(self) -> None:
        self.text: list[str] = []
        self.calls: list[RawCall] = []
        self.logprobs: list[TokenLogprobs] = []
        self.counts: Json = {}
        self.thought_apart = False  # the server keeps reasoning out of the text
        self.cut_off = False
        self.refusal: tuple[Fault, str] | None = None
        self.complete = False  # the server said that the answer is whole
        self.ended = False  # and that nothing follows

    @abstractmethod
    def read_body(self, body: Json) -> None: ...

    @abstractmethod
    def read_event(self, event: Json) -> str | None:
        """Take in one event, and give the text that it adds."""

    @abstractmethod
    def usage(self) -> Usage: ...

    @abstractmethod
    def reasoning(self, profile: Profile) -> Any:
        """What must go back with this answer, as JSON."""

    def count(self, usage: Json | None) -> None:
        """Counts in a stream are running totals, so the latest of each stands."""
        if usage:
            self.counts.update({key: value for key, value in usage.items() if value})

    def tokens(self, *path: str) -> int:
        value: Any = self.counts
        for key in path:
            value = value.get(key)
            if not value:
                return 0
        return max(0, int(value))


class Wire(ABC):
    reply: ClassVar[type[Reply]]
    headers: ClassVar[dict[str, str]] = {}

    def __init__(self, model: str, profile: Profile, guided: bool) -> None:
        self.model = model
        self.profile = profile
        self.guided = guided
        self._reasons = reasons(model, None)

    @abstractmethod
    def tool(self, name: str, spec: ToolSpec) -> Json: ...

    @abstractmethod
    def body(self, history: History) -> Json:
        """The request, but for its tools."""

    def may_reason(self, request: Request) -> bool:
        return self._reasons or request.settings.reasoning_effort not in (None, "none")

    def forces(self, request: Request) -> bool:
        if not (request.require_tool and request.tools):
            return False
        force = self.profile.force
        return force == "always" or (force == "unless_reasoning" and not self.may_reason(request))

    def output(self, request: Request) -> Json | None:
        """The schema of the final text, if the server can be held to one in this request."""
        return request.output if self.profile.output_with_tools or not request.tools else None


def present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
