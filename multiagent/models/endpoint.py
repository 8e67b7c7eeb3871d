"""Where a model's calls go, and which key may go with them."""

import os
import re
from dataclasses import replace
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from multiagent.models.profiles import COMPATIBLE, OPENAI_MODEL, OPENAI_REASONER, PROFILES, Profile
from multiagent.records.errors import ConfigError, unknown

_ROUTES = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}
_SHORTEST_SECRET = 6  # anything shorter is a placeholder, and hiding it would garble messages


class Endpoint:
    def __init__(self, name: str, base_url: str | None, api_key: str | None, api_key_env: str | None) -> None:
        provider, _, self.model = (part.strip() for part in name.partition(":"))
        provider = provider.lower()
        if provider not in PROFILES:
            given = re.split("[:/]", name)[0]
            problem = "it needs a colon." if given in PROFILES else unknown("provider", given, ["local", *PROFILES])
            raise ConfigError(f"model {name!r}: {problem} Write a model as provider:name, such as openai:gpt-5-mini.")
        if not self.model:
            raise ConfigError(f"model {name!r} names only the provider. Write it as {provider}:NAME.")
        self.name = name
        named = PROFILES[provider]
        configured = os.environ.get(named.url_variable, "").strip() or named.url
        self._url = url = self._parse(base_url or configured, named)
        self._url_variable = named.url_variable
        self._api_key = api_key

        own = _serves(named, url)
        meant = own or not base_url or url[:2] == urlsplit(configured)[:2]
        self._key_variable = api_key_env or (named.key_variable if meant else "")
        self._needs_key = bool(api_key_env) or (own and not named.self_hosted)
        self.profile = _dialect(url, self.model) if provider == "openai-chat" and not own else named
        self.free = named.self_hosted and not re.fullmatch(named.hosts, url.hostname or "")

        route = _ROUTES[named.protocol]
        path = url.path.rstrip("/").removesuffix(route) or named.path
        if named.protocol == "anthropic" and not path.endswith("/v1"):
            path += "/v1"  # Anthropic's SDK adds it, so published base URLs leave it out
        self.url = url._replace(path=path + route, fragment="").geturl()
        self.host = url.netloc.rpartition("@")[2]
        self.site = f"{url.scheme}://{self.host}{path}"
        self.origin = f"{provider}:{self.model}@{self.host}"

    def _parse(self, text: str, profile: Profile) -> SplitResult:
        try:
            url = urlsplit(text.strip())
            legal = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in url.netloc
        except ValueError:
            legal = False
        if text and not legal:
            raise ConfigError(f"model {self.name!r}: the base URL must look like https://host/v1 or http://host:port.")
        return url

    def headers(self) -> dict[str, str]:
        """Read the key now. A ConfigError says what is missing."""
        if not self.host:
            raise ConfigError(f"model {self.name!r} needs its server's URL: set {self._url_variable}, or base_url.")
        key = self._key()
        if not key:
            if self._needs_key:
                raise ConfigError(f"model {self.name!r} needs a key: set the variable {self._key_variable}.")
            return {}
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"the key for model {self.name!r} has a line break or a non-ASCII character in it.")
        header = self.profile.key_header
        return {header: f"Bearer {key}" if header == "authorization" else key}

    def _key(self) -> str:
        return (self._api_key or os.environ.get(self._key_variable, "")).strip()

    def key_hint(self) -> str:
        """What to do about a refused key."""
        if self._api_key:
            return "check api_key"
        if self._key_variable:
            return f"check the variable {self._key_variable}"
        return "no key was sent: a custom base_url gets one only through api_key or api_key_env"

    def redact(self, text: str) -> str:
        url = self._url
        for secret in (self._key(), unquote(url.password or ""), *(value for _, value in parse_qsl(url.query))):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        return text


def _serves(profile: Profile, url: SplitResult) -> bool:
    if url[:2] == urlsplit(profile.url)[:2]:
        return True
    return url.scheme == "https" and bool(re.fullmatch(profile.hosts, url.hostname or ""))


def _dialect(url: SplitResult, model: str) -> Profile:
    """The profile for `openai-chat` at a URL that is not OpenAI's."""
    for profile in PROFILES.values():
        if profile.protocol == "chat" and not profile.self_hosted and _serves(profile, url):
            return profile
    if OPENAI_MODEL.match(model):  # a gateway in front of OpenAI
        openai = PROFILES["openai-chat"]
        return replace(openai, cap_field=openai.cap_field if OPENAI_REASONER.match(model) else COMPATIBLE.cap_field)
    return COMPATIBLE
