"""Puts the end user's credentials, and the application's own headers, on a request."""

from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import SecretStr

from multiagent.concurrency import call
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError, ToolError
from multiagent.tools import remote
from multiagent.tools.openapi.operation import Request
from multiagent.tools.openapi.styles import escape
from multiagent.tools.signature import Context

FromContext = Callable[[Context], Any]


class Credentials:
    def __init__(self, owner: str, source: str | FromContext | None, headers: Mapping[str, str | FromContext]) -> None:
        remote.check_headers(owner, {name: "" if callable(value) else value for name, value in headers.items()})
        if not (source is None or isinstance(source, str) or callable(source)):
            raise ConfigError(f"{owner}: credentials must be the name of an entry of ctx.deps, or a function of ctx.")
        self._source = source
        self.headers = {name.lower(): value for name, value in headers.items()}

    async def sign(self, request: Request, schemes: list[Json], ctx: Context) -> remote.Mask:
        """Returns what hides the secrets again. Without them nothing is sent, least of all as the application."""
        own = {name: await _ask(value, ctx) if callable(value) else value for name, value in self.headers.items()}
        request.headers |= own
        secrets: list[str] = []
        if self._source is not None:
            found = await _ask(self._source, ctx) if callable(self._source) else _entry(ctx.deps, self._source)
            found = _revealed(found)
            if not found or not isinstance(found, str | Mapping):
                raise ToolError("The customer is not signed in to this service: there are no credentials for them.")
            theirs = self._place(found, request, schemes) if isinstance(found, str) else found
            request.headers |= {name.lower(): _revealed(value) for name, value in theirs.items()}
            secrets = [*map(_revealed, theirs.values()), *([found] if isinstance(found, str) else [])]
        if name := remote.bad_header(request.headers):
            raise ToolError(f"The application's value for the header {name} is missing or is not one line of text.")
        return remote.Mask([*secrets, *remote.secrets_in(own)])

    def _place(self, token: str, request: Request, schemes: list[Json]) -> dict[str, str]:
        """Follow the first security scheme that the application's own headers leave open."""
        scheme = next((s for s in schemes if s.get("name", "authorization").lower() not in self.headers), {})
        if scheme.get("in") == "query":
            request.query.append((escape(scheme["name"]), escape(token)))
            return {}
        if scheme.get("in") == "cookie":
            return {"cookie": f"{scheme['name']}={token}"}
        if scheme.get("in") == "header":
            return {scheme["name"]: token}
        if token.lower().startswith(("bearer ", "basic ")):
            return {"authorization": token}
        kind = scheme.get("scheme", "bearer").title()
        return {"authorization": f"{kind} {b64encode(token.encode()).decode() if kind == 'Basic' else token}"}


def _entry(deps: Any, name: str) -> Any:
    return deps.get(name) if isinstance(deps, Mapping) else getattr(deps, name, None)


def _revealed(value: Any) -> Any:
    return value.get_secret_value() if isinstance(value, SecretStr) else value


async def _ask(function: FromContext, ctx: Context) -> Any:
    try:
        return await call(function, ctx)
    except ToolError:
        raise
    except Exception as error:  # nothing was sent, and the error's text may hold the secret
        raise ToolError(f"The customer's credentials could not be read ({type(error).__name__}).") from None
