"""Reserve before each model call, settle afterwards."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from pydantic import Field

from multiagent.records.base import Record
from multiagent.records.errors import OutOfBudget
from multiagent.records.results import NOTHING, Spend


class Budget(Record):
    """Limits for everything that one customer message sets off. A round is one model call by anyone."""

    tokens: int = Field(default=500_000, gt=0)
    rounds: int = Field(default=60, gt=0)
    seconds: float = Field(default=600, gt=0, allow_inf_nan=False)
    cost: float | None = Field(default=None, gt=0, allow_inf_nan=False)  # US dollars

    def limits(self, name: str, *, given_only: bool = False) -> Limits:
        """A day's or a conversation's budget has only the limits that it names: one turn's defaults would starve it."""
        return Limits(name, **self.model_dump(exclude={"seconds"}, exclude_unset=given_only))


@dataclass(frozen=True, slots=True)
class Limits:
    name: str
    tokens: float = math.inf
    rounds: float = math.inf
    cost: float | None = None

    def refusal(self, used: Spend | Tally, need: Need) -> OutOfBudget:
        if used.rounds >= self.rounds:
            what = f"all {self.rounds:,} rounds are used; raise rounds"
        elif used.tokens + need.input_tokens + need.floor > self.tokens:
            wanted = need.input_tokens + need.floor
            what = f"{used.tokens:,} of {self.tokens:,} tokens are used and a call needs {wanted:,}; raise tokens"
        else:
            what = f"${used.cost or 0:.4f} of ${self.cost} is used and the next call does not fit; raise cost"
        return OutOfBudget(f"{self.name}: {what}")


@dataclass(frozen=True, slots=True)
class Need:
    """What one call may use. Its output cap can shrink from `wanted` down to `floor`."""

    input_tokens: int
    wanted: int
    floor: int
    price: Callable[[int, int], float | None]  # (input, output) -> the most that they can cost

    def fit(self, limits: Limits, used: Spend | Tally) -> Spend | None:
        """The largest reservation that stays within the limits."""
        cap = int(min(self.wanted, limits.tokens - used.tokens - self.input_tokens))
        cost = None
        if limits.cost is not None:
            left, base = limits.cost - (used.cost or 0), self.price(self.input_tokens, 0) or 0
            rate = ((self.price(self.input_tokens, self.wanted) or 0) - base) / self.wanted
            cap = min(cap, int((left - base) / rate)) if rate else cap
            cost = base + rate * cap
        if used.rounds >= limits.rounds or cap < self.floor:
            return None
        return Spend(tokens=self.input_tokens + cap, rounds=1, cost=cost)


class Account(Protocol):
    async def reserve(self, name: str, need: Need, deadline: float) -> Spend:
        """Hold what fits, waiting while other holds may free room. Raises OutOfBudget."""

    async def settle(self, name: str, spent: Spend) -> None:
        """Replace the hold of that name with what was really spent."""


@dataclass(slots=True)
class Tally:
    tokens: int
    rounds: int
    cost: float

    def add(self, spend: Spend, sign: int) -> None:
        self.tokens += sign * spend.tokens
        self.rounds += sign * spend.rounds
        self.cost += sign * (spend.cost or 0)


class Ledger:
    """The account of one turn, or of one team's share of it."""

    def __init__(self, limits: Limits, spent: Spend = NOTHING) -> None:
        self._limits = limits
        self.used = Tally(spent.tokens, spent.rounds, spent.cost or 0.0)  # what is spent, plus what is held
        self._holds: dict[str, Spend] = {}
        self._settled = asyncio.Event()

    async def reserve(self, name: str, need: Need, deadline: float) -> Spend:
        while (hold := need.fit(self._limits, self.used)) is None:
            if not self._holds or self.used.rounds >= self._limits.rounds or time.monotonic() >= deadline:
                raise self._limits.refusal(self.used, need)
            self._settled.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline - time.monotonic()):
                    await self._settled.wait()
        self._holds[name] = hold
        self.used.add(hold, 1)
        return hold

    async def settle(self, name: str, spent: Spend) -> None:
        self.used.add(self._holds.pop(name), -1)
        self.used.add(spent, 1)
        self._settled.set()
