"""What every framework is given, and what the scripted model plays. Peers import this, so it needs no library."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

MODEL = "gpt-4o-mini"
API_KEY = "mock-key"
GAVE_UP = "Sorry, I could not get that information."

Json = dict[str, Any]
Say = Callable[[str, str], Awaitable[str]]  # (conversation, message) -> reply


@dataclass(frozen=True)
class Specialist:
    name: str
    description: str
    instructions: str
    tools: tuple[Callable[..., Awaitable[Any]], ...]


@dataclass(frozen=True)
class Step:
    """One tool call. The model makes it unless its prompt already shows the evidence."""

    tool: str
    arguments: Json
    evidence: str  # first appears in this call's result
    find: str = ""  # what to search a shortened result for


@dataclass(frozen=True)
class Part:
    """One specialist's share of a message."""

    worker: str
    task: str
    steps: tuple[Step, ...]
    answer: str
    needs: tuple[str, ...] = ()  # what a model must see in its prompt to know what is meant


@dataclass(frozen=True)
class Turn:
    message: str
    parts: tuple[Part, ...] = ()
    merged: str = ""  # the reply, unless it is the only part's answer
    pauses: bool = False  # it ends by asking the customer to confirm a write

    @property
    def reply(self) -> str:
        return self.merged or self.parts[0].answer


@dataclass(frozen=True)
class Job:
    supervisor: str
    workers: tuple[Specialist, ...]
    turns: tuple[Turn, ...]
    writes: frozenset[str]
    user: str | None = None
    examples: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # for a router, by worker
    ran: list[str] = field(default_factory=list)  # the tools that really ran, in order

    @property
    def is_chat(self) -> bool:
        """Whether it needs history and confirmations."""
        return len(self.turns) > 1


@dataclass(frozen=True)
class Setup:
    base_url: str
    variant: str = ""
    aiohttp: bool = True  # the OpenAI SDK's faster transport, which takes longer to import
    stream: bool = False  # stream every model call, and read the events
    stored: bool = False  # use the framework's own SQLite persistence
    tokens: int | None = None  # a budget for each turn


def confirmation(tool: str, arguments: object) -> str:
    return f"Please confirm (yes or no): {tool} {arguments}"
