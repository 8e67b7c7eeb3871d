"""Keeps a process quick when it holds many turns, or a very long one."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache

STARTS_A_PASS = 4
CROWD = 50  # turns
RELAXED = 50_000  # new objects between collections
PYTHON_DEFAULT_THRESHOLD = 2000

_running: set[object] = set()
_replaced: dict[str, int] = {}


@asynccontextmanager
async def admitted() -> AsyncIterator[None]:
    """Wrap any work on a conversation."""
    await _pace()
    _running.add(turn := object())
    if len(_running) >= CROWD:
        collect_less()
    try:
        yield
    finally:
        _running.remove(turn)
        if not _running and (threshold := _replaced.pop("threshold", 0)) and gc.get_threshold()[0] == RELAXED:
            gc.set_threshold(threshold)


def collect_less() -> None:
    """Turns make no garbage for the cycle collector, which can yet spend much of the CPU on walking their objects.

    This lasts until no turn runs. A threshold that the application set is kept.
    """
    if (threshold := gc.get_threshold()[0]) == PYTHON_DEFAULT_THRESHOLD:
        _replaced["threshold"] = threshold
        gc.set_threshold(RELAXED)


async def _pace() -> None:
    """Start a few turns for each pass of the event loop.

    An idle loop passes in microseconds, so nothing waits. A busy one finishes what it has begun before it takes on
    more, which gets answers out sooner and holds less in memory.
    """
    loop = asyncio.get_running_loop()
    places = _places(loop)
    await places.acquire()
    loop.call_soon(places.release)


@lru_cache(16)
def _places(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return asyncio.Semaphore(STARTS_A_PASS)
