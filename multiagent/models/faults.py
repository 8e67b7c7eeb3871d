"""What a provider's error means, wherever it was found."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from multiagent.records.base import as_text
from multiagent.records.calls import Usage
from multiagent.records.errors import Fault, ModelError

_LONGEST = 20_000  # of an error's text, how much is examined
_MAY_HAVE_RUN = (200, 408, 504, 524)

# Providers disagree on statuses, so their words come first.
_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit|billing_(error|hard_limit)|exceeded_current_quota"
    r'|credit balance is too low|insufficient balance|specified (workspace )?API usage limits|arrearage|"code":"?1113\b'
    r'|"quotaId":"\w*PerDay',
    re.I,
)
_CONTEXT = re.compile(
    r"context[ _](length|window|size)|(prompt|input) (is )?too long|request_too_large|exceeded model token limit"
    r"|maximum (prompt length|number of tokens)|range of input length|prompt exceeds max length",
    re.I,
)
_FILTERED = re.compile(r'content_filter|content_policy|moderation|data_inspection_failed|"code":"?1301\b', re.I)
_AUTH = re.compile(r"authentication_error|permission_error|(invalid|incorrect|valid)[ _]api[ _]key|key not valid", re.I)
_INVALID = re.compile(r"invalid_(request|prompt)|not_found", re.I)
_RETRY_DELAY = re.compile(r'"retryDelay":"(\d+(?:\.\d+)?)s"')


def classify(body: Any, status: int, headers: Mapping[str, str]) -> ModelError:
    """`body` is the error's JSON or text, and `status` is 200 for one inside an answer."""
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {}
    message = as_text(fields.get("message") or fields.get("detail") or error)
    text = as_text(error)[:_LONGEST]
    code = status
    if status == 200:
        stated = (str(fields.get(key)) for key in ("status_code", "code", "status"))
        code = next((int(each) for each in stated if re.fullmatch(r"[45]\d\d", each)), 200)
    wait = _retry_after(headers, text)
    mistake = fields.get("code") == "tool_use_failed"  # the model's own: another try may do better
    kind = "transient" if mistake else _kind(text, code, wait)
    advice = headers.get("x-should-retry") if status != 200 else None
    if kind in ("transient", "invalid") and advice in ("true", "false"):
        kind = "transient" if advice == "true" else "invalid"
    if 300 <= status < 400:
        message = "a redirect, which is not followed. Give the final address as the base URL"
    return ModelError(
        message if status == 200 else f"HTTP {status}: {message}",
        kind,
        status=status,
        retry_after=wait,
        usage=None if mistake or status in _MAY_HAVE_RUN else Usage(),
    )


def _kind(text: str, status: int, wait: float | None) -> Fault:
    if status == 402:
        return "quota" if wait is None else "transient"
    if _QUOTA.search(text):
        return "quota"
    if status == 429:
        return "transient"
    if status == 413 or _CONTEXT.search(text):
        return "context"
    if status < 500 and _FILTERED.search(text):
        return "filtered"
    if status in (401, 403, 407) or _AUTH.search(text):
        return "auth"
    if status == 200:
        return "invalid" if _INVALID.search(text) else "transient"
    return "transient" if status in (408, 409, 498) or status >= 500 else "invalid"


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(headers[name]) * unit)
    if date := headers.get("retry-after"):
        from email.utils import mktime_tz, parsedate_tz

        with suppress(ValueError, OverflowError):
            if parsed := parsedate_tz(date):
                return max(0, mktime_tz(parsed) - time.time())
    delay = _RETRY_DELAY.search(text)
    return float(delay[1]) if delay else None
