"""Decides whether an identifier was really said, or invented by the model."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal

from multiagent.records.base import Json, as_text
from multiagent.records.handoffs import Fact
from multiagent.records.text import folded, occurs, words
from multiagent.tools.spelling import find_spellings, is_equivalent_spelling

_NAME_PART = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")
_NESTS = (dict, list, tuple)
_ENDINGS = {"id", "uuid", "sku", "sid", "gid"}
_SYNONYMS = {"sku": "item", "product": "item", "variant": "item", "customer": "user", "client": "user"}
# Words with which people point at a thing without naming it.
_POINTERS = (
    "i me my mine we us our you your he his her she they them their it its this that these those the an one ones "
    "all any both each some other another same last latest recent previous current first second next new old "
    "is are was of for to in on at and or with what which where please yes no not none null unknown true false "
    "id number order account item product user customer 我你您他她它们的这那一个些上次最近新订单编号账户用商品"
)
_NOT_DATE = r"(?!(?:FY)?(?:19|20)\d\d(?:[-/_]?[QHW]?\d\d?){0,2}(?:T[\d:.Z+-]+)?$)"
# Three digits beside a letter, five alone, or "SKU-9". Not a date, a time, a year or a field such as "line1".
_CODE = re.compile(
    _NOT_DATE + r"#?(?:(?=.*[A-Za-z])(?=(?:\D*\d){3})[\w-]+|\d{5,}|[A-Z]{2,}-\d+)",
    re.ASCII,
)
# Wider than _CODE: also any number, "ch_1", "cus_NffrFeUf" and a hash. Not "new_york", "2pm" or "covid-19".
_CODE_TOKEN = re.compile(
    _NOT_DATE + r"#?(?:\d+|(?=.*_)(?=.*(?:\d|[a-z][A-Z]))[\w-]+|(?=.*\d[A-Za-z]+\d)[\w-]{7,})", re.ASCII
)
# Customers leave out the prefix of "#W9502127". A number this long is not said by chance.
_PREFIXED_NUMBER = re.compile(r"#?[A-Za-z]{1,3}[-_]?(\d{6,})", re.ASCII)
MAX_CODE_TOKEN_LENGTH = 100  # a longer token is encoded content

Standing = Literal["grounded", "unknown", "other_kind"]


@lru_cache(4096)
def split_name(name: str) -> tuple[str, ...]:
    """Return the words of a parameter's name, in lower case and without a final "s"."""
    return tuple(part.casefold().removesuffix("s") for part in _NAME_PART.findall(name))


def names_identifier(name: str) -> bool:
    """True for id, order_id, orderId, item_ids, AccountSid, task_gid and sku; not for paid or valid."""
    parts = split_name(name)
    return bool(parts) and parts[-1] in _ENDINGS


def looks_like_identifier(text: str) -> bool:
    return _CODE.fullmatch(text) is not None


def is_code_token(text: str) -> bool:
    """Whether `text`, in a parameter that can refer to a resource, is an identifier rather than words or a date."""
    return len(text) <= MAX_CODE_TOKEN_LENGTH and (looks_like_identifier(text) or bool(_CODE_TOKEN.fullmatch(text)))


def _kind(name: str) -> frozenset[str]:
    """What an identifier is of. Empty, as for a bare `id` or free text, means that it could be of anything."""
    parts = split_name(name) if names_identifier(name) else ()
    return frozenset(_SYNONYMS.get(part, part) for part in parts) - _ENDINGS


@lru_cache(4096)
def _pointers(name: str) -> frozenset[str]:
    return frozenset([*words(_POINTERS), *split_name(name), *(f"{part}s" for part in split_name(name)), *words(name)])


