"""Secrets in the command, the URL and the stderr of an MCP server."""

import asyncio
import sys
from pathlib import Path

from multiagent import MCPServer

ECHO_SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("echo", log_level="CRITICAL")

@server.tool()
def get_arguments() -> str:
    print("token is", os.environ["SHOP_TOKEN"], file=sys.stderr, flush=True)
    return " ".join(sys.argv[1:])

server.run()
"""


async def test_secrets_of_a_process_are_hidden_in_results_and_stderr(use, capfd):
    Path("echo.py").write_text(ECHO_SERVER)
    arguments = ["--api-key", "key-1234567", "--token=tok-7654321", "db://ann:pass-24680@db", "--keyspace", "orders"]
    server = MCPServer(
        [sys.executable, "echo.py", *arguments], allow=["get_arguments"], env={"SHOP_TOKEN": "env-13579"}
    )
    try:
        result = await use(server, "get_arguments")
    finally:
        await server.aclose()
    assert result == "--api-key [secret] --token=[secret] db://ann:[secret]@db --keyspace orders"
    stderr = ""
    async with asyncio.timeout(10):
        while "token is" not in (stderr := stderr + capfd.readouterr().err):
            await asyncio.sleep(0.01)
    assert "token is [secret]" in stderr and "env-13579" not in stderr


async def test_a_secret_in_the_query_of_a_url_is_hidden(use, http_shop):
    server = MCPServer(url=f"{http_shop.url}?api_key=key-1234567", allow=["get_order"], reads=["get_order"])
    try:
        assert (await use(server, "get_order", {"order_id": "key-1234567"}))["order_id"] == "[secret]"
    finally:
        await server.aclose()
