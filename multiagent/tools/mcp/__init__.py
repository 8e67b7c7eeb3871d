"""The tools of a Model Context Protocol server."""

import os
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from multiagent.records.base import as_text, clip
from multiagent.records.errors import ConfigError, missing_extra
from multiagent.tools import remote
from multiagent.tools.mcp.connection import Connection
from multiagent.tools.mcp.session import Target
from multiagent.tools.options import WriteOptions
from multiagent.tools.schema import properties, take_grounding
from multiagent.tools.signature import Context
from multiagent.tools.tool import Tool

if TYPE_CHECKING:
    from mcp import types

IDEMPOTENCY_KEY = "multiagent/idempotency-key"


class MCPServer:
    """Allow-listed tools of a server that `command` starts, or that listens at `url`.

    Every tool is a write unless `reads` names it, whatever the server claims. `atomic` names the writes that change
    nothing when they report an error. `options` holds, by tool, what `@tool.read` and `@tool.write` take.
    """

    def __init__(
        self,
        command: Sequence[str | Path] | None = None,
        *,
        url: str | None = None,
        allow: Collection[str],
        reads: Collection[str] = (),
        atomic: Collection[str] = (),
        options: Mapping[str, WriteOptions] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 30.0,
    ) -> None:
        if find_spec("mcp") is None:
            raise missing_extra("mcp", "MCPServer")
        target = _target(command, url, dict(env or {}), cwd, dict(headers or {}))
        self._label = target.label
        self._options = dict(options or {})
        remote.check_names(self._label, "allow", allow)
        for option, names in {"reads": reads, "atomic": atomic, "options": self._options}.items():
            remote.check_names(self._label, option, names, allow)
        self._allow, self._reads, self._atomic = list(dict.fromkeys(allow)), set(reads), set(atomic)
        secrets = [*remote.find_url_secrets(target.url), *remote.find_command_secrets(target.command)]
        self._mask = remote.Mask([*secrets, *remote.secrets_in(target.env | target.headers)])
        self._connection = Connection(target, remote.check_timeout(self._label, timeout), self._mask)
        self._tools: list[Tool] = []
        for name, given in self._options.items():  # finds a bad option now; only `confirm` needs the server's schema
            self._tool(name, "", {}, **({"confirm": ""} if "confirm" in given else {}))

    def __repr__(self) -> str:
        return f"<{self._label}>"

    @property
    def effects(self) -> dict[str, bool]:
        """Whether each allowed tool writes, without starting the server."""
        return {self._options.get(name, {}).get("name", name): name not in self._reads for name in self._allow}

    def only(self, *names: str) -> Self:
        """Some of the allowed tools, for one worker. The process or connection is shared."""
        remote.check_names(self._label, "only", names, self._allow)
        part = copy(self)
        part._allow, part._tools = list(dict.fromkeys(names)), []
        return part

    async def tools(self) -> Sequence[Tool]:
        if not self._tools:
            listed = await self._connection.listing()
            remote.check_names(self._label, "allow", self._allow, listed)
            self._tools = [self._tool(n, listed[n].description or "", listed[n].input_schema) for n in self._allow]
        return self._tools

    async def aclose(self) -> None:
        await self._connection.aclose()

    def _tool(self, name: str, description: str, schema: dict[str, Any], **overrides: Any) -> Tool:
        writes, given = name not in self._reads, self._options.get(name, {})
        timeout = remote.check_timeout(f"tool {name}", given.get("timeout", self._connection.timeout))

        async def call(_context: Context, **arguments: Any) -> Any:
            meta = {IDEMPOTENCY_KEY: _context.idempotency_key} if _context.idempotency_key else None
            result = await self._connection.call(name, arguments, meta, writes, timeout)
            value = self._mask(_value(result))
            if not result.is_error:
                return value
            text = clip(as_text(value or f"{name} failed."), remote.MAX_ERROR)
            # The protocol reports a refusal and a crash halfway through in the same way.
            raise remote.failure(writes and name not in self._atomic, text)

        for field in [schema, *(field for _, field in properties(schema))]:
            take_grounding(field)  # grounding is not the server's to waive
            field.pop("title", None)
        listed = {"name": name, "description": clip(self._mask(description).strip(), remote.MAX_DESCRIPTION)}
        limit = {"timeout": self._connection.timeout + timeout + remote.MARGIN}
        options: dict[str, Any] = {**listed, "parameters": schema, **given, **limit, **overrides}
        options["secret"] = remote.add_credential_fields(given.get("secret"))
        return Tool(call, writes=writes, **options)


def _target(
    command: Sequence[str | Path] | None,
    url: str | None,
    env: dict[str, str],
    cwd: str | Path | None,
    headers: dict[str, str],
) -> Target:
    if url is not None and command is None and not env and cwd is None:
        remote.check_url("MCPServer: url", url)
        remote.check_headers("MCPServer", headers)
        return Target(f"MCP server {urlsplit(url).netloc}", url=url, headers=headers)
    if not command or url is not None or headers:
        raise ConfigError("MCPServer takes either a command (with env and cwd) or a url (with headers).")
    if isinstance(command, str | Path) or not all(isinstance(word, str | Path) for word in command):
        raise ConfigError("MCPServer: command must be a list of words, such as ['python', 'server.py']; or pass url=.")
    if bad := [name for name, value in env.items() if not isinstance(value, str)]:
        raise ConfigError(f"MCPServer: env: the value of {bad[0]} must be text.")
    words = [os.fspath(word) for word in command]
    # Arguments may hold secrets, so only a script's name is shown.
    shown = [words[0], *(word for word in words[1:2] if word.endswith((".py", ".js")))]
    label = f"MCP server `{' '.join(Path(word).name for word in shown)}`"
    return Target(label, command=words, env=env, cwd=Path(cwd or ".").absolute())


def _value(result: types.CallToolResult) -> Any:
    value = result.structured_content
    if value is None or result.is_error:
        parts = [_part(block) for block in result.content]
        return parts[0] if len(parts) == 1 else parts or value
    if isinstance(value, dict) and value.keys() == {"result"}:  # how the SDK wraps what is not an object
        value = value["result"]
    return remote.parsed(value) if isinstance(value, str) else value


def _part(block: types.ContentBlock) -> Any:
    if block.type == "resource_link":
        return {"name": block.name, "uri": block.uri}
    text = getattr(block.resource if block.type == "resource" else block, "text", None)
    return f"[{block.type} not shown]" if text is None else remote.parsed(text)
