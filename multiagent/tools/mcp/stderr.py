"""Forwards the stderr of a server process without the secrets that it was given."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from multiagent.tools.remote import Mask

MAX_LINE_BYTES = 2**20


@contextmanager
def open_masked_stderr(mask: Mask) -> Iterator[TextIO]:
    """Yield the file to use as the stderr of a child process."""
    stderr = sys.__stderr__ or sys.stderr  # a notebook's stderr is not a file
    if not mask.has_secrets:
        yield stderr
        return
    read_descriptor, write_descriptor = os.pipe()
    arguments = (read_descriptor, stderr, mask)
    threading.Thread(target=_forward_lines, args=arguments, name="multiagent-mcp-stderr", daemon=True).start()
    with os.fdopen(write_descriptor, "w") as pipe:
        yield pipe


def _forward_lines(read_descriptor: int, stderr: TextIO, mask: Mask) -> None:
    with os.fdopen(read_descriptor, "rb") as pipe:
        while line := pipe.readline(MAX_LINE_BYTES):
            masked_line = mask(line.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            # Keep reading if stderr is closed, or the child would block on a full pipe. The write is unbuffered,
            # because a daemon thread must not hold the lock of sys.stderr at interpreter exit.
            with suppress(OSError, ValueError):
                os.write(stderr.fileno(), masked_line)
