"""Where a second request may begin in a message, and what kind of clause each piece is.

The words here are English grammar, and belong to no domain.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from multiagent.records.english import AUXILIARY, COURTESY, DETERMINER, LINK, MODAL, PREPOSITION, PRONOUN, WH, stems
from multiagent.records.text import has_figure

HALVED_FROM = 8  # words
_STOPS = tuple(".?!;,:…。？！；，&+/-–—")
_SPACE = re.compile(r"\s+|(?<=[。？！；，])(?=\S)|(?<=[a-z][.?!;,])(?=[A-Za-z]{2})")
_LINK = re.compile(r"and|also|plus|then|but|or|btw|additionally")
_WH = re.compile(WH)
_SUBJECT = "i|we|you|it|there|my|our|your|the"
_VERB_OR_SUBJECT = re.compile(rf"{AUXILIARY}|{MODAL}|i|we|you|i'\w+")
_DIRECT_QUESTION = re.compile(rf"(?:{WH})\b(?! (?:{_SUBJECT}|to|a|in)\b)")
_OPENER = re.compile(
    rf"(?:{AUXILIARY}|{MODAL}) (?:i|we|you|there)\b|(?:is|are|does|did|has|was|will|can) (?:{_SUBJECT}|this)\b"
    r"|(?:i|we)(?:'| (?:need|want|wanna|would|am|think|do|don't|can't|just)\b)|please\b"
    r"|(?:tell|give|show|let|help) (?:me|us)\b"
)
# No sentence ends in one of these, so none begins after it.
_UNFINISHED = re.compile(
    rf"{WH}|{AUXILIARY}|{MODAL}|i|we|my|our|your|the|a|an|to|of|at|for|from|with|by|about|as|if|whether|because|so"
    r"|since|before|after|until|while|know|tell|think|wonder|wondering|please|what's"
)
_TAKES_CLAUSE = re.compile(rf"{PREPOSITION}|me|us|that|check|see|remember")
_CLOSED = re.compile(rf"{_UNFINISHED.pattern}|{DETERMINER}|{PREPOSITION}|you|it")
_LEAD = re.compile(rf"^(?:(?:{COURTESY}|{LINK}|there(?=[,!.]))\b\W*)+")
_ASKS = re.compile(
    rf"\?|^(?:{WH})\b(?! (?:i|we)\b)|^(?:{AUXILIARY}|{MODAL}) (?:{PRONOUN}|{DETERMINER})\b"
    r"|\b(?:please|pls|(?:i|we)(?:'d| would)?(?: also| just)? (?:like|want|need)|(?:can|could) (?:you|i))\b"
    rf"|^(?!(?:{PREPOSITION}|{PRONOUN}|\w+ed|\w+ing)\b)[a-z]+ (?:me|us|my|it|them|that|the|an?)\b"
)
_ALSO = re.compile(r"\b(?:also|as well|additionally|btw|by the way)\b")
_ADDS = re.compile(rf"^(?:oh,? )?(?:and|plus)\b|{_ALSO.pattern}|\b(?:too|either)\W*$")
_LABEL = re.compile(r"(?:[a-z]+ ){0,3}[a-z]+(?: is|'s|:) #?[\w#-]*\d[\w-]*\W*")


def _plain(text: str) -> str:
    return text.lower().replace("’", "'")


def _core(text: str) -> str:
    return _LEAD.sub("", _plain(text))


def topics(text: str) -> set[str]:
    """The stems that say what it is about, which greetings and identifiers do not."""
    return {stem for stem in stems(_core(text)) if not has_figure(stem)}


def asks(piece: str) -> bool:
    """Whether it is a question or an order, and not only context."""
    return bool(_ASKS.search(_core(piece)))


def labels(piece: str) -> bool:
    """Whether it only hands over an identifier, as "My reference is A-1001" does."""
    return bool(_LABEL.fullmatch(_core(piece))) and not asks(piece)


def adds(piece: str) -> bool:
    """Whether it is marked as one more thing."""
    return bool(_ADDS.search(_plain(piece)))


def says_also(piece: str) -> bool:
    """Whether it has the strongest of those marks, which a story seldom uses."""
    return bool(_ALSO.search(_plain(piece)))


def openers(examples: Iterable[str]) -> frozenset[str]:
    """The words that tend to start a request to this team, which are mostly its verbs."""
    texts = [words for example in examples if (words := example.lower().split())]
    first, later = Counter(words[0] for words in texts), Counter(word for words in texts for word in words[1:])
    return frozenset(word for word, count in first.items() if 3 * count >= later[word] and not _CLOSED.fullmatch(word))


def _starts(words: Sequence[str], verbs: Collection[str]) -> list[int]:
    """The positions of the words that may begin another request, with or without punctuation before them."""
    words = [_plain(word) for word in words]
    found: list[int] = []
    last = 0
    asking = False  # inside "how many days", whose own verb is still to come
    for at, word in enumerate(words[:-1]):
        before, rest = words[at - 1], " ".join(words[at : at + 3])
        marked = before.endswith(_STOPS) or _LINK.fullmatch(word)
        question = _DIRECT_QUESTION.match(rest) and not _TAKES_CLAUSE.fullmatch(before)
        order = word in verbs and not _WH.match(word) and before not in ("you", "need", "want")
        unmarked = not _UNFINISHED.fullmatch(before) and (question or (not asking and (order or _OPENER.match(rest))))
        if at and (marked or unmarked) and not _LINK.fullmatch(before) and stems(" ".join(words[last:at])):
            found.append(last := at)
        asking = bool(_WH.fullmatch(word)) or (asking and not _VERB_OR_SUBJECT.fullmatch(word))
    return [at for at in found if stems(" ".join(words[at:]))]


def _goes_on(before: str, clause: str, verbs: Collection[str]) -> bool:
    """Whether they are one piece: a greeting and what follows it, or one sentence that tells a story."""
    if not topics(before) and not asks(before):
        return True
    if asks(clause) or _core(clause).partition(" ")[0] in verbs or (asks(before) and len(topics(clause)) > 1):
        return False
    if before[-1].isalpha():
        return bool(_LINK.fullmatch(_plain(clause).partition(" ")[0]))
    return before[-1] not in ".?!;。？！；" and not adds(clause)


def pieces(text: str, verbs: Collection[str]) -> list[str]:
    """The text, cut wherever another request may begin."""
    words = _SPACE.split(text.strip())
    found: list[str] = []
    for start, end in pairwise([0, *_starts(words, verbs), len(words)]):
        clause = " ".join(words[start:end])
        found.append(f"{found.pop()} {clause}" if found and _goes_on(found[-1], clause, verbs) else clause)
    return found


def halves(words: Sequence[str]) -> list[str]:
    """The words, cut at the link that is nearest to their middle, or else at the middle. Empty if too few."""
    middle = len(words) // 2
    links = [at for at in range(2, len(words) - 1) if _LINK.fullmatch(_plain(words[at]))]
    if not links and len(words) < HALVED_FROM:
        return []
    cut = min(links, key=lambda at: abs(at - middle), default=middle)
    return [" ".join(words[:cut]), " ".join(words[cut:])]
