"""Wakes those who follow a conversation. The store is the truth: this only saves them a wait and a query."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from multiagent.records.events import Event

RECENT = 64  # a reader who is further behind reads from the store
PACE = 0.025  # seconds between pieces of text: the eye sees no difference, and each costs a write to the socket
RESTARTS = frozenset({"reset", "done", "cancelled", "message", "resumed"})  # the reply so far is dropped
PARTIAL_REPLY_TTL_SECONDS = 120.0  # text that is unchanged for this long is freed, since its process may have died


class Relay(Protocol):
    """Forwards a hub's notifications to other processes."""

    def send_change(self, conversation: str) -> None: ...

    def send_event(self, conversation: str, row: int, event: Event) -> None: ...


class Reader:
    def __init__(self, row: int, live: bool) -> None:
        self.row = row
        self.live = live  # it wants each event, and not only news of jobs
        self.recent: deque[Event] = deque(maxlen=RECENT)
        self.stale = True  # the store may hold something that it has not been told
        self._woken, self._loop = asyncio.Event(), asyncio.get_running_loop()
        self._paced = 0.0  # the latest time at which it was, or will be, woken for text

    def wake(self, stale: bool) -> None:
        self.stale |= stale
        self._woken.set()

    def wake_for_text(self) -> None:
        if self._paced <= (now := self._loop.time()):
            self._paced = max(now, self._paced + PACE)
            self._loop.call_at(self._paced, self._woken.set)

    async def wait(self) -> None:
        await self._woken.wait()
        self._woken.clear()


class Hub:
    """Content is keyed by a conversation's row, which is never reused. Its name can pass to another user."""

    def __init__(self, poll: float) -> None:
        self.relays: list[Relay] = []
        self.closed = False
        self.awaiting = 0  # requests that end with a job
        self._poll = poll
        self._readers: dict[str, set[Reader]] = {}
        self._partial_replies: dict[int, str] = {}
        self._expiry_timers: dict[int, asyncio.TimerHandle] = {}

    @contextmanager
    def reader(self, conversation: str, row: int, *, live: bool, awaits_job: bool) -> Iterator[Reader]:
        reader, loop = Reader(row, live), asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def poll() -> None:
            nonlocal timer
            reader.wake(True)
            timer = loop.call_later(self._poll, poll)

        timer = loop.call_later(self._poll, poll)
        self._readers.setdefault(conversation, set()).add(reader)
        self.awaiting += awaits_job
        try:
            yield reader
        finally:
            self.awaiting -= awaits_job
            timer.cancel()
            self._readers[conversation].remove(reader)
            if not self._readers[conversation]:
                del self._readers[conversation]

    def followed(self, conversation: str) -> bool:
        return any(reader.live for reader in self._readers.get(conversation, ()))

    def get_partial_reply(self, row: int) -> str:
        return self._partial_replies.get(row, "")

    def _append_text(self, row: int, text: str) -> None:
        self._partial_replies[row] = self.get_partial_reply(row) + text
        if row not in self._expiry_timers:
            self._expire_text(row, None)

    def _expire_text(self, row: int, previous_text: str | None) -> None:
        """Delete the partial reply if it still equals `previous_text`. Otherwise check again after the TTL."""
        if (text := self.get_partial_reply(row)) == previous_text:
            self._delete_text(row)
        else:
            loop = asyncio.get_running_loop()
            self._expiry_timers[row] = loop.call_later(PARTIAL_REPLY_TTL_SECONDS, self._expire_text, row, text)

    def _delete_text(self, row: int) -> None:
        self._partial_replies.pop(row, None)
        if timer := self._expiry_timers.pop(row, None):
            timer.cancel()

    def publish_event(self, conversation: str, row: int, event: Event) -> None:
        if event.type in RESTARTS:
            self._delete_text(row)
        if (event.type == "delta" or event.type == "reset") and event.text:
            self._append_text(row, event.text)
        for relay in self.relays:
            relay.send_event(conversation, row, event)
        for reader in self._readers.get(conversation, ()):
            if reader.row != row:  # one of the two conversations was deleted
                reader.wake(True)
            elif reader.live and event.seq:
                reader.recent.append(event)
                reader.wake(False)
            elif reader.live:
                reader.wake_for_text()

    def wake(self, conversation: str) -> None:
        """Make the conversation's readers look at the store."""
        for reader in self._readers.get(conversation, ()):
            reader.wake(True)

    def changed(self, conversation: str) -> None:
        self.wake(conversation)
        for relay in self.relays:
            relay.send_change(conversation)

    def close(self) -> None:
        self.closed = True
        for conversation in self._readers:
            self.wake(conversation)
