"""Turns away requests that another site's page could make a browser send."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from multiagent.service.problems import answer
from multiagent.service.service import Service

LOOPBACK = ("localhost", "127.0.0.1", "::1")
PROBES = ("/health", "/ready", "/metrics")  # asked by address, so their Host cannot be known


class Guard:
    def __init__(self, app: ASGIApp, service: Service, any_host: bool) -> None:
        self._app, self._service = app, service
        self._hosts = {*LOOPBACK, *(host.lower() for host in service.options.hosts)}
        self._any_host = any_host or "*" in self._hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        self._service.start()  # a mounted app gets no lifespan
        if refusal := self._refusal(scope):
            return await answer(refusal)(scope, receive, send)

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                marks = {b"x-content-type-options": b"nosniff", b"cache-control": b"no-store"}
                given = dict(message["headers"])
                message["headers"] = [*message["headers"], *(mark for mark in marks.items() if mark[0] not in given)]
            await send(message)

        return await self._app(scope, receive, send_marked)

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        probe = scope["path"].removeprefix(scope.get("root_path", "")) in PROBES
        if not (self._any_host or probe or _name(host) in self._hosts):
            return HTTPException(400, "this Host is not allowed. Add it to `hosts` (--allow-host).")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self._service.options.origins):
            return HTTPException(403, "this Origin is not allowed. Add it to `origins` (--allow-origin).")
        return None


def _name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
