"""Finds keys, email addresses, and identity, card and phone numbers in text by their notation and checksums."""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Literal, NamedTuple

from multiagent.text.phone_numbers import (
    EXTENSION,
    extract_digits,
    is_grouped_phone_number,
    is_unseparated_phone_number,
)

type Kind = Literal["key", "email", "id", "card", "phone"]

# Each replacement is one character, so that offsets in the normalized text are valid in the original.
_ASCII_FORMS = (
    {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys(map(ord, "\u3000\xa0\u2009\u202f"), " ")
    | dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2212"), "-")
)
# Not \b, because Chinese text touches numbers. In JSON text, a value may follow an escaped line break.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"
NUMBER_START = r"(?:(?<!\w)(?<!\w-)(?<!\d\.)|(?<=\\[nt]))"
NUMBER_END = r"(?![0-9A-Za-z]|[-.]\d{1,3}(?!\d)|-\d)"
_BIRTHDAY = r"\d\d(?:0[1-9]|1[0-2])[0-3]\d"
_LETTERS = r"A-Za-z0-9\u00c0-\u024f\u0370-\u052f"  # not Chinese, which touches an address without a space
_LOCAL_PART = rf"[{_LETTERS}_.%+-]"
_SECRET_VALUE = r"[^\s\"',;&\0]"
_FEW_DIGITS = re.compile(r"\d\D{0,2}\d\D{0,2}\d\D{0,2}\d")


class SensitiveValue(NamedTuple):
    start: int
    end: int
    kind: Kind


class _Rule(NamedTuple):
    kind: Kind
    pattern: str  # its last matched group, if it has one, is the value
    validate: Callable[[str], bool] | None = None


def _is_valid(module_name: str, text: str) -> bool:
    return bool(import_module(f"stdnum.{module_name}").is_valid(text))


def _is_card_number(text: str) -> bool:
    is_unionpay = text.startswith("62") and len(text) >= 16  # some of these have no check digit
    return is_unionpay or _is_valid("luhn", extract_digits(text))


def _make_number_rule(kind: Kind, pattern: str, validate: Callable[[str], bool] | None = None) -> _Rule:
    return _Rule(kind, rf"(?=[\dA-Za-z(]){NUMBER_START}(?:{pattern}){NUMBER_END}", validate)


# An earlier rule takes precedence. Repetitions are bounded or cannot restart, which keeps the time linear.
_TEXT_RULES = (
    _Rule(
        "key", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----(?:[\w\s+/=\\:,]|-(?!-))*+(?:-----END [A-Z ]+-----)?"
    ),
    _Rule(
        "key",
        rf"{WORD_START}(?:(?:[sprg]s?k|xai|hf|gh[pousr]|github_pat|xox[abp]|whsec)[-_][\w-]{{16,}}"
        r"|AKIA[0-9A-Z]{16}|AIza[\w-]{30,}|(?<![-_])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?i:bearer) [\w.~+/=-]{12,}"
        r"|(?i:authorization[\"']? ?[:=] ?[\"']?basic) ([\w+/=]{4,})"
        rf"|(?i:api[-_ ]?key|token|secret|password|passwd)[\"']? ?[:=] ?[\"']?({_SECRET_VALUE}{{4,}})"
        # After "is", only a value with a digit or a symbol: "my password is wrong" has no secret.
        rf"|(?i:password|passwd) is:? [\"']?(?=[A-Za-z]{{0,64}}(?:[\d@#$%^*_+=]|!\w))({_SECRET_VALUE}{{3,}}(?<!\.)))"
        r"|(?:密码|密钥)[:是为 ]{1,2}([\w!@#$%^&*.+-]{4,})|(?<=://)[^\s/:@]{1,64}:[^\s/@]{1,128}(?=@)",
    ),
    _Rule(
        "email",
        rf"(?:(?<!{_LOCAL_PART})(?!(?<=\\)[nt])|(?<=\\[nt])){_LOCAL_PART}{{1,64}}(?:'{_LOCAL_PART}{{1,64}})?(?:@|%40)"
        rf"(?:[{_LETTERS}-]{{1,63}}\.){{1,8}}(?![\d])[{_LETTERS}]{{2,63}}",
    ),
)
_NUMBER_RULES = (
    _make_number_rule(
        "id",
        rf"[1-8]\d{{5}}[- ]?(?:19|20){_BIRTHDAY}[- ]?\d{{3}}[\dXx]|[1-8]\d{{5}}{_BIRTHDAY}\d{{3}}"  # China
        r"|(?<!\d )\d{3}[- ]\d\d[- ]\d{4}|[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]",  # United States, United Kingdom
    ),
    # The grouping identifies these, so a mistyped digit does not expose the other digits.
    _make_number_rule(
        "card",
        r"[A-Za-z]{2}\d\d [0-9A-Za-z]{4}(?: (?=[A-Z]{0,3}\d)[0-9A-Z]{4}){2,6}(?: \d{1,3})?"
        r"|\d{4}(?:[-. ]\d{4}){3}(?:[- ]?\d{3})?|\d{4}[-. ]\d{6}[-. ]\d{4,5}",
    ),
    _make_number_rule("card", r"[A-Za-z]{2}\d\d[0-9A-Za-z]{11,30}", partial(_is_valid, "iban")),
    _Rule("phone", rf"\+\d(?:[- .()]{{0,3}}\d){{7,14}}{EXTENSION}?{NUMBER_END}"),
    _make_number_rule("card", r"(?:[3-6]\d|2[1-7])\d{11,17}|1800\d{11}|(?:5[06-8]|6\d)\d{10}", _is_card_number),
    *(
        _make_number_rule("id", pattern, partial(_is_valid, module_name))
        for module_name, pattern in {
            "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
            "dk.cpr": r"\d{6}-\d{4}",
            "es.nif": r"[\dXYZ]\d{7}-?[A-Z]",
            "fi.hetu": r"\d{6}[-A]\d{3}[\dA-Y]",
            "fr.nir": r"[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d",
            "in_.aadhaar": r"\d{4} \d{4} \d{4}",
            "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
            "se.personnummer": r"(?:19|20)?\d{6}-\d{4}",
        }.items()
    ),
    # Groupings that only phone numbers have, whether or not the number is assigned.
    _Rule(
        "phone",
        rf"(?:\(\d{{2,4}}\) ?\d{{3,4}}[-. ]?\d{{4}}|{NUMBER_START}(?:(?:00)?86[- ]?1[3-9]\d[- ]\d{{4}}[- ]\d{{4}}"
        rf"|(?:(?:00)?1[-. ])?\d{{3}}[-. ]\d{{3,4}}[-. ]\d{{4}}|0[1-9]\d{{1,3}}[- ]\d{{3,4}}[- ]?\d{{3,4}}))"
        rf"{EXTENSION}?{NUMBER_END}",
    ),
    _make_number_rule("phone", rf"\d{{10,15}}{EXTENSION}?", is_unseparated_phone_number),
    # Only a whole sequence of groups, since some part of any list of numbers is a valid phone number.
    _make_number_rule(
        "phone",
        rf"(?<!\d[ ,:/])(?<![$€£¥#])(?:\(\d{{1,5}}\) ?|\d{{1,5}}[-. ])\d{{2,8}}+(?:[-. ]\d{{2,8}}+){{0,4}}+"
        rf"{EXTENSION}?(?![ ,:/]\d| ?[$€£¥%元])",
        is_grouped_phone_number,
    ),
)


def normalize_characters(text: str) -> str:
    """Replace full-width characters, spaces and dashes with their ASCII forms. The length does not change."""
    return text if text.isascii() else text.translate(_ASCII_FORMS)


def find_sensitive_values(text: str) -> list[SensitiveValue]:
    """Return the sensitive values in `text`, a result of `normalize_characters`. They do not overlap."""
    values: list[SensitiveValue] = []

    def consume_match(rule: _Rule, match: re.Match[str]) -> str:
        if rule.validate and not rule.validate(match[0]):
            return match[0]
        values.append(SensitiveValue(*match.span(match.lastindex or 0), rule.kind))
        return "\0" * len(match[0])  # hides the match from later rules

    for rule in (*_TEXT_RULES, *(_NUMBER_RULES if _FEW_DIGITS.search(text) else ())):
        text = re.sub(rule.pattern, partial(consume_match, rule), text, flags=re.ASCII)
    return values
