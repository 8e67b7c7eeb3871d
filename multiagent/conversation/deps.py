"""The deps that a turn runs with: always its caller's, or equal ones."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from multiagent.bus import Bus
from multiagent.concurrency import call
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError, MissingDepsError
from multiagent.records.events import Briefed, Said
from multiagent.tools.signature import get_signature

MAX_RETAINED_TURNS = 10_000
ADVICE = (
    "Pass deps= to this call. So that any process can continue a turn, pass what identifies its deps, such as the "
    "tenant, as facts, and build them in Team(deps=lambda user, facts: ...)."
)


class DepsProvider:
    """Builds deps with the team's factory, and retains a caller's own deps in memory while their turn is open."""

    def __init__(self, factory: Callable[..., Any] | None) -> None:
        if factory is not None and not callable(factory):
            raise ConfigError(
                "Team(deps=...) takes a function from the user's id to deps. Pass a value to run(deps=...)."
            )
        self._factory, self._takes_facts = factory, factory is not None and takes_facts(factory)
        self.retained: OrderedDict[tuple[int, int], Any] = OrderedDict()  # by conversation row and turn

    async def resolve_deps(self, bus: Bus, given: Any, message: Said | None = None) -> tuple[Any, bool]:
        """The deps for the turn that `bus` has entered, and whether the factory cannot rebuild them.

        Raises:
            MissingDepsError: The turn has run with a caller's deps, and neither `given` nor this process has them.
        """
        key, user = (bus.lease.row, bus.journal.turn), bus.lease.user
        facts = _get_turn_facts(bus, message) if self._takes_facts else {}
        if given is None and not bus.journal.has_caller_deps:
            return await self._build_deps(user, facts), False
        if given is None and (given := self.retained.get(key)) is None:
            raise MissingDepsError(
                f"turn {key[1]} of conversation {bus.lease.name!r} ran with deps that its caller passed, and this "
                f"process does not have them. No tool was run. {ADVICE}"
            )
        if not bus.journal.has_caller_deps and await self.can_rebuild(given, user, facts):
            return given, False
        self.retained[key] = given
        if len(self.retained) > MAX_RETAINED_TURNS:
            self.retained.popitem(last=False)
        return given, True

    async def can_rebuild(self, deps: Any, user: str | None, facts: Json) -> bool:
        with suppress(Exception):  # the factory need not work for a caller that has its own deps
            return bool(await self._build_deps(user, facts) == deps)
        return False

    async def changes_deps(self, bus: Bus, message: Said) -> bool:
        """Whether `message` changes a fact that the factory reads for the entered turn, such as the tenant."""
        if not self._takes_facts:
            return False
        facts = _get_turn_facts(bus, None)
        changed_names = {fact.name for fact in message.facts if facts.get(fact.name) != fact.value}
        if not changed_names:
            return False
        tracked_facts = _TrackedFacts(facts)
        with suppress(Exception):  # it has still read the fact that it lacks
            await self._build_deps(bus.lease.user, tracked_facts)
        return not changed_names.isdisjoint(tracked_facts.read_names)

    def release_turn(self, bus: Bus) -> None:
        """Drop the entered turn's deps, unless the turn can continue."""
        if bus.journal.turn not in bus.recap.open:
            self.retained.pop((bus.lease.row, bus.journal.turn), None)

    async def _build_deps(self, user: str | None, facts: Mapping[str, Any]) -> Any:
        if self._factory is None:
            return None
        return await call(self._factory, user, **({"facts": facts} if self._takes_facts else {}))


class _TrackedFacts(Mapping[str, Any]):
    def __init__(self, facts: Json) -> None:
        self._facts, self.read_names = facts, set[str]()

    def __getitem__(self, name: str) -> Any:
        self.read_names.add(name)
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)


def takes_facts(factory: Callable[..., Any]) -> bool:
    with suppress(ValueError):  # some built-in functions have no signature
        return "facts" in get_signature(factory).parameters
    return False


def _get_turn_facts(bus: Bus, message: Said | None) -> Json:
    """The caller's facts as of this turn. The conversation's own may include those of later turns."""
    journal = bus.journal
    root_event = journal.find(Briefed, f"t{journal.turn}")
    earlier = root_event.handoff.facts if root_event else tuple(bus.recap.caller.values())
    message_events = [*journal.messages, *filter(None, [message])]
    facts = [*earlier, *(fact for event in message_events for fact in event.facts)]
    return {fact.name: fact.value for fact in facts if fact.source == "caller"}
