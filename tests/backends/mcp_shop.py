"""An MCP server on the official SDK: `mcp_shop.py [PORT]`. It notes each start and write in its working folder."""

import os
import sys
from pathlib import Path

import anyio
from mcp import MCPError, types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="CRITICAL")


def note(file, line):
    with Path(file).open("a") as log:
        print(line, file=log)


@server.tool()
def get_order(order_id: str) -> dict:
    """Delivery status of one order."""
    if order_id == "A0":
        raise ToolError("no such order")
    return {"order_id": order_id, "status": "shipped", "card": "4242"}


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True, idempotent_hint=True))
def cancel_order(order_id: str, ctx: Context) -> str:
    """Cancel an order."""
    if order_id == "A0":
        raise ToolError("already shipped")
    if order_id == "A-invalid":
        raise MCPError(types.INVALID_PARAMS, "not an order number")
    note("writes", f"{order_id} {(ctx.request_context.meta or {}).get('multiagent/idempotency-key')}")
    if order_id == "A-crash":
        raise RuntimeError
    return "cancelled"


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def die() -> None:
    os._exit(1)


@server.tool()
async def wait_for(file: str) -> str:
    note("waiting", file)
    while not Path(file).exists():
        await anyio.sleep(0.01)
    return "done"


@server.tool()
def settings(ctx: Context) -> dict:
    headers = getattr(ctx.request_context.request, "headers", {})
    return {name: os.environ.get(name) for name in ("SHOP_TOKEN", "SHOP_REGION", "OTHER")} | {
        "token": headers.get("authorization", "").removeprefix("Bearer ")
    }


@server.tool()
def photo() -> list:
    return ["the parcel", Image(data=b"png", format="png")]


if __name__ == "__main__":
    note("starts", os.getpid())
    if sys.argv[1:]:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
