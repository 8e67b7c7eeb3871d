"""Validates and normalizes phone numbers with `phonenumbers`, which is imported on first use."""

import re
from functools import cache

EXTENSION = r"(?i:,? ?(?:x|ext\.?|extension|转) ?\d{1,6})"
# Unseparated digits are also order numbers, so without a prefix they are valid only in these regions.
UNSEPARATED_REGIONS = ("US", "CN")

_EXTENSION_SUFFIX = re.compile(rf"{EXTENSION}$")
_NON_DIGIT = re.compile(r"\D")
_COUNTRY_PREFIX = re.compile(r"\+|00(?=[1-9])|(?=86[- ]?1[3-9](?:[- ]?\d){9}$)")
_OTHER_NOTATION = re.compile(
    r"(?:19|20)\d\d[-. ][01]?\d[-. ][0-3]?\d(?: .*)?|[0-3]?\d[-. ][0-3]?\d[-. ](?:19|20)\d\d(?: .*)?"  # date
    r"|[^.]*\.[^.]*|\d{1,3}(?:\.\d{1,3}){3}"  # decimal, IPv4 address
    r"|\d[ .].*|[1-9]\d{0,2}(?:[ .]\d{3})*[ .]\d00|[1-9]\d{0,2}(?:\.\d{3})+"  # thousands
    r"|\d{5}-\d{4}|[1-9]\d*0-[1-9]\d*0|(?:19|20)\d\d[- ]\d{3,}"  # ZIP+4 code, range, year and serial number
)


def extract_digits(text: str) -> str:
    return _NON_DIGIT.sub("", text)


@cache
def _compile_national_pattern(regions: tuple[str, ...] | None, *, mobile_only: bool = False) -> re.Pattern[str]:
    """Join the number patterns of `regions` (None for all), since parsing once for each region is too slow."""
    from phonenumbers import SUPPORTED_REGIONS, PhoneMetadata

    patterns = []
    for region in regions or sorted(SUPPORTED_REGIONS):
        metadata = PhoneMetadata.metadata_for_region(region)
        assert metadata is not None
        descriptions = [metadata.mobile] if mobile_only else [metadata.mobile, metadata.fixed_line, metadata.toll_free]
        patterns += [description.national_number_pattern for description in descriptions if description]
    return re.compile("|".join(dict.fromkeys(filter(None, patterns))))


def is_unseparated_phone_number(text: str) -> bool:
    """Whether `text` has a valid international or trunk prefix, or is a mobile number of UNSEPARATED_REGIONS."""
    country_code, national_number = parse_phone_number(text)
    if text.startswith("0"):
        return bool(_compile_national_pattern(None).fullmatch(national_number.partition("x")[0]))
    pattern = _compile_national_pattern(UNSEPARATED_REGIONS, mobile_only=True)
    return bool(country_code or pattern.fullmatch(national_number.partition("x")[0]))


def is_grouped_phone_number(text: str) -> bool:
    """Whether the digit groups in `text` are a valid number in some region, and not a date, an amount or a range."""
    number = _EXTENSION_SUFFIX.sub("", text)
    if len(extract_digits(number)) < 7 or _OTHER_NOTATION.fullmatch(number):
        return False
    return bool(_compile_national_pattern(None).fullmatch(parse_phone_number(number)[1]))


def parse_phone_number(text: str) -> tuple[int | None, str]:
    """Return the country code, if `text` has one, and the national number without a trunk prefix, as in "5552671x9"."""
    number = _EXTENSION_SUFFIX.sub("", text)
    extension = f"x{extract_digits(text[len(number) :])}" if number != text else ""
    digits = extract_digits(number)
    if prefix := _COUNTRY_PREFIX.match(number):
        import phonenumbers

        try:
            parsed = phonenumbers.parse("+" + extract_digits(number[prefix.end() :]))
        except phonenumbers.NumberParseException:
            return None, digits + extension
        return parsed.country_code, f"{parsed.national_number}{extension}"
    # 1 is the North American trunk prefix, but also starts each 11-digit Chinese mobile number.
    is_chinese = _compile_national_pattern(("CN",), mobile_only=True).fullmatch(digits)
    if len(digits) == 11 and digits[0] == "1" and (not is_chinese or not number[1].isdigit()):
        return None, digits[1:] + extension
    return None, digits.removeprefix("0") + extension
