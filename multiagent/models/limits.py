"""What protects a provider from us, and us from it: rate limits and a circuit breaker.

Both are shared by every thread and event loop that uses a model.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Protocol

from multiagent.records.errors import ModelError

Release = Callable[[int], Awaitable[None]]


class Limiter(Protocol):
    async def acquire(self, tokens: int, deadline: float) -> Release:
        """Wait for room for one call of at most `tokens`, or raise ModelError if that would pass the deadline.

        When the call ends, the result is awaited with the tokens that it really used.
        """


@dataclass(slots=True)
class _Call:
    started: float
    tokens: int
    settled: bool = False
    counted: bool = True


class LocalLimiter:
    """Limits within one process, over a sliding window. Calls start in the order in which they came."""

    def __init__(self, concurrency: int | None, requests: int | None, tokens: int | None, window: float = 60) -> None:
        self.limits = (concurrency, requests, tokens)
        self._concurrency = concurrency or inf
        self._requests = requests
        self._tokens = tokens or inf
        self._window = window
        self._lock = threading.Lock()
        self._running = 0
        self._recent: deque[_Call] = deque()
        self._recent_tokens = 0
        self._open_tokens = 0  # the part of the above that calls in flight may yet give back
        self._queue: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}

    async def acquire(self, tokens: int, deadline: float) -> Release:
        tokens = int(min(tokens, self._tokens))  # a bound may pass the limit though the call will not: it runs alone
        turn = asyncio.Event()
        with self._lock:
            ahead = len(self._queue)
            self._queue[turn] = asyncio.get_running_loop()
        try:
            while True:
                with self._lock:
                    now = time.monotonic()
                    self._expire(now)
                    first = next(iter(self._queue)) is turn
                    if first and self._fits(tokens):
                        return self._start(_Call(now, tokens))
                    if max(now, self._earliest(now, tokens, 0 if first else ahead)) >= deadline:
                        raise ModelError("its own rate limits leave no room before the deadline", "transient")
                    wake = min(deadline, self._recent[0].started + self._window) if first and self._recent else deadline
                    turn.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(wake - now):
                        await turn.wait()
        finally:
            with self._lock:
                self._queue.pop(turn, None)
                self._wake_first()

    def _fits(self, tokens: int) -> bool:
        return (
            self._running < self._concurrency
            and len(self._recent) < (self._requests or inf)
            and self._recent_tokens + tokens <= self._tokens
        )

    def _earliest(self, now: float, tokens: int, ahead: int) -> float:
        """No call with `ahead` others before it can start sooner, however little the calls in flight use."""
        earliest = now
        if self._requests:
            windows, place = divmod(len(self._recent) + ahead, self._requests)
            started = self._recent[place].started if place < len(self._recent) else now
            earliest = started + windows * self._window
        excess = self._recent_tokens - self._open_tokens + tokens - self._tokens
        for call in self._recent:
            if excess <= 0:
                break
            if call.settled:
                excess -= call.tokens
                earliest = max(earliest, call.started + self._window)
        return earliest

    def _expire(self, now: float) -> None:
        while self._recent and self._recent[0].started + self._window <= now:
            call = self._recent.popleft()
            call.counted = False
            self._recent_tokens -= call.tokens
            if not call.settled:
                self._open_tokens -= call.tokens

    def _start(self, call: _Call) -> Release:
        self._running += 1
        self._recent.append(call)
        self._recent_tokens += call.tokens
        self._open_tokens += call.tokens

        async def release(used: int) -> None:
            with self._lock:
                self._running -= 1
                if call.counted:
                    self._recent_tokens += used - call.tokens
                    self._open_tokens -= call.tokens
                call.tokens, call.settled = used, True
                self._wake_first()

        return release

    def _wake_first(self) -> None:
        while self._queue:
            turn, loop = next(iter(self._queue.items()))
            try:
                loop.call_soon_threadsafe(turn.set)
                return
            except RuntimeError:  # its loop was closed under it
                del self._queue[turn]


class Breaker:
    """Opens after a run of failures, then lets one trial call through after each pause. Any success closes it."""

    FAILURES = 8
    FIRST_PAUSE = 2.0
    LONGEST_PAUSE = 30.0

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures = 0
        self._pause = self.FIRST_PAUSE
        self._next_trial = 0.0

    def allows(self) -> bool:
        with self._lock:
            if self._failures < self.FAILURES:
                return True
            now = time.monotonic()
            if now < self._next_trial:
                return False
            self._pause = min(2 * self._pause, self.LONGEST_PAUSE)
            self._next_trial = now + self._pause
            return True

    def record(self, *, failed: bool) -> None:
        with self._lock:
            self._failures = self._failures + 1 if failed else 0
            if self._failures == self.FAILURES:
                self._pause = self.FIRST_PAUSE
                self._next_trial = time.monotonic() + self._pause
