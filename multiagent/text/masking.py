"""Replaces personal data and keys with numbered placeholders in anything that is logged or exported."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import unquote

from multiagent.text.phone_numbers import EXTENSION, extract_digits, parse_phone_number
from multiagent.text.sensitive_values import (
    NUMBER_END,
    NUMBER_START,
    WORD_START,
    Kind,
    SensitiveValue,
    find_sensitive_values,
    normalize_characters,
)

if TYPE_CHECKING:
    from multiagent.records.events import Event

# A "record" field identifies an order or the like. Any other "identifier" field may hold a card or identity number.
type FieldRole = Literal["key", "phone", "id", "card", "record", "identifier"]

MIN_DIGIT_COUNT = 6
_RECORD_NAME = r"(?:order|item|product|sku|tracking|invoice|ticket)[-_ ]?(?:ids?|numbers?|no\.?)?"
_PHONE_NAME = r"(?:(?:tele|cell)?phone|tel|mobile|fax)[-_ ]?(?:numbers?|no\.?)?"
_FIELD_PATTERNS: dict[FieldRole, str] = {  # for a snake_case name; the first match applies
    "key": r".*(?:(?:api|access|private|secret)_?key|passw(?:or)?d(?:_?confirm(?:ation)?)?|secret|token"
    r"|authorization|cv[vc]2?)",
    "phone": rf"(?:.*_)?(?:{_PHONE_NAME}|phones|caller_id)",
    "id": r"(?:.*_)?(?:ssn|(?:national|tax|citizen|resident|passport)_(?:id|number|no)|id_card)",
    "card": r"(?:.*_)?card_(?:number|no)",
    "record": rf"(?:.*_)?{_RECORD_NAME}",
    # A user or a message recipient is often identified by a phone number.
    "identifier": r"(?!(?:.*_)?(?:user|login|contact|sender|recipient|wa)_ids?$)(?:.*_)?(?:id|uuid|sku)s?",
}
_NAME_BOUNDARY = re.compile(r"[- ]+|(?<=[a-z0-9])(?=[A-Z])")
_LABEL_END = r"(?: is)?[\"'#:=是\s]{0,5}"
_LABELLED_NUMBER = re.compile(
    rf"(?:{WORD_START}{_RECORD_NAME}|订单|单号){_LABEL_END}(?P<record>\d++)(?![@A-Za-z]|[-. ]\d{{3}})"
    rf"|(?:{WORD_START}{_PHONE_NAME}|电话|手机号?){_LABEL_END}(?P<phone>\d{{7,15}}){NUMBER_END}",
    re.ASCII | re.IGNORECASE,
)
_NUMBER = re.compile(rf"(?:\+|{NUMBER_START})\(?\d(?:[-. ()]{{0,2}}\d){{5,18}}{EXTENSION}?{NUMBER_END}", re.ASCII)
_TOKEN = re.compile(r"[\w!@#$%^*+/=~-]+(?:\.[\w-]+)*", re.ASCII)
_DIGITS = re.compile(r"\d+", re.ASCII)
_PLACEHOLDER = re.compile(r"\[(?:key|email|id|card|phone)(?:_\d+)?\]")


def mask(value: Any) -> Any:
    """Return a copy of text or JSON with placeholders for email addresses, keys, and phone, card and identity numbers.

    The first value of a kind becomes "[email]", "[key]", "[phone]", "[card]" or "[id]", and later different ones
    "[email_2]" and so on. A number that `value` labels as an identifier, as in an `order_id` field, is kept.
    """
    masker = Masker()
    masker.index_value(value)
    return masker.mask(value)


class Masker:
    """Masks the values of one conversation, so that each has the same placeholder, or is kept, everywhere."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._identifier_roles: dict[str, FieldRole] = {}  # by digits
        self._personal_kinds: dict[str, Kind] = {}  # by digits
        self._secrets: set[str] = set()
        self._country_codes: dict[str, int] = {}  # the first one seen, by national number
        self._placeholders: defaultdict[Kind, dict[str, str]] = defaultdict(dict)
        for event in events:
            self.index_event(event)

    def index_event(self, event: Event) -> None:
        self.index_value(event.model_dump(mode="json"))

    def index_value(self, value: Any, role: FieldRole | None = None) -> None:
        """Record what the field names and labels in `value` declare as an identifier, a personal number or a secret."""
        if isinstance(value, dict):
            for _, field_role, field_value in _iter_fields(value):
                self.index_value(field_value, field_role)
        elif isinstance(value, list | tuple):
            for item in value:
                self.index_value(item, role)
        elif isinstance(value, str) or type(value) is int:
            text = normalize_characters(str(value))
            if role:
                self._index_field(text, role)
            for match in _LABELLED_NUMBER.finditer(text):
                self._index_field(match[match.lastindex or 0], "record" if match["record"] else "phone")
            if text.startswith(("{", "[")):  # a tool may return its JSON as text
                with suppress(ValueError, RecursionError):
                    self.index_value(json.loads(text))

    def _index_field(self, text: str, role: FieldRole) -> None:
        if role == "key":
            if len(text) >= MIN_DIGIT_COUNT and not text.isalpha():  # a plain word also occurs as prose
                self._secrets.add(text)
        elif len(digits := extract_digits(text)) < MIN_DIGIT_COUNT:
            return
        elif role == "record" or role == "identifier":
            if self._identifier_roles.get(digits) != "record" and not text.startswith("+"):
                self._identifier_roles[digits] = role
        elif _NUMBER.fullmatch(text):
            self._personal_kinds[digits] = role
            if role == "phone":
                self._personal_kinds[parse_phone_number(text)[1]] = role

    def mask(self, value: Any) -> Any:
        """Return a masked copy of text or JSON. Index all of the conversation that is available first."""
        if isinstance(value, str):
            return self._mask_text(value)
        if isinstance(value, dict):
            return {self.mask(name): self._mask_field(item, role) for name, role, item in _iter_fields(value)}
        if isinstance(value, list | tuple):
            return [self.mask(item) for item in value]
        if type(value) is int and (value > 10**9 or str(value) in self._personal_kinds):
            masked_text = self._mask_text(str(value))
            return value if masked_text == str(value) else masked_text
        return value

    def _mask_field(self, value: Any, role: FieldRole | None) -> Any:
        if role == "key" and value and not isinstance(value, bool | float):
            return self._get_placeholder("key", str(value))
        return self.mask(value)

    def _mask_text(self, text: str) -> str:
        normalized_text = normalize_characters(text)
        values = [*find_sensitive_values(normalized_text), *self._find_indexed_values(normalized_text)]
        parts, offset = [], 0
        for start, end, kind in sorted(values, key=lambda value: (value.start, -value.end)):
            if start < offset:
                offset = max(offset, end)  # the previous placeholder covers an overlapping value
            elif not self._is_identifier(kind, value_text := normalized_text[start:end]):
                parts += [text[offset:start], self._get_placeholder(kind, value_text)]
                offset = end
        return "".join(parts) + text[offset:]

    def _find_indexed_values(self, text: str) -> Iterator[SensitiveValue]:
        for match in _TOKEN.finditer(text) if self._secrets else ():
            if match[0] in self._secrets:
                yield SensitiveValue(*match.span(), "key")
        for pattern in (_NUMBER, _DIGITS) if self._personal_kinds else ():
            for match in pattern.finditer(text):
                if kind := self._personal_kinds.get(extract_digits(match[0])):
                    yield SensitiveValue(*match.span(), kind)

    def _is_identifier(self, kind: Kind, text: str) -> bool:
        digits = extract_digits(text)
        if kind in ("key", "email") or text.startswith("+") or digits in self._personal_kinds:
            return False
        role = self._identifier_roles.get(digits)
        return role == "record" or (role == "identifier" and kind == "phone")

    def _get_placeholder(self, kind: Kind, text: str) -> str:
        if _PLACEHOLDER.fullmatch(text):
            return text
        placeholders = self._placeholders[kind]
        suffix = f"_{len(placeholders) + 1}" if placeholders else ""
        return placeholders.setdefault(self._normalize_value(kind, text), f"[{kind}{suffix}]")

    def _normalize_value(self, kind: Kind, text: str) -> str:
        """Return the form that all spellings of one value share."""
        if kind == "key":
            return text
        if kind == "email":
            return unquote(text).casefold()
        if kind != "phone":
            return "".join(filter(str.isalnum, text)).upper()
        country_code, national_number = parse_phone_number(text)
        if country_code and self._country_codes.setdefault(national_number, country_code) != country_code:
            return f"+{country_code}{national_number}"
        return national_number


def _iter_fields(fields: dict[Any, Any]) -> Iterator[tuple[Any, FieldRole | None, Any]]:
    """Yield each field's name, role and value. The `value` of a serialized Fact has the role of the fact's `name`."""
    for name, value in fields.items():
        role_name = fields.get("name", name) if name == "value" else name
        yield name, _get_field_role(str(role_name)[-64:]), value


@lru_cache(4096)
def _get_field_role(name: str) -> FieldRole | None:
    snake_case_name = _NAME_BOUNDARY.sub("_", name).lower()
    return next((role for role, pattern in _FIELD_PATTERNS.items() if re.fullmatch(pattern, snake_case_name)), None)
