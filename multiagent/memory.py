"""What a team keeps about a user between conversations: stated preferences, and finished tasks."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from hashlib import blake2b
from itertools import pairwise

from multiagent import logs
from multiagent.models import embedding
from multiagent.records.base import Json, clip
from multiagent.records.errors import ConfigError
from multiagent.records.handoffs import Fact
from multiagent.records.text import has_figure, identifiers, words
from multiagent.store import Database
from multiagent.store.database import Row, Sql, about_user

PREFERENCES = 4  # recalled for every turn: the most relevant, then the newest
TASKS = 3  # recalled only when relevant
CANDIDATES = 100
MAX_TERMS = 64
HALF_LIFE = 90 * 86_400
SIMILAR = 0.35
COLUMNS = "id, kind, conversation, at, text, fact, vector"


@cache
def _embedder() -> embedding.Embedder | None:
    """Recall works without it, so a model that cannot be fetched costs no turn, and is not tried again."""
    try:
        return embedding.embedder() if embedding.available() else None
    except ConfigError as error:
        logs.fault("embeddings_unavailable", error)
        return None


def _stems(text: str) -> list[str]:
    """Word stems, identifiers and pairs of Chinese characters."""
    parts = words(text)
    stems = [word if has_figure(word) else word[:5] for word in parts if len(word) > 3 or has_figure(word)]
    stems += [a + b for a, b in pairwise(parts) if len(a + b) == 2 and not (a + b).isascii()]
    return list(dict.fromkeys(stems))[:MAX_TERMS]


@dataclass(frozen=True, slots=True)
class Memory:
    database: Database
    team: str
    user: str
    conversation: str = ""

    async def prefers(self, quote: str, at: float) -> None:
        quote = clip(quote, 500)
        await self._keep("preference", quote, Fact(name="preference", value=quote, source="memory"), at)

    async def finished(self, action: str, ids: Json, at: float) -> None:
        """Only the identifiers are the value, since the rest of a call is a model's words and must ground nothing."""
        fact = Fact(name=f"done on {date.fromtimestamp(at)}: {clip(action, 300)}", value=ids, source="memory")
        await self._keep("task", fact.name, fact, at)

    async def _keep(self, kind: str, text: str, fact: Fact, at: float) -> None:
        def replace(sql: Sql) -> None:
            source = "SELECT 1 FROM conversations WHERE team = ? AND name = ?"
            if self.conversation and not sql(source, self.team, self.conversation):
                return  # the user was forgotten while this turn ran
            sql("DELETE FROM memories WHERE team = ? AND person = ? AND text = ?", self.team, self.user, text)
            sql(
                "INSERT INTO memories (team, person, kind, conversation, at, text, fact, terms)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                *(self.team, self.user, kind, self.conversation, at, text, fact.model_dump_json(), self._terms(text)),
            )

        await self.database.transaction(replace, about=about_user(self.team, self.user))

    def _terms(self, text: str) -> str:
        """Each stem is hashed with the user's id, so that a search reads only that user's part of the index."""
        keys = (f"{self.team}\0{self.user}\0{stem}" for stem in _stems(text))
        return " ".join(blake2b(key.encode(), digest_size=8).hexdigest() for key in keys)

    async def recall(self, query: str, now: float) -> list[Fact]:
        """Ranked by shared words and identifiers, by meaning where embeddings are installed, and by age."""
        mine = f"SELECT {COLUMNS} FROM memories WHERE team = ? AND person = ?"
        newest = f"{mine} AND kind = ? ORDER BY at DESC LIMIT {CANDIDATES}"
        rows = [
            row
            for kind in ("preference", "task")
            for row in await self.database.execute(newest, self.team, self.user, kind)
        ]
        if not rows:
            return []
        matches: Sequence[Row] = ()
        if terms := self._terms(query):
            best = f"{self.database.matching_memories} LIMIT {CANDIDATES}"
            # The || keeps the planner from walking all of the user's memories.
            statement = f"SELECT {COLUMNS} FROM memories WHERE id IN ({best}) AND team || '' = ? AND person || '' = ?"
            matches = await self.database.execute(statement, terms.replace(" ", " OR "), self.team, self.user)
        rows = list({row[0]: row for row in (*rows, *matches)}.values())
        scores = dict.fromkeys((row[0] for row in rows), 0.0)
        asked, named = set(_stems(query)), identifiers(query)
        for id, _, _, _, text, *_ in matches:
            scores[id] += len(asked.intersection(_stems(text))) / 2
            scores[id] += 2 * len(named & identifiers(text)) if named else 0
        if len(rows) > PREFERENCES:  # with fewer, loading a model would not pay
            for id, similarity in (await self._similarities(query, rows)).items():
                scores[id] += 2 * similarity if similarity > SIMILAR else 0
        rows.sort(
            key=lambda row: (scores[row[0]] * (1 + 0.5 ** (max(now - row[3], 0) / HALF_LIFE)), row[3]), reverse=True
        )
        preferences = [row for row in rows if row[1] == "preference"][:PREFERENCES]
        tasks = [row for row in rows if row[1] == "task" and scores[row[0]] and row[2] != self.conversation][:TASKS]
        return [Fact.model_validate_json(row[5]) for row in sorted(preferences + tasks, key=lambda row: row[3])]

    async def _similarities(self, query: str, rows: Sequence[Row]) -> dict[int, float]:
        model = await asyncio.to_thread(_embedder)
        if model is None or not model.knows(query):
            return {}
        import numpy

        rows = [row for row in rows if row[6] is not None or model.knows(row[4])]
        new = [row for row in rows if row[6] is None]
        wanted, *made = await asyncio.to_thread(model.encode, [query, *(row[4] for row in new)])
        vectors = {row[0]: row[6] for row in rows} | {row[0]: v.tobytes() for row, v in zip(new, made, strict=True)}
        for id, *_ in new:
            await self.database.execute("UPDATE memories SET vector = ? WHERE id = ?", vectors[id], id)
        return {id: float(numpy.frombuffer(vector, numpy.float32) @ wanted) for id, vector in vectors.items()}
