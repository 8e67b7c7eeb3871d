"""How much a text is like each worker's examples and description: by meaning, or by shared words."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from multiagent.records.base import digest
from multiagent.records.english import stems
from multiagent.records.scene import Card

if TYPE_CHECKING:
    from multiagent.models.embedding import Embedder, Vectors

NEIGHBOURS = 64
RIDGE = 0.1
WORTH_SAVING = 200  # texts; fewer are embedded in under half a second
_CODE = re.compile(r"\b[\w-]{0,40}\d[\w-]{0,40}\d\d\b", re.ASCII)


@dataclass(frozen=True, slots=True)
class Scores:
    """The arrays have one number for each worker."""

    support: Vectors  # about 1 for a text like its examples and unlike the others', and 0 for one unlike them
    nearest: Vectors  # the cosine to its closest example or description
    described: Vectors  # the cosine to its description


def _uncoded(text: str) -> str:
    """Which identifier a request names says nothing of whose job it is."""
    return _CODE.sub("123", text)


def _tools(card: Card) -> list[str]:
    return [f"{tool.name.replace('_', ' ')}: {tool.description}" for tool in card.tools]


class Meanings:
    def __init__(self, cards: Sequence[Card], embedder: Embedder) -> None:
        import numpy as np

        self.embedder = embedder
        # Texts in a language that the embedder lacks all look alike to it, so those examples are left out.
        texts = [
            [card.description, *map(_uncoded, filter(embedder.knows, [*card.examples, *_tools(card)]))]
            for card in cards
        ]
        sizes = [len(own) for own in texts]
        encode = self._saved if sum(sizes) > WORTH_SAVING else embedder.encode
        groups = [encode(own) for own in texts]
        self._firsts, self._vectors = np.cumsum([0, *sizes[:-1]]), np.concatenate(groups)
        self._owners = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        self._cosines = lru_cache(16)(self._compare)  # the route and the shortlist ask about the same texts

    def _saved(self, texts: Sequence[str]) -> Vectors:
        """One worker's vectors, kept on disk. The name includes a vector, so that it changes with the model."""
        import numpy as np
        from platformdirs import user_cache_path

        file = user_cache_path("multiagent") / "examples" / digest(self.embedder.encode([""]).tolist(), texts)
        with suppress(OSError, ValueError):
            return np.fromfile(file, np.float32).reshape(len(texts), self.embedder.size)
        vectors = self.embedder.encode(texts)
        with suppress(OSError):  # a read-only disk only makes the next start slower
            file.parent.mkdir(parents=True, exist_ok=True)
            vectors.tofile(draft := file.with_suffix(f".{os.getpid()}"))
            draft.replace(file)
        return vectors

    def _compare(self, text: str) -> Vectors:
        import numpy as np

        # einsum stays on this thread, where `@` would wake a pool that is slow on a busy machine.
        return np.asarray(np.einsum("ij,j", self._vectors, self.embedder.encode([_uncoded(text)])[0]))

    def nearest(self, text: str) -> Vectors:
        import numpy as np

        return np.maximum.reduceat(self._cosines(text), self._firsts)

    def scores(self, text: str) -> Scores:
        """Kernel ridge regression on the nearest examples. Unlike a vote, it counts near-duplicates once."""
        import numpy as np

        cosines = self._cosines(text)
        near = np.argpartition(-cosines, min(NEIGHBOURS, len(cosines)) - 1)[:NEIGHBOURS]
        kernel = np.exp(np.einsum("ik,jk", self._vectors[near], self._vectors[near]) - 1)
        weights = np.linalg.solve(kernel + RIDGE * np.eye(len(near)), np.exp(cosines[near] - 1))
        support = np.bincount(self._owners[near], weights, len(self._firsts)).astype(np.float32)
        return Scores(support, self.nearest(text), cosines[self._firsts])


class Wording:
    def __init__(self, cards: Sequence[Card]) -> None:
        self._size = len(cards)
        self._uses: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for worker, card in enumerate(cards):
            for text in (card.name, card.description, *_tools(card), *card.examples):
                for stem in stems(text):
                    self._uses[stem][worker] += 1

    def scores(self, text: str) -> list[float]:
        """A word counts for more the fewer workers use it."""
        scores = [0.0] * self._size
        for stem in sorted(stems(text) & self._uses.keys()):
            uses = self._uses[stem]
            for worker, count in uses.items():
                scores[worker] += math.log(1 + self._size / len(uses)) * count / (count + 1)
        return scores
