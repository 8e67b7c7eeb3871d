"""The masking of recording format 1. A replay compares masked lines, so these patterns are part of that format."""

import re

from multiagent.records.base import clip, digest
from multiagent.simulation.step_inputs import MAX_LINE_LENGTH

_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x3000: " ", 0xA0: " "}
# Not \b, because Chinese text touches numbers. In JSON text, a number may follow an escaped line break.
_START = r"(?:(?<!\w)(?<!\w-)(?<!\d\.)|(?<=\\[nt]))"
_WORD = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"
_END = r"(?![0-9A-Za-z]|[-.]\d{1,3}(?!\d)|-\d)"
_BIRTHDAY = r"\d\d(?:0[1-9]|1[0-2])[0-3]\d"
_THING = r"(?i:order|item|product|sku|tracking|invoice|ticket)[-_ ]?(?i:ids?|numbers?|no\.?)?"
_PATTERNS = {
    # Digits that the text itself calls an order's or a product's number, whatever they look like.
    "kept": rf"(?:{_WORD}{_THING}|订单|单号)[\"'#:= ]{{0,5}}\d+(?![\d@]|[- ]\d{{3}})",
    "key": rf"{_WORD}(?:(?:[sprg]s?k|xai|hf|gh[pousr]|github_pat|xox[abp]|whsec)[-_][\w-]{{16,}}"
    r"|AKIA[0-9A-Z]{16}|AIza[\w-]{30,}|(?<![-_])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?i:bearer) [\w.~+/=-]{12,}"
    r"|(?i:api[-_ ]?key|token|secret|password|passwd)[\"']? ?[:=] ?[\"']?[^\s\"',;&]{4,})"
    r"|(?:密码|密钥)[:是为 ]{1,2}[\w!@#$%^&*.+-]{4,}|(?<=://)[^\s/:@]{1,64}:[^\s/@]{1,128}(?=@)",
    "email": r"(?<![\w.%+-])[\w.%+-]{1,64}@[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){0,7}\.[A-Za-z]{2,63}",
    "id": rf"{_START}(?:[1-8]\d{{5}}[- ]?(?:19|20){_BIRTHDAY}[- ]?\d{{3}}[\dXx]|[1-8]\d{{5}}{_BIRTHDAY}\d{{3}}"
    rf"|\d{{3}}[- ]\d\d[- ]\d{{4}}|[A-Z]{{2}} ?\d\d ?\d\d ?\d\d ?[A-D]){_END}",
    "card": rf"{_START}(?:(?:[3-6]\d|2[2-7])\d{{12,17}}|4\d{{12}}|\d{{4}}(?:[- ]\d{{4}}){{3}}(?:[- ]?\d{{3}})?"
    rf"|\d{{4}}[- ]\d{{6}}[- ]\d{{4,5}}|[A-Z]{{2}}\d\d(?: ?[0-9A-Z]{{4}}){{3,7}}(?: ?\d{{1,3}})?){_END}",
    "phone": r"(?:\+\d(?:[- .()]{0,2}\d){7,14}|\(\d{2,4}\) ?\d{3,4}[-. ]?\d{4}"
    rf"|{_START}(?:(?:(?:00)?86[- ]?)?1[3-9]\d[- ]?\d{{4}}[- ]?\d{{4}}"
    r"|(?:1[-. ]?)?[2-9]\d{9}|(?:1[-. ])?\d{3}[-. ]\d{3,4}[-. ]\d{4}"
    rf"|0[1-9]\d{{1,3}}[- ]?\d{{3,4}}[- ]?\d{{3,4}}|0\d(?:[ .]\d\d){{4}})){_END}",
}
_SENSITIVE = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _PATTERNS.items()), re.ASCII)


def mask_v1(text: str) -> str:
    parts, offset = [], 0
    for match in _SENSITIVE.finditer(text.translate(_NARROW)):
        if match.lastgroup != "kept":
            parts += [text[offset : match.start()], f"[{match.lastgroup}]"]
            offset = match.end()
    return "".join(parts) + text[offset:]


def format_stored_line_v1(line: str) -> str:
    if len(line) <= MAX_LINE_LENGTH:
        return mask_v1(line)
    return f"{mask_v1(clip(line, MAX_LINE_LENGTH))} #{digest(line)[:6]}"
