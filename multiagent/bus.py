"""Publishing an event folds it into the turn's state, stores it, and then tells the listener.

A commit costs more than all else that a step does, so events go to the store in batches. All that came before is stored
before a model, a tool or a function is called, and before anyone is answered.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress

from multiagent import logs
from multiagent.crowding import collect_less
from multiagent.journal import Journal
from multiagent.records.events import Delta, Done, Event, Reset, ToolEnd
from multiagent.state.conversation import STATE_FORMAT, ConversationState
from multiagent.store import Conversations, Lease
from multiagent.store.conversations import Entry, entry

Listener = Callable[[Event], object]
Subscriber = Callable[[Lease, Event], object]  # hears every conversation of a team

# Nothing outside depends on these until a later event is stored. Losing one repeats a step, as a crash in it would.
DEFERRED = frozenset(
    {"message", "brief", "summary", "route", "thought", "handoff", "cached", "review", "history", "report"}
)
LONGEST_DELAY = 0.01  # seconds
LARGEST_BATCH = 32
LONG_TURN = 1000  # events
MAX_CLOCK_SKEW_SECONDS = 300


class Bus:
    """A conversation's bus, for as long as its lease is held."""

    def __init__(
        self, store: Conversations, lease: Lease, listener: Listener | None, subscribers: Sequence[Subscriber]
    ) -> None:
        self.store, self.lease, self.listener = store, lease, listener
        self.subscribers = subscribers
        self.recap = lease.recap
        self.journal = Journal(0)
        self._shown = ""
        self._unstored: list[Entry] = []
        self._order = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._flushing: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

    async def catch_up(self) -> None:
        """Read what a process that died stored after the last recap."""
        if self.recap.format < STATE_FORMAT:  # format 1 shortened its texts, so all of the journal is applied again
            self.recap = ConversationState(format=STATE_FORMAT)
        for event in await self.store.events(self.lease.row, after=self.recap.seq):
            self.recap.absorb(event)

    async def enter(self, turn: int) -> None:
        """Make this the turn that events belong to, with all that it has done so far."""
        self.journal = Journal(turn)
        if turn in self.recap.open:
            if self.recap.seq - self.recap.open[turn] > LONG_TURN:
                collect_less()
            for event in await self.store.events(self.lease.row, after=self.recap.open[turn], turn=turn):
                self.journal.absorb(event)

    async def publish(self, event: Event) -> None:
        if self._failure:  # the folds are ahead of the store, so nothing more may be built on them
            raise self._failure
        now, last_time = time.time(), self.recap.last_event_at
        # Times decide whether a "yes" followed its question, so they must rise even if another host's clock is ahead.
        timestamp = math.nextafter(last_time, math.inf) if 0 <= last_time - now < MAX_CLOCK_SKEW_SECONDS else now
        vars(event).update(seq=self.recap.seq + 1, turn=event.turn or self.journal.turn, at=timestamp)
        self._unstored.append(entry(event))
        self.recap.absorb(event)
        if event.turn == self.journal.turn:
            self.journal.absorb(event)
        deferred = event.type in DEFERRED or (type(event) is ToolEnd and not event.call.writes)
        if not deferred or len(self._unstored) >= LARGEST_BATCH:
            await self.flush()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(LONGEST_DELAY, self._overdue)

    async def flush(self) -> None:
        """Return once all that has been published is stored."""
        async with self._order:
            if self._failure:
                raise self._failure
            entries, self._unstored = self._unstored, []
            try:
                if entries:
                    await self.store.append(self.lease, entries, None if self.recap.running else self.recap)
            except Exception as error:
                self._failure = error
                raise
            finally:  # a cancellation arrives only once they are stored
                for event, _ in () if self._failure else entries:
                    logs.step(self.lease.name, event)
                    self.tell(event)

    def _overdue(self) -> None:
        self._timer = None
        if self._unstored:
            self._flushing = asyncio.create_task(self._flush_quietly())

    async def _flush_quietly(self) -> None:
        with suppress(Exception):  # the next `publish` raises it
            await self.flush()

    async def aclose(self) -> None:
        """Store what an error left behind, while the lease is still held."""
        if self._timer:
            self._timer.cancel()
        if self._unstored or self._order.locked():
            await self._flush_quietly()

    @property
    def streams(self) -> bool:
        return self.listener is not None

    def tell(self, event: Event, *, again: bool = False) -> None:
        """`again`: an old event, which subscribers have had."""
        if isinstance(event, Done):
            self.show(event.result.reply)
        for subscriber in () if again else self.subscribers:
            _deliver(subscriber, self.lease, event)
        if self.listener:
            _deliver(self.listener, event)

    def say(self, text: str) -> None:
        """Stream more of the reply."""
        if text and self.streams:
            self._shown += text
            self.tell(Delta(text=text, turn=self.journal.turn))

    def show(self, reply: str) -> None:
        """Bring stream readers to exactly this text."""
        if not reply.startswith(self._shown):
            self._shown = ""
            self.tell(Reset(turn=self.journal.turn))
        self.say(reply[len(self._shown) :])


def _deliver(function: Callable[..., object], *arguments: object) -> None:
    try:
        function(*arguments)
    except Exception as error:
        logs.fault("listener_failed", error)


class Feed:
    """Holds events for a reader. Deltas that it has not reached yet merge, so lag costs no more than the reply."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque()
        self._ready = asyncio.Event()
        self._closed = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, Delta) and self._events and isinstance(last := self._events[-1], Delta):
            self._events[-1] = Delta(text=last.text + event.text, turn=event.turn)
        else:
            self._events.append(event)
            self._ready.set()

    def close(self) -> None:
        self._closed = True
        self._ready.set()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while self._events or not self._closed:
            if self._events:
                yield self._events.popleft()
            else:
                self._ready.clear()
                await self._ready.wait()
