"""Detaches a forked child from its parent's connections.

An inherited socket keeps the parent's session, and so its liveness lock, open after the parent dies. Closing the
connection in the child is no remedy: libpq would send Terminate and end the session of a parent that is alive.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import psycopg

_open_connections: WeakSet[psycopg.BaseConnection[Any]] = WeakSet()
_inherited_connections: list[psycopg.BaseConnection[Any]] = []  # referenced, or each would raise a ResourceWarning
_fork_generation = 0


def register_connection(connection: psycopg.BaseConnection[Any]) -> None:
    """Make every child that is forked from now on release its copy of the socket."""
    _open_connections.add(connection)


def open_private_connection[C: psycopg.Connection[Any]](connect: Callable[[], C]) -> C:
    """Return a registered connection from `connect` whose socket no child process has inherited."""
    while True:
        generation = _fork_generation
        register_connection(connection := connect())
        if generation == _fork_generation:
            return connection
        connection.close()  # another thread forked before the socket was registered


def _increment_generation() -> None:
    global _fork_generation
    _fork_generation += 1


def _detach_connections() -> None:
    """Replace each socket with the null device, since libpq still holds its descriptor number."""
    with Path(os.devnull).open("r+b", buffering=0) as null_device:
        for connection in _open_connections:
            with suppress(psycopg.Error):  # already closed
                os.dup2(null_device.fileno(), connection.fileno(), inheritable=False)
                _inherited_connections.append(connection)
    _open_connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_increment_generation, after_in_parent=_increment_generation, after_in_child=_detach_connections
    )
