"""Tools from the operations of an OpenAPI 3.0 or 3.1 file."""

import asyncio
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from multiagent.records.base import Json, as_text, clip
from multiagent.records.errors import ConfigError, ToolError
from multiagent.tools import remote
from multiagent.tools.identifiers import ParameterRoles
from multiagent.tools.openapi.credentials import Credentials, FromContext
from multiagent.tools.openapi.document import Document
from multiagent.tools.openapi.operation import SLOT, Operation, Request
from multiagent.tools.openapi.roles import find_parameter_roles, find_resource_names
from multiagent.tools.options import Function, WriteOptions
from multiagent.tools.signature import Context
from multiagent.tools.tool import Tool

if TYPE_CHECKING:
    import httpx

MAX_RESPONSE = 8 * 2**20
TEXTUAL = re.compile(r"^$|^text/|json|xml|yaml|urlencoded", re.I)


class _OperationTool(Tool):
    def __init__(self, function: Function, operation: Operation, roles: ParameterRoles, options: Json) -> None:
        self.endpoint, self._roles = f"{operation.method} {operation.path}", roles
        super().__init__(function, writes=operation.writes, **options)

    def _get_parameter_roles(self) -> ParameterRoles:
        return self._roles


class OpenAPI:
    """Allow-listed operations, each named by its operationId or as "GET /orders/{id}". GET reads; the rest write.

    `credentials` gives the end user's token, or headers: the name of an entry of `ctx.deps`, or a function of `ctx`.
    `headers` are the application's own. `options` holds, by operation, what `@tool.read` and `@tool.write` take.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        allow: Collection[str],
        base_url: str | None = None,
        credentials: str | FromContext | None = None,
        headers: Mapping[str, str | FromContext] | None = None,
        options: Mapping[str, WriteOptions] | None = None,
        timeout: float = 30.0,
    ) -> None:
        from multiagent.http.transport import Transport

        self._label, options = str(path), options or {}
        remote.check_names(self._label, "allow", allow)
        remote.check_names(self._label, "options", options, allow)
        self._credentials = Credentials(self._label, credentials, headers or {})
        # Not a client, which would log each URL and keep one user's cookies for the next.
        self._transport = Transport(MAX_RESPONSE)
        document = Document(Path(path))
        with _within(self._label):
            index = _index(document)
            self._resource_names = find_resource_names(document.root["paths"])
        remote.check_names(self._label, "allow", allow, index)
        self._tools: dict[str, Tool] = {}
        for name in allow:
            with _within(f"{self._label}: {name}"):
                if len(index[name]) > 1:
                    choices = " or ".join(f"'{method} {template}'" for method, template, _, _ in index[name])
                    raise ConfigError(f"several operations have this operationId. Allow {choices} instead.")
                method, template, item, source = index[name][0]
                operation = Operation(document, method, template, item, source, self._credentials.headers)
                given = {"name": _tool_name(method, template, source), "timeout": timeout, **options.get(name, {})}
                tool = self._tool(operation, _base_url(base_url, operation.servers), given)
                if any(tool.name == other.name for key, other in self._tools.items() if key != name):
                    raise ConfigError(f"two tools would be named {tool.name}. Give one a `name` in options.")
                self._tools[name] = tool

    def __repr__(self) -> str:
        return f"<OpenAPI {self._label}>"

    @property
    def effects(self) -> dict[str, bool]:
        """Whether each allowed tool writes."""
        return {tool.name: tool.writes for tool in self._tools.values()}

    def only(self, *names: str) -> Self:
        """Some of the allowed operations, for one worker. The connections are shared."""
        remote.check_names(self._label, "only", names, self._tools)
        part = copy(self)
        part._tools = {name: self._tools[name] for name in names}
        return part

    async def tools(self) -> Sequence[Tool]:
        return list(self._tools.values())

    async def aclose(self) -> None:
        await self._transport.aclose()

    def _tool(self, operation: Operation, base_url: str, given: Json) -> Tool:
        timeout = remote.check_timeout(f"tool {given['name']}", given["timeout"])

        async def call(_context: Context, **arguments: Any) -> Any:
            deadline = asyncio.get_running_loop().time() + timeout
            request = operation.request(arguments)
            if operation.writes and _context.idempotency_key:
                request.headers[operation.idempotency_header] = _context.idempotency_key
            try:
                async with asyncio.timeout_at(deadline):
                    mask = await self._credentials.sign(request, operation.schemes, _context)
            except TimeoutError:
                raise ToolError("The customer's credentials could not be read in time.") from None
            return await self._send(operation, _outgoing(operation.method, base_url, request), mask, deadline)

        described = {"description": operation.description, "parameters": operation.schema}
        options: Json = {**described, **given, "timeout": timeout + remote.MARGIN}
        options["secret"] = remote.add_credential_fields(given.get("secret"))
        return _OperationTool(call, operation, find_parameter_roles(operation, self._resource_names), options)

    async def _send(self, operation: Operation, request: httpx.Request, mask: remote.Mask, deadline: float) -> Any:
        import httpx

        status = 0
        try:
            async with asyncio.timeout_at(deadline):
                async with aclosing(await self._transport.handle_async_request(request)) as response:
                    status = response.status_code
                    await response.aread()
            body = mask(_body(response))
        except httpx.ConnectError as error:
            raise ToolError(f"The service cannot be reached: {mask(str(error))}") from None
        except (httpx.RequestError, TimeoutError) as error:
            reason = mask(str(error)) or "no answer in time"
            # Once the status has come, it says what became of a write, whatever befalls the body.
            if not status or (status < 300 and not operation.writes):
                raise remote.failure(operation.writes, f"The request failed: {reason}") from None
            body = {"status": status, "note": f"the response could not be read: {reason}"}
        if 200 <= status < 300:
            return {"status": status} if body == "" else body
        detail = "redirects are not followed" if status < 400 else clip(as_text(body), remote.MAX_ERROR)
        raise remote.failure(operation.writes and not 400 <= status < 500, f"HTTP {status}: {detail}".rstrip(": "))


@contextmanager
def _within(place: str) -> Iterator[None]:
    """Say where in the file a problem is. The file is not validated whole, so a wrong shape shows up on use."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{place}: its schemas are nested too deeply. Describe less of them in the file.") from None
    except (AttributeError, KeyError, TypeError, StopIteration) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else "a list, mapping or value is out of place"
        raise ConfigError(f"{place}: not valid OpenAPI: {cause}. Check its parameters, body and security.") from None


