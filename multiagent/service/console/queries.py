"""Search and the overview, from the tables that index.py keeps."""

import asyncio
import re
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from multiagent.records.results import Status
from multiagent.service.console.index import folded, windows
from multiagent.service.views import CANCELLED
from multiagent.store import Conversations
from multiagent.store.database import Row

UNENDED = (Status.NEEDS_INPUT, Status.NEEDS_APPROVAL, CANCELLED)
MAX_TOOLS = 20
KEPT = 30  # hours, and days: the longest that the console shows
SPAN = "team = ? AND at >= ? AND at < ?"
ENDINGS = f"SELECT status, rounds, tokens, cost FROM endings WHERE {SPAN}"
TOOL_USES = f"SELECT tool, outcome, count(*) FROM tool_uses WHERE {SPAN} GROUP BY tool, outcome"
# It changes if a row is added, replaced or forgotten, by whichever process, and costs far less than reading them.
CHECKSUM = f"""SELECT count(*), sum(at - ?) FROM endings WHERE {SPAN}
UNION ALL SELECT count(*), sum(at - ?) FROM tool_uses WHERE {SPAN}"""
FOUND = """SELECT c.name, c.person, d.at, d.messages, d.status, d.opening,
EXISTS (SELECT 1 FROM inbox WHERE inbox.conversation = c.id AND kind <> 'approval')
FROM digests d CROSS JOIN conversations c WHERE c.id = d.conversation AND d.team = ? AND d.at >= ? AND d.at < ?"""


class Found(NamedTuple):
    id: str
    user: str
    at: float
    messages: int
    status: str
    opening: str
    with_person: bool


async def search(store: Conversations, query: str, mark: str, limit: int) -> list[Found]:
    """The newest conversations that hold every word, or every phrase in quotes, even inside a longer word."""
    terms = [phrase or word for phrase, word in re.findall(r'["“]([^"”]+)["”]|(\S+)', folded(query))]
    patterns = [f"%{re.sub('[%_!]', lambda found: '!' + found[0], term)}%" for term in terms]
    marks = [f"% {mark} %"] if mark else []
    statement = FOUND + " AND ' ' || d.marks || ' ' LIKE ?" * len(marks) + " AND d.words LIKE ? ESCAPE '!'" * len(terms)
    found: list[Found] = []
    async with aclosing(windows(store, "digests")) as spans:
        async for span in spans:
            values = (*span, *marks, *patterns, limit - len(found))
            found += map(Found._make, await store.database.execute(f"{statement} ORDER BY d.at DESC LIMIT ?", *values))
            if len(found) == limit:
                break
    return found


@dataclass(slots=True)
class Overview:
    """Of customer messages, each with all that it set off."""

    statuses: Counter[str] = field(default_factory=Counter)
    rounds: Counter[int] = field(default_factory=Counter)
    tokens: Counter[int] = field(default_factory=Counter)
    cost: float = 0
    unpriced: int = 0
    tools: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # outcomes

    def add(self, other: Overview) -> None:
        self.statuses.update(other.statuses)
        self.rounds.update(other.rounds)
        self.tokens.update(other.tokens)
        self.cost += other.cost
        self.unpriced += other.unpriced
        for tool, outcomes in other.tools.items():
            self.tools[tool].update(outcomes)

    @property
    def ended(self) -> int:
        """Not those that led to a question, that still wait for an approval, or that were stopped."""
        return sum(count for status, count in self.statuses.items() if status not in UNENDED)

    @property
    def worst_tools(self) -> list[tuple[str, Counter[str]]]:
        return sorted(self.tools.items(), key=lambda tool: (-failures(tool[1]), -tool[1].total()))[:MAX_TOOLS]


def failures(outcomes: Counter[str]) -> int:
    return outcomes["error"] + outcomes["doubt"]


def percentile(counts: Counter[int], share: float) -> int | None:
    """By nearest rank."""
    values = sorted(counts)
    ranks = list(accumulate(counts[value] for value in values))
    return values[bisect_left(ranks, share * ranks[-1])] if values else None


class Overviews:
    """Counts by the clock's hours or days, and remembers each count for as long as its rows stay the same."""

    def __init__(self, store: Conversations) -> None:
        self._store = store
        self._known: dict[tuple[int, int], tuple[Sequence[Row], Overview]] = {}  # by start and end

    async def latest(self, count: int, seconds: int) -> list[Overview]:
        """Oldest first. The last is the hour or day that is going on."""
        now = int(time.time())
        current = now - (now + time.localtime(now).tm_gmtoff) % seconds
        self._known = {(a, b): known for (a, b), known in self._known.items() if b > now - KEPT * (b - a)}
        starts = range(current - (count - 1) * seconds, current + 1, seconds)
        return [await self._span(start, start + seconds) for start in starts]

    async def _span(self, start: int, end: int) -> Overview:
        await asyncio.sleep(0)
        checksum = await self._store.database.execute(CHECKSUM, *(start, self._store.team, start, end) * 2)
        known = self._known.get((start, end))
        if not known or known[0] != checksum:
            known = self._known[start, end] = checksum, await self._count(start, end)
        return known[1]

    async def _count(self, start: int, end: int) -> Overview:
        view, ask = Overview(), self._store.database.execute
        async for span in windows(self._store, "endings", start, end):
            if rows := await ask(ENDINGS, *span):
                statuses, rounds, tokens, costs = zip(*rows, strict=True)
                view.statuses.update(statuses)
                view.rounds.update(rounds)
                view.tokens.update(tokens)
                view.cost += sum(filter(None, costs))
                view.unpriced += costs.count(None)
        async for span in windows(self._store, "tool_uses", start, end):
            for tool, outcome, count in await ask(TOOL_USES, *span):
                view.tools[tool][outcome] += count
        return view
