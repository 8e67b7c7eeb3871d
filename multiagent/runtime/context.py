"""What every agent in a turn shares, and the one interface that they all have."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol

from multiagent.budget import Account, Budget
from multiagent.bus import Bus
from multiagent.journal import Journal
from multiagent.memory import Memory
from multiagent.models import Model
from multiagent.records.base import Json
from multiagent.records.calls import Settings
from multiagent.records.errors import OutOfBudget
from multiagent.records.events import Cached, Event, Said, ToolEnd
from multiagent.records.handoffs import SAID, Fact, Handoff, Report
from multiagent.records.phrases import Phrases
from multiagent.records.scene import Card, Scene, ToolSpec
from multiagent.runtime.hooks import Hooks, T
from multiagent.runtime.interceptor import Outside
from multiagent.state.conversation import ResultIndex, hash_result
from multiagent.tools import Context
from multiagent.tools.grounding import Evidence


class Handler(Protocol):
    name: str

    async def handle(self, turn: Turn, handoff: Handoff) -> Report:
        """Called again after a pause or a crash, when it must find its finished steps in the journal."""


class Agent(Handler, Protocol):
    """What a team can have as a worker."""

    @property
    def card(self) -> Card: ...

    @property
    def version(self) -> str:
        """Changes whenever its behaviour may have."""

    def parts(self) -> Sequence[Any]:
        """The agents, models and toolsets directly inside it."""


@dataclass(frozen=True, slots=True)
class Crew:
    """What a team's workers inherit from it."""

    model: Model
    settings: Settings
    constraints: tuple[str, ...]
    phrases: Phrases
    clock: Callable[[], datetime]
    approval_seconds: float
    budget: Budget
    hooks: Hooks
    outside: Outside
    review: tuple[Any, ...]  # checks on the reply
    version: str
    keep_prompts: bool
    instructions: str = ""  # the team's, where there is no supervisor to follow them
    direct_instructions: str = ""  # the team's, when a handoff skips the supervisor
    cards: Sequence[Card] = ()  # the workers that the nearest supervisor chooses among
    has_supervisor: bool = False  # in this team or one that holds it
    gets_follow_ups: bool = False  # whether a worker gets the message after its reply
    has_tools: bool = True
    tool_specs: Mapping[str, Mapping[str, ToolSpec]] = field(default_factory=dict)  # by agent at any depth, then name

    def can_read_result(self, agent: str, source_agent: str, tool: str) -> bool:
        """Whether `agent` has the very tool that gave `source_agent` a result. An equal name is not enough."""
        own, other = (self.tool_specs.get(name, {}).get(tool) for name in (agent, source_agent))
        return own is not None and other is not None and own.source == other.source


@dataclass(slots=True, repr=False)  # a repr would show the credentials in deps
class Turn:
    bus: Bus
    crew: Crew
    accounts: Sequence[Account]
    deadline: float  # by time.monotonic()
    deps: Any
    memory: Memory | None
    evidence: Evidence = field(default_factory=Evidence)
    reached: set[str] = field(default_factory=set)  # the pending approvals that work is really waiting on
    passed: set[tuple[int, str]] = field(default_factory=set)  # checks, each with a text that it let through
    locks: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    # The names of the enclosing nested teams. None in a flow or a cached worker, where agents keep no history.
    history_scope: tuple[str, ...] | None = ()
    flow_id: str = ""  # the handoff id of the outermost enclosing flow
    is_anonymous: bool = False  # a public worker, whose answer is shared, must learn nothing about the customer
    readers: dict[str, Callable[[str], Awaitable[Any]]] = field(default_factory=dict)  # for read_more, by handoff id

    @property
    def journal(self) -> Journal:
        return self.bus.journal

    @property
    def user(self) -> str | None:
        return self.bus.lease.user

    @property
    def permissions(self) -> frozenset[str]:
        return frozenset(self.journal.messages[-1].permissions)

    @property
    def may_stream(self) -> bool:
        """Text that a check or a hook may yet change is not shown as it is written."""
        return not (self.crew.review or "after_model" in self.crew.hooks or "after_handoff" in self.crew.hooks)

    async def hook(self, point: str, subject: Any, value: T) -> T:
        return await self.crew.hooks.apply(point, self.context(), subject, value) if point in self.crew.hooks else value

    def phrase(self, key: str, /, **values: Any) -> str:
        return self.crew.phrases(self.bus.recap.language, key, **values)

    def context(self, key: str = "") -> Context:
        return Context(self.user, self.deps, self.bus.lease.name, self.permissions, self.crew.clock(), key)

    def scene(self, role: Literal["supervisor", "worker"], handoff: Handoff, instructions: str) -> Scene:
        pending = [approval.text for approval in self.journal.pending] if handoff.direct else []
        instructions = f"{self.crew.instructions}\n{instructions}".strip()
        return Scene(role, handoff, instructions, self.evidence.facts, self.phrase, pending=pending)

    def time_left(self) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfBudget("the turn's time is used up; raise seconds")
        return left

    def waiting(self) -> Json:
        """The fields of a new inbox item."""
        now = self.crew.clock().timestamp()
        name = self.bus.lease.name
        return {
            "id": secrets.token_hex(8),
            "conversation": name,
            "user": self.user,
            "turn": self.journal.turn,
            "at": now,
        }

    def get_history_key(self, agent: str) -> str | None:
        return None if self.history_scope is None else "/".join((*self.history_scope, agent))

    async def load_events(self, seqs: Collection[int]) -> dict[int, Event]:
        if seqs:
            await self.bus.flush()
        return await self.bus.store.get_events(self.bus.lease.row, seqs)

    async def load_results(self, results: Sequence[tuple[str, ResultIndex]]) -> list[Fact]:
        """The whole value of each indexed result."""
        events = await self.load_events({result.seq for _, result in results})
        facts = {(seq, hash_result(fact)): fact for seq, event in events.items() for fact in get_result_facts(event)}
        return [facts[result.seq, key] for key, result in results]

    async def load_earlier_evidence(self) -> None:
        """Add the earlier turns that the conversation's state indexes. Most turns never need them."""
        async with self.locks["history"]:
            if self.evidence.has_earlier_turns or self.evidence.complete:
                return
            state, turn_seq = self.bus.recap, self.journal.messages[0].seq
            results = await self.load_results([item for item in state.get_results() if item[1].seq < turn_seq])
            messages = [state.opening, *(message for message, _ in state.exchanges[:-1])]
            message_facts = [Fact(name=SAID, value=message, source="customer") for message in messages if message]
            self.evidence.add_earlier_turns([*state.pinned_facts, *message_facts, *results])

    def learn(self, events: Sequence[Event]) -> None:
        """Let what the customer, the caller and tools said in these events ground identifiers."""
        for event in events:
            if isinstance(event, Said):
                self.evidence.extend([*event.facts, Fact(name=SAID, value=event.text, source="customer")])
            else:
                self.evidence.extend(get_result_facts(event))


def get_result_facts(event: Event) -> Sequence[Fact]:
    """The tool results in an event, whether fresh or from the cache."""
    if isinstance(event, ToolEnd) and event.call.informs:
        return [event.call.fact]
    return event.facts if isinstance(event, Cached) else ()
