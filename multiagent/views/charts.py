"""The data of a column chart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import floor, log10
from typing import Any

BINS = 20


@dataclass(frozen=True, slots=True)
class Column:
    label: str
    title: str  # the column in words
    parts: Mapping[str, float]  # by colour, from the bottom up

    @property
    def total(self) -> float:
        return sum(self.parts.values())


def histogram(counts: Mapping[Any, int], show: Callable[[float], str], least: float = 1) -> list[Column]:
    """How often each value occurred, in bins of a round width of at least `least`."""
    if not counts:
        return []
    rough = max(max(counts) / BINS, least)
    width = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** floor(log10(rough))) >= rough)
    bins = [0] * (int(max(counts) / width) + 1)
    for value, count in counts.items():
        bins[int(value / width)] += count
    exact = width == least
    return [
        Column(
            show(n * width) + "+" * (not exact),
            show(n * width) + f" to under {show((n + 1) * width)}" * (not exact) + f": {count:,}",
            {"accent": count},
        )
        for n, count in enumerate(bins)
    ]
