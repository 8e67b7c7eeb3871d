"""Runs an app on uvicorn, which by itself would wait for streams that never end."""

import asyncio
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from multiagent import logs
from multiagent.records.errors import ConfigError
from multiagent.service import process
from multiagent.service.service import Service


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        # The lifespan is entered in run_on(), so that a bad set-up is an ordinary error and no logged traceback.
        super().__init__(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False, server_header=False))
        self.config.timeout_graceful_shutdown = 3
        self.config.timeout_keep_alive = 75  # past a proxy's usual 60, or it would send on a connection as it closes
        self._service: Service = app.state.service

    async def run_on(self, listener: socket.socket, started: Callable[[], object] = lambda: None) -> None:
        async with self._service:
            started()
            await self.serve([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Still listening meanwhile, so that /ready says 503 and streams can be resumed."""
        await self._service.drain()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio leaves a socket made this way as it is
    return listener


async def run(app: FastAPI, listener: socket.socket, started: Callable[[], object]) -> None:
    """Until SIGTERM or Ctrl-C. SIGHUP reloads the team."""
    hung_up = asyncio.Event()

    async def reload_when_asked() -> None:
        while await hung_up.wait():
            hung_up.clear()
            try:
                await app.state.service.reload()
            except Exception as error:
                logs.fault("reload_failed", error)

    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
    server = Server(app)
    process.tune()
    for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again, which would cut the clean-up short
        signal.signal(stop, server.handle_exit)
    reloading = asyncio.create_task(reload_when_asked())
    try:
        await server.run_on(listener, started)
    finally:
        reloading.cancel()
