import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from multiagent.tools import Context

SHOP = [sys.executable, Path(__file__).with_name("mcp_shop.py")]


@pytest.fixture
def use():
    """Call one tool of a toolset as the runtime does."""

    async def run(toolset, name, arguments=None, **context):
        tool = next(tool for tool in await toolset.tools() if tool.name == name)
        return await tool.run(Context(**context), tool.parse(arguments or {}))

    return run


@pytest.fixture
def closed_port():
    """Bound, so that it is ours, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = SimpleNamespace(method=self.command, target=self.path, headers=self.headers, body=body)
        self.server.seen.append(request)
        answer = self.server.answer(request)
        if answer is None:
            return
        status, content, *extra = answer
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(content), **dict(*extra)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *args):
        pass


@pytest.fixture
def rest():
    """A loopback server. `answer(request)` gives status, body and maybe headers; None drops the connection."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answer, server.ended = [], lambda request: (200, {"ok": True}), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.handle_error = lambda *args: None  # clients hang up on purpose
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


@pytest.fixture
def running():
    """Gives the MCP servers that this test started and that still exist."""

    def exists(pid):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        return True

    return lambda: [pid for pid in map(int, Path("starts").read_text().split()) if exists(pid)]


class HttpShop:
    def __init__(self):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def start(self):
        self.process = subprocess.Popen([*SHOP, str(self.port)])
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.05)
        pytest.fail("the MCP server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def http_shop():
    shop = HttpShop()
    shop.start()
    yield shop
    shop.kill()


@pytest.fixture(params=["stdio", "http"])
def target(request):
    return {"command": SHOP} if request.param == "stdio" else {"url": request.getfixturevalue("http_shop").url}
