"""The router's two decisions. The thresholds come from `python -m benchmarks.routing --tuning`."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from multiagent.nlp import clauses
from multiagent.records.english import stems
from multiagent.records.scene import Card
from multiagent.routing.scoring import Meanings, Scores, Wording

if TYPE_CHECKING:
    from multiagent.models.embedding import Embedder

MIN_MARGIN, MIN_COSINE = 0.31, 0.43
CLOSE, PER_DISTANCE = 0.62, 0.5  # below this cosine, the margin must be wider
# Log-odds that a message holds a second request: see `_doubt`.
MAX_DOUBT, CUT, PER_CUT_WORD, PER_WORD, SECOND_ASK, AND, ALSO = 8.5, 4.9, 0.07, 0.38, 1.8, 1.0, 2.3
PER_GAIN, PER_RIVAL, PER_MARGIN = 6.9, 5.5, -3.3
MAX_PIECES, MAX_CHARACTERS = 5, 400  # a longer message seldom holds only one request
MOST_COUNTED = 20  # words
SHORTLIST, LONGEST_SHORTLIST = 5, 8
WORDING_WEIGHT = 0.1
READ = 2000  # characters of a message that count towards the shortlist
_NOT_ASCII = re.compile(r"[^\W\d_]*[^\W\x00-\x7f][^\W\d_]*")


class Chooser:
    def __init__(self, cards: Sequence[Card], embedder: Embedder | None) -> None:
        self.cards, self.names = cards, [card.name for card in cards]
        self._meanings = Meanings(cards, embedder) if embedder else None
        self._wording = Wording(cards)
        self._verbs = clauses.openers(example for card in cards for example in card.examples)

    def worker(self, text: str, *, is_first: bool) -> str | None:
        """The worker that clearly covers the whole text. A flow or a function gets only a first message."""
        meanings = self._meanings
        if not meanings or len(text) > MAX_CHARACTERS:
            return None
        if not all(map(meanings.embedder.knows, [text, *_NOT_ASCII.findall(text)])):
            return None
        whole = meanings.scores(text)
        best = int(whole.support.argmax())
        sure = self._is_clear(whole, best) and (is_first or self.cards[best].converses)
        return self.names[best] if sure and self._doubt(meanings, text, whole, best) < MAX_DOUBT else None

    def _is_clear(self, whole: Scores, worker: int) -> bool:
        """Whether the text is much more like this worker's examples than any other's."""
        cosine, support = whole.nearest[worker], whole.support.tolist()
        margin = support.pop(worker) - max(support)
        if cosine < MIN_COSINE or margin < MIN_MARGIN + PER_DISTANCE * max(CLOSE - cosine, 0):
            return False
        # Examples outscore any description, so a worker that has none is compared by descriptions alone.
        bare = [at for at, card in enumerate(self.cards) if not card.examples]
        return worker in bare or all(whole.described[at] <= whole.described[worker] for at in bare)

    def _doubt(self, meanings: Meanings, text: str, whole: Scores, worker: int) -> float:
        """Grammar shows where a second request may begin, and each piece's scores show whether it is another
        worker's. Neither is enough: context comes in sentences of its own, and fragments are noisy."""
        import numpy as np

        every = clauses.pieces(text, self._verbs)
        pieces = [piece for piece in every if not clauses.labels(piece)] or every
        words = " ".join(pieces).split()
        if pieces != every and meanings.scores(" ".join(words)).support.argmax() != worker:
            return math.inf  # "My order is A-1001" is no request, and has outweighed the one beside it
        if len(pieces) > MAX_PIECES:
            return math.inf
        if len(pieces) > 1:
            doubt = CUT + PER_CUT_WORD * len(words) + SECOND_ASK * (sum(map(clauses.asks, pieces)) > 1)
        elif pieces := clauses.halves(words):
            doubt = PER_WORD * min(len(words), MOST_COUNTED)
        else:
            return 0
        doubt += AND * any(map(clauses.adds, pieces[1:])) + ALSO * any(map(clauses.says_also, pieces[1:]))
        support = np.array([meanings.scores(piece).support for piece in pieces])
        own, rival = support[:, worker], np.delete(support, worker, axis=1).max(axis=1)
        margins = (own - rival) * [min(len(clauses.topics(piece)), 3) / 3 for piece in pieces]
        gain = own.max() - whole.support[worker]  # the rest of the text pulls away from this worker
        return float(doubt + PER_GAIN * gain + PER_RIVAL * rival.max() + PER_MARGIN * margins.min())

    def shortlist(self, text: str, earlier: Sequence[str], *, single: bool) -> tuple[str, ...]:
        """The best workers for the text, for each piece of it and for earlier messages. Empty if it cannot tell."""
        text = text[:READ]
        pieces = [] if single else clauses.pieces(text, self._verbs)[:LONGEST_SHORTLIST]
        queries = dict.fromkeys([text, *pieces, *(said[:READ] for said in earlier)])
        rankings = [ranking for query in queries if (ranking := self._ranking(query))]
        if not rankings:  # words with no content, such as a greeting, need no worker in particular
            return () if stems(text) else tuple(self.names[:SHORTLIST])
        in_turn = dict.fromkeys(worker for rank in zip(*rankings, strict=True) for worker in rank)
        chosen = list(in_turn)[: min(SHORTLIST + len(rankings) - 1, LONGEST_SHORTLIST)]
        return tuple(self.names[worker] for worker in sorted(chosen))

    def _ranking(self, text: str) -> list[int]:
        scores = self._wording.scores(text)
        top = max(scores)
        if self._meanings and self._meanings.embedder.knows(text):
            nearest = self._meanings.nearest(text).tolist()
            scores = [cosine + WORDING_WEIGHT * each / (top or 1) for cosine, each in zip(nearest, scores, strict=True)]
        elif not top:
            return []
        return sorted(range(len(scores)), key=lambda worker: -scores[worker])