def _index(document: Document) -> dict[str, list[tuple[str, str, Json, Json]]]:
    """Operations by operationId, and then by method and path."""
    index: dict[str, list[tuple[str, str, Json, Json]]] = {}
    found = list(document.operations())
    for entry in found:
        if name := entry[3].get("operationId"):
            index.setdefault(str(name), []).append(entry)
    return index | {f"{entry[0]} {entry[1]}": [entry] for entry in found}


def _tool_name(method: str, template: str, source: Json) -> str:
    name = str(source.get("operationId") or method.lower() + SLOT.sub(r"by_\1", template))
    return re.sub(r"[^\w-]+", "_", name).strip("_")[:128]


def _base_url(given: str | None, servers: list[Json] | None) -> str:
    url, owner = given, "base_url"
    if url is None:
        server = servers[0] if servers else {}
        url = SLOT.sub(lambda slot: str(server["variables"][slot[1]]["default"]), server.get("url", ""))
        owner = "pass base_url; without it, the file's first server"
    remote.check_url(owner, url)
    if re.search(r"[?#]", url):
        raise ConfigError(f"{owner} must not hold a query or a fragment.")
    return url.rstrip("/")


def _outgoing(method: str, base_url: str, request: Request) -> httpx.Request:
    import httpx

    # Some files tell operations on one path apart by a fixed query or a fragment.
    path, _, fixed = request.path.partition("#")[0].partition("?")
    query = "&".join(filter(None, [fixed, *map("=".join, request.query)]))
    url = f"{base_url}{path}?{query}".rstrip("?")
    headers = {"accept": "application/json, */*;q=0.5"} | request.headers
    try:
        return httpx.Request(method, url, headers=headers, content=request.content)
    except httpx.InvalidURL:
        raise ToolError("The arguments do not fit in a URL.") from None


def _body(response: httpx.Response) -> Any:
    media = response.headers.get("content-type", "")
    if response.content and not TEXTUAL.search(media):
        return {"status": response.status_code, "note": f"{len(response.content):,} bytes of {media} not shown"}
    return remote.parsed(response.text.removeprefix("\ufeff"))
