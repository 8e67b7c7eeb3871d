"""What MCP servers and REST back ends share: allow-lists, errors, and keeping secrets out of what they send back."""

import html
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, urlsplit

from pydantic_core import from_json

from multiagent.records.errors import ConfigError, MultiagentError, ToolError, unknown
from multiagent.tools.results import HIDDEN

MAX_DESCRIPTION = 2000
MAX_ERROR = 1000
MAX_CHOICES = 40
MARGIN = 2.0  # seconds by which a call's own timeout, which knows what was sent, comes before the runtime's
SECRET_NAME = re.compile(r"auth(?!or(?!i))|key|token|secret|pass|credential|cookie|session|signature|(\b|_)pat\b", re.I)
# Result fields in which servers issue credentials. A bare `token` or `key` is often a cursor or an identifier.
CREDENTIAL_FIELDS = tuple(
    dict.fromkeys(
        name.replace("_", separator)
        for name in (
            *("access_token", "refresh_token", "id_token", "auth_token", "session_token"),
            *("api_key", "api_secret", "client_secret", "private_key", "secret_key", "password", "secret"),
        )
        for separator in ("_", "-", "")
    )
)
# Narrower than SECRET_NAME, since the value of `--keyspace` or `--primary-key` also occurs in results.
SECRET_OPTION = re.compile(r"(^-*key|(api|access|secret)[-_]?key|token|secret|password)$", re.I)
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"[ -~]*")


class InDoubt(MultiagentError):
    """A write may have reached its back end, and the outcome is not known."""


def failure(writes: bool, message: str) -> MultiagentError:
    """The error for a request that may have arrived. Only of a read is it certain that nothing happened."""
    return InDoubt(message) if writes else ToolError(message)


def check_names(owner: str, option: str, names: Collection[str], known: Collection[str] | None = None) -> None:
    if isinstance(names, str) or not isinstance(names, Collection) or not all(isinstance(n, str) for n in names):
        raise ConfigError(f"{owner}: {option} must be a list of names, not {names!r}.")
    if option in ("allow", "only") and not names:
        raise ConfigError(f"{owner}: {option} is empty. Name each tool that a worker may use.")
    for name in names:
        if known is not None and name not in known:
            message = unknown("tool" if option == "allow" else "allowed tool", name, known)
            listed = message.split(", ", MAX_CHOICES)
            shown = message if len(listed) <= MAX_CHOICES else f"{', '.join(listed[:-1])} and more."
            raise ConfigError(f"{owner}: {option}: {shown}")


def check_timeout(owner: str, timeout: float) -> float:
    if not isinstance(timeout, int | float) or not 0 < timeout < float("inf"):
        raise ConfigError(f"{owner}: timeout must be a positive number of seconds, not {timeout!r}.")
    return timeout


def check_url(owner: str, url: str) -> None:
    """The URL is not shown, since it may hold a secret."""
    try:
        parts = urlsplit(url)
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and re.fullmatch(r"\S+", url)
    except ValueError:
        whole = False
    if not whole:
        raise ConfigError(f"{owner} must be a whole http:// or https:// URL.")
    if parts.username is not None:
        raise ConfigError(f"{owner} must not hold a user name or password. Pass them in headers.")


def bad_header(headers: Mapping[str, Any]) -> str | None:
    """The name of a header that cannot be sent as it is."""
    for name, value in headers.items():
        if not (HEADER_NAME.fullmatch(name) and isinstance(value, str) and HEADER_VALUE.fullmatch(value)):
            return name
    return None


def check_headers(owner: str, headers: Mapping[str, Any]) -> None:
    if (name := bad_header(headers)) is not None:
        raise ConfigError(f"{owner}: header {name!r} needs a plain name and one line of ASCII text as its value.")


def secrets_in(settings: Mapping[str, str]) -> Iterator[str]:
    """The secrets among headers or environment variables. A version or a folder's name must stay readable."""
    for name, value in settings.items():
        if SECRET_NAME.search(name) and len(value) > 5:  # not AUTH=false or MAX_TOKENS=4096
            yield value
        yield from re.findall(r"://[^/:@]*:([^/@]+)@", value)


def find_url_secrets(url: str) -> Iterator[str]:
    """Yield the values of the query parameters whose names mark them as secrets."""
    return secrets_in({name: value for name, value in parse_qsl(urlsplit(url).query) if SECRET_OPTION.search(name)})


def find_command_secrets(command: Sequence[str]) -> Iterator[str]:
    """Yield the secrets in `--token VALUE`, `--token=VALUE` and the password of a URL."""
    for previous, argument in pairwise(command):
        if argument.startswith("-"):
            option, _, value = argument.partition("=")
        else:
            option, value = previous if previous.startswith("-") and "=" not in previous else "", argument
        yield from secrets_in({option if SECRET_OPTION.search(option) else "": value})


def add_credential_fields(secret: Any) -> Any:
    """Return the `secret` option with CREDENTIAL_FIELDS added. An empty list hides nothing."""
    if secret is None:
        return CREDENTIAL_FIELDS
    # Tool reports a string as a ConfigError.
    return (*secret, *CREDENTIAL_FIELDS) if secret and not isinstance(secret, str) else secret


def parsed(text: str) -> Any:
    """JSON objects and lists as data, so that their fields can be hidden and their identifiers told apart."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(text)
    return text


class Mask:
    """Hides secrets, also in the spellings in which servers echo them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for part in _parts(secret) if part for form in _spellings(part)}
        self._forms = sorted(forms, key=len, reverse=True)

    @property
    def has_secrets(self) -> bool:
        return bool(self._forms)

    def __call__(self, value: Any) -> Any:
        if not self._forms:
            return value
        if isinstance(value, dict):
            return {self(key): self(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self(inner) for inner in value]
        if not isinstance(value, str):
            return HIDDEN if str(value) in self._forms else value
        for form in self._forms:
            if len(form) >= 8:
                value = value.replace(form, HIDDEN)
            elif form in value:  # a short one is also a piece of innocent words
                value = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])", HIDDEN, value)
        return value


def _parts(secret: str) -> Iterator[str]:
    """The whole, and what a server reads out of `Bearer x`, `Basic x` or a cookie."""
    yield secret.strip()
    if "\n" in secret:  # such as a PEM key, which stderr forwards line by line
        yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= 16)
    scheme, _, token = secret.strip().partition(" ")
    yield token.strip()
    if scheme.casefold() == "basic":
        with suppress(ValueError):
            pair = b64decode(token).decode()
            user, _, password = pair.partition(":")
            yield from (pair, password or user)
    yield from re.findall(r"=\"?([^;,\s\"=][^;,\s\"]{7,})", secret)


def _spellings(text: str) -> set[str]:
    escaped = json.dumps(text)[1:-1]
    encoded = {quote(text), quote(text, safe=""), quote_plus(text), b64encode(text.encode()).decode()}
    return {text, escaped, escaped.replace("/", "\\/"), html.escape(text), *encoded}