class _Statement:
    """A fact's text, sorted by the kind of identifier that each value is labelled as."""

    def __init__(self, fact: Fact) -> None:
        self._fields: defaultdict[str, list[Any]] = defaultdict(list)
        self._keys: Json = {}
        self._fact = fact
        self._gather([fact.value], fact.name if fact.source == "caller" else "")
        by_kind: defaultdict[frozenset[str], list[str]] = defaultdict(list)
        for name, values in self._fields.items():
            by_kind[_kind(name)] += [value if type(value) is str else as_text(value) for value in values]
        self._texts = {kind: folded("\n".join(dict.fromkeys(values))) for kind, values in by_kind.items()}
        self._key_text = folded("\n".join(map(str, self._keys)))  # records are often keyed by their identifier
        # A tool's fact is named after its call, so what the name holds is only an echo.
        self._echo = folded(fact.name) if fact.source == "tool" else ""

    def _gather(self, value: Any, name: str) -> None:
        if isinstance(value, dict):
            self._keys |= value
            for key, inner in value.items():
                if isinstance(inner, _NESTS):
                    self._gather(inner, key)
                else:
                    self._fields[key].append(inner)
        else:
            for inner in value:
                if isinstance(inner, _NESTS):
                    self._gather(inner, name)
                else:
                    self._fields[name].append(inner)

    def kinds(self, phrase: list[str]) -> list[frozenset[str]]:
        """The kinds that these words stand under. Empty if they are not said here."""
        found = [kind for kind, text in self._texts.items() if _holds(text, phrase)]
        if not found and _holds(self._key_text, phrase):
            found = [frozenset()]
        return found if found and not _holds(self._echo, phrase) else []

    @cached_property
    def _original_text(self) -> str:
        values = [*self._keys, *(value for values in self._fields.values() for value in values)]
        return "\n".join(dict.fromkeys(value if type(value) is str else as_text(value) for value in values))

    def compare_spellings(self, text: str, phrase: list[str]) -> list[bool]:
        """Return, for each spelling of `text` in this fact, whether it names the same record as `text`."""
        if not any(_holds(folded_text, phrase) for folded_text in (*self._texts.values(), self._key_text)):
            return []
        spellings = find_spellings(text, self._original_text)
        if _holds(self._echo, phrase):
            # A read of "Vm9r" may return the record "Vm9R". Only that exact spelling is new information.
            exact_spellings = find_spellings(text, text)
            return [True] if exact_spellings & spellings - find_spellings(text, self._fact.name) else []
        is_typed = self._fact.source == "customer"
        return [is_equivalent_spelling(text, spelling, is_typed=is_typed) for spelling in spellings]

    def gives(self, phrase: list[str]) -> bool:
        """Whether these words are a whole value or a whole message, and not just part of a sentence."""
        texts = {value for values in self._fields.values() for value in values if isinstance(value, str)}
        return any(len(text) < 100 and words(text) == phrase for text in texts)


def _holds(text: str, phrase: list[str]) -> bool:
    return occurs(phrase, text) or (len(phrase) > 1 and occurs(["".join(phrase)], text))


class Evidence:
    """What the customer, the caller and tools have said."""

    def __init__(self) -> None:
        self.complete = False  # it has the whole conversation, not only a recap of it
        self.has_earlier_turns = False  # it has those since the last compaction
        self._facts: list[Fact] = []
        self._statements: dict[int, _Statement] = {}  # made when first searched, since most facts never are

    def extend(self, facts: Iterable[Fact]) -> None:
        self._facts += [fact for fact in facts if fact.source not in ("report", "assumption")]

    def add_earlier_turns(self, facts: Iterable[Fact]) -> None:
        later_facts, self._facts, self._statements = self._facts, [], {}
        self.extend([*facts, *later_facts])
        self.has_earlier_turns = True

    def facts(self) -> Sequence[Fact]:
        return self._facts

    def _iter_statements(self) -> Iterator[_Statement]:
        """Yield the latest first, since an identifier is usually from one of those."""
        for index in reversed(range(len(self._facts))):
            if index not in self._statements:
                self._statements[index] = _Statement(self._facts[index])
            yield self._statements[index]

    def _is_misspelled(self, text: str, phrase: list[str]) -> bool:
        """Whether every source of `text` has a case or a sign that could identify another record."""
        has_conflict = False
        for statement in self._iter_statements():
            matches = statement.compare_spellings(text, phrase)
            if any(matches):
                return False
            has_conflict |= bool(matches)
        return has_conflict

    def standing(self, name: str, value: str | float, *, writes: bool) -> Standing:
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        if not (phrase := words(text)):
            return "unknown"
        # "my order" is in every message, and names nothing. "IT" and "US" are codes.
        vague = _pointers(name).issuperset(phrase) and not (text.isupper() and len(text) <= 3)
        kind = _kind(name) if writes else None
        standing: Standing = "unknown"
        for statement in self._iter_statements():
            if (kinds := statement.kinds(phrase)) and (not vague or statement.gives(phrase)):
                if not kind or any(not other or other & kind for other in kinds):
                    return "other_kind" if writes and self._is_misspelled(text, phrase) else "grounded"
                standing = "other_kind"
        if standing == "unknown" and (prefixed := _PREFIXED_NUMBER.fullmatch(text)):
            messages = (folded(as_text(fact.value)) for fact in self._facts if fact.source == "customer")
            if any(occurs([prefixed[1]], message) for message in messages):
                return "grounded"
        return standing
