"""The entries of a worker's `tools` list."""

import os
from typing import Any

from multiagent.files.code import Code
from multiagent.files.documents import search_documents
from multiagent.files.reader import Document
from multiagent.files.resources import Backend, MCPEntry, OpenAPIEntry, ToolEntry, ToolOptions
from multiagent.records.base import Json
from multiagent.records.errors import ConfigError
from multiagent.tools.tool import Tool, Toolset, as_tool


class ToolLoader:
    """Equal server entries in one file, such as YAML aliases, share one process."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.code = Code(document.path.parent).load
        self.servers: dict[str, Any] = {}

    def load(self, entry: ToolEntry) -> Tool | Toolset:
        if entry.documents:
            return search_documents(self.document.beside(entry.documents))
        backend = entry.mcp or entry.openapi
        if backend is None:
            found = self.code(entry.python or "")
            return found if isinstance(found, Toolset) else as_tool(found)
        if (key := backend.model_dump_json()) not in self.servers:
            self.servers[key] = self.mcp(backend) if isinstance(backend, MCPEntry) else self.openapi(backend)
        toolset: Toolset = self.servers[key].only(*entry.only) if entry.only else self.servers[key]
        return toolset

    def mcp(self, entry: MCPEntry) -> Toolset:
        from multiagent.tools.mcp import MCPServer

        program: Json = {"cwd": self.document.path.parent.resolve()} if entry.command else {}
        program["env"] = {name: _environment(name) for name in entry.env_from}
        effects = entry.model_dump(include={"reads", "atomic"})
        return MCPServer(entry.command, url=entry.url, **program, **effects, **self.shared(entry))

    def openapi(self, entry: OpenAPIEntry) -> Toolset:
        from multiagent.tools.openapi import OpenAPI

        path, credentials = self.document.beside(entry.file), self.code_if_named(entry.credentials)
        return OpenAPI(path, base_url=entry.base_url, credentials=credentials, **self.shared(entry))

    def shared(self, entry: Backend) -> Json:
        return {
            **entry.model_dump(include={"allow", "timeout"}, exclude_none=True),
            "headers": {header: _environment(name) for header, name in entry.headers_env.items()},
            "options": {name: self.options(options) for name, options in entry.options.items()},
        }

    def options(self, entry: ToolOptions) -> Json:
        options = entry.model_dump(exclude_none=True)
        if "approval" in options:
            options["approval"] = self.code_if_named(entry.approval)
        return options | {key: self.code(options[key]) for key in ("check", "view") if key in options}

    def code_if_named(self, value: Any) -> Any:
        return self.code(value) if isinstance(value, str) and ":" in value else value


def _environment(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise ConfigError(f"the environment variable {name} is not set.")
    return value
