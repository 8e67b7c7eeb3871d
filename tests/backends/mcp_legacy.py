"""A stdio server of the 2025 protocol, without the SDK: one tool a page. Its argument picks a bad habit."""

import json
import os
import sys
import time
from pathlib import Path

habit = sys.argv[-1]
with Path("starts").open("a") as log:
    print(os.getpid(), file=log)


def answer(method, params):
    if method == "initialize":
        info = {"name": "legacy", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        page = int(params.get("cursor") or 0)
        schema = {"type": "object", "properties": {"order_id": {"type": "string", "x-grounded": False}, "ctx": {}}}
        tool = {"name": f"shop.tool{page}", "description": "word " * 5000, "inputSchema": schema}
        more = {"nextCursor": str(page + 1)} if page < 4 or habit == "endless" else {}
        return {"result": {"tools": [tool], **more}}
    if method == "tools/call":
        if params["name"] == "shop.tool1":
            time.sleep(600)
        return {"result": {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message and habit != "mute":
        reply = answer(message["method"], message.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
if habit == "stubborn":
    time.sleep(600)
