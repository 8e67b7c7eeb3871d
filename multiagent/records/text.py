"""Words in text, the same way for spaced scripts and for Chinese."""

import re
from collections.abc import Iterator
from itertools import islice
from unicodedata import normalize

HAN = "\u3400-\u9fff"
_UNSPACED = HAN + "\u0e00-\u0e7f\u3040-\u30ff\uac00-\ud7af"  # also Thai, kana and Hangul, which touch identifiers
_LETTER = rf"[^\W_{_UNSPACED}]"
_JOINERS = "_\u2010\u2011\u2012\u2013\u2212"  # as well as "-"
_WORD = re.compile(rf"{_LETTER}+(?:(?<=\d)\.(?=\d){_LETTER}+)*|[{_UNSPACED}]")
_CHINESE = re.compile(f"[{HAN}]")
_JAPANESE = re.compile("[\u3040-\u30ff]")
# Control codes, the marks that reverse text, and halves of a character.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DIGIT = re.compile(r"\d")
_SENTENCE = re.compile(r"(?:[^.!?。！？\n]++|[.!?](?!\s))*+[.!?。！？]?")


def folded(text: str) -> str:
    """Without case or width, and with the parts of "A-1001" or "a_1001" joined."""
    # NFKC, in two steps that take a fraction of its time on Chinese.
    text = normalize("NFC", normalize("NFKD", text)).casefold()
    for joiner in _JOINERS:
        text = text.replace(joiner, "-")
    if "-" in text:
        text = text.replace("--", " ").replace("-.", " .").replace(".-", ". ").replace("-", "")
    return text


def words(text: str) -> list[str]:
    return _WORD.findall(folded(text))


def spaced(text: str) -> str:
    """The words, without case, width or punctuation: "#Ａ-1001的" gives "a1001 的"."""
    return " ".join(words(text))


def occurs(phrase: list[str], text: str) -> bool:
    """Whether these words stand whole and in a row in a folded text. It splits only the places where they might."""
    at = text.find(phrase[0])
    while at >= 0:
        # Two characters back is enough to tell whether a word is under way.
        ahead = (word for word in _WORD.finditer(text, max(at - 2, 0)) if word.end() > at)
        first = next(ahead)
        whole = first.span() == (at, at + len(phrase[0]))
        if whole and [word[0] for word in islice(ahead, len(phrase) - 1)] == phrase[1:]:
            return True
        at = text.find(phrase[0], first.end())
    return False


def figures(text: str) -> set[str]:
    """The words that hold a digit: identifiers, amounts and dates."""
    return set(filter(_DIGIT.search, words(text)))


def identifiers(text: str) -> set[str]:
    """The figures that are long enough to name something, unlike a count or a size."""
    return {word for word in figures(text) if len(word) > 2 and "." not in word}


def has_figure(text: str) -> bool:
    return _DIGIT.search(text) is not None


def sentences(text: str) -> list[str]:
    return list(filter(None, map(str.strip, _SENTENCE.findall(text))))


def figure_sentences(text: str) -> Iterator[str]:
    """The sentences that hold a digit, read only as far as they are asked for."""
    return (found[0].strip() for found in _SENTENCE.finditer(text) if _DIGIT.search(found[0]))


def unfenced(text: str) -> str:
    """What a model wrote inside a code fence, or all of it if there is none."""
    found = re.search(r"(?ims)^ *```(?:json)?(.*)```", text)
    return found[1] if found else text


def language_of(text: str) -> str | None:
    """Either "zh" or "en" (for any other language), or None if the text is too short to tell, such as an id or "ok"."""
    others = sum(word.isalpha() and not _CHINESE.match(word) for word in words(text[:500]))
    han = 0 if _JAPANESE.search(text) else len(_CHINESE.findall(text[:500]))
    return "zh" if han and han >= others else "en" if others > 1 else None


def visible(text: str) -> str:
    """Spell out unsafe characters, in a form that is also valid inside JSON."""
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))
