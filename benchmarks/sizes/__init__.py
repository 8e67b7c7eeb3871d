"""What users call, at its usual size and ten times that. Every model here is scripted."""

import resource
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path


class Clock:
    """Keeps the CPU seconds of each named step, with those of other threads and of finished child processes."""

    def __init__(self) -> None:
        self.times: dict[str, float] = {}

    @contextmanager
    def __call__(self, step: str) -> Iterator[None]:
        start = _cpu()
        yield
        self.times[step] = _cpu() - start


def _cpu() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


Case = Callable[[Path, int, Clock], Coroutine[None, None, None]]  # takes a scratch folder and a size


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"expected {wanted!r}, but got {found!r:.2000}")
