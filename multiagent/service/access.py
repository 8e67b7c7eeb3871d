"""Who is calling, and how much they may ask."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException

from multiagent.conversation.intake import checked_id
from multiagent.records.errors import ConfigError
from multiagent.service.options import Options
from multiagent.service.problems import busy
from multiagent.service.service import Service

OPERATOR_SCOPE = "multiagent:operator"
HOSTED = "multiagent.caller"
REQUESTS_PER_MESSAGE = 10
MAX_FOLLOWING = 50  # one customer's open streams


@dataclass(frozen=True, slots=True)
class Caller:
    """A customer, who must have a `user`, or an operator, whose `user` is their name in the record."""

    user: str | None = None
    operator: bool = False
    facts: Mapping[str, Any] = field(default_factory=dict)
    permissions: Iterable[str] = ()
    deps: Any = field(default=None, repr=False)  # for tools; kept in memory until the message is answered

    def __post_init__(self) -> None:
        if self.user is not None or not self.operator:
            object.__setattr__(self, "user", checked_id("user", self.user))

    @property
    def customer(self) -> str | None:
        """Whose conversations they may see. None means everyone's."""
        return None if self.operator else self.user


class Gate:
    def __init__(self, options: Options, token: str | None) -> None:
        self._options, self._token = options, token
        self._verifier = None
        if options.jwt_key or options.jwks_url:
            from multiagent.service.jwts import Verifier

            self._verifier = Verifier(options)
        self._minute, self._counts = 0, Counter[object]()
        self._following = Counter[str]()

    async def identify(self, token: str) -> Caller | None:
        if matches(token, self._token):
            return Caller(operator=True)
        if not self._verifier or not (claims := await self._verifier.claims(token)):
            return None
        facts, permissions = claims.get("facts", {}), claims.get("permissions", [])
        if not (isinstance(facts, dict) and isinstance(permissions, list)):
            return None
        operator = OPERATOR_SCOPE in str(claims.get("scope")).split()
        try:
            return Caller(claims["sub"], operator, facts, tuple(map(str, permissions)))
        except ConfigError:
            return None

    def count(self, what: str, who: str) -> None:
        """Refuse more than the rate allows in this minute of the clock."""
        minute, second = divmod(int(time.time()), 60)
        if minute != self._minute:
            self._minute, self._counts = minute, Counter()
        self._counts[what, who] += 1
        limit = self._options.rate * (1 if what == "messages" else REQUESTS_PER_MESSAGE)
        if self._counts[what, who] > limit:
            raise busy(429, f"the limit is {limit} {what} a minute", 60 - second)

    @contextmanager
    def following(self, caller: Caller) -> Iterator[None]:
        user = caller.customer or ""
        if user and self._following[user] >= MAX_FOLLOWING:
            raise busy(429, f"the limit is {MAX_FOLLOWING} open streams")
        self._following[user] += 1
        try:
            yield
        finally:
            self._following[user] -= 1
            if not self._following[user]:
                del self._following[user]


def matches(given: str, token: str | None) -> bool:
    return token is not None and secrets.compare_digest(given.encode(), token.encode())


async def running(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def hosted_by(authenticate: Callable[..., Any]) -> Any:
    """A dependency that asks the host application's own who is calling, ahead of `anyone`."""

    async def ask(request: Request, caller: Annotated[Any, Depends(authenticate)]) -> None:
        if caller is not None and not isinstance(caller, Caller):
            raise TypeError(f"authenticate must return a Caller or None, not {type(caller).__name__}")
        request.scope[HOSTED] = caller

    return Depends(ask)


Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def anyone(request: Request, bearer: Bearer) -> Caller:
    gate: Gate = request.app.state.gate
    caller = request.scope.get(HOSTED) or (await gate.identify(bearer.credentials) if bearer else None)
    if caller is None:
        raise HTTPException(401, "send a valid token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})
    if caller.customer:
        gate.count("requests", caller.customer)
    request.state.caller = caller
    return caller


Anyone = Annotated[Caller, Depends(anyone)]
Running = Annotated[Service, Depends(running)]
Authenticate = Callable[..., Any]  # a FastAPI dependency that gives a Caller, or None


async def operator(caller: Anyone) -> Caller:
    if not caller.operator:
        raise HTTPException(403, "this is for operators")
    return caller


Operator = Annotated[Caller, Depends(operator)]
