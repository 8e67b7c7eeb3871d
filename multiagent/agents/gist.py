"""Decides whether two questions must have the same answer.

Any word can change an answer: "zone a" and "zone I", "few" and "a few", "glass" and "glasses". An embedding model
cannot tell when it does, so no rule here drops, stems or reorders the words of the question itself.
"""

import re
import unicodedata

_SENTENCE_CASE = re.compile(r"^(?:[A-Z][a-z']+|I)(?=,? |$)")
_TOKEN = re.compile(r"\w+(?:[.,']\w+)*|[^\s\w]")
# Only where punctuation separates it from the question: "How do you spell please" keeps its last word.
_COURTESY = re.compile(r"^(?:hi|hello|hey|excuse me)[,.!] |, please$|[.?!] (?:thanks|thank you)$", re.IGNORECASE)
_CONTRACTIONS = [
    (re.compile(pattern), expansion)
    for pattern, expansion in {
        r"\b(?:can't|cannot)\b": "can not",
        r"\bwon't\b": "will not",
        r"n't\b": " not",
        r"\b(what|where|when|who|how|it|there)'s\b": r"\1 is",
        r"\b[Ii]'m\b": "i am",
        r"\b(am|can|could|do|did|should|would) I\b": r"\1 i",  # the pronoun, unlike the label in "zone I"
    }.items()
]


def plain(question: str) -> str:
    """Return `question` without extra spaces, closing punctuation or the capital that starts a sentence."""
    words = unicodedata.normalize("NFC", question).replace("’", "'").rstrip(" \t\r\n?!.？！。").split()
    return _SENTENCE_CASE.sub(lambda match: match[0].lower(), " ".join(words))


def gist(question: str) -> list[str]:
    """Return the words and symbols of `question` in order, without greetings and with contractions expanded."""
    text = plain(_COURTESY.sub("", plain(question)))
    for pattern, expansion in _CONTRACTIONS:
        text = pattern.sub(expansion, text)
    return _TOKEN.findall(text)
