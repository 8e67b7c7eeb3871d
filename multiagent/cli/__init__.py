"""The `multiagent` command."""

import atexit
import gc
import io
import json
import logging
import os
import sys
import sysconfig
from pathlib import Path

SERVERS = ("serve", "worker")  # whose logs are for a collector, and stay JSON


class _Notes(logging.Handler):
    """Logs such as a tool's exception, as safe text with no traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        from multiagent.records.text import visible

        text = record.getMessage()
        if record.name == "multiagent" and sys.argv[1] not in SERVERS:
            text = _in_words(**json.loads(text))
        print(visible(text), file=sys.stderr)


def _in_words(event: str, error: str, at: list[str], **about: str) -> str:
    """A fault's JSON log, with the last line of the user's own code that led to it."""
    libraries = (f"{Path(__file__).parent.parent}{os.sep}", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    own = [f" (at {frame})" for frame in at if not frame.startswith(libraries)]
    return ": ".join([*about.values(), event.replace("_", " "), error.removesuffix(": ")]) + "".join(own[-1:])


def main() -> None:
    gc.set_threshold(20_000)  # imports and a suite's results live for good, and the default keeps rescanning them
    atexit.register(gc.freeze)  # as would the last collection
    from multiagent.cli.app import app

    for stream, encoding in ((sys.stdin, "utf-8-sig"), (sys.stdout, "utf-8")):
        if isinstance(stream, io.TextIOWrapper):  # a pipe would get the locale's encoding, which may lack Chinese
            stream.reconfigure(encoding=encoding)
    debug = bool(os.environ.get("MULTIAGENT_DEBUG"))
    logging.basicConfig(level=logging.INFO if debug else logging.ERROR, handlers=None if debug else [_Notes()])
    try:
        app(prog_name="multiagent")
    except Exception as error:
        if debug:
            raise
        from multiagent.cli.output import complain

        sys.exit(complain(error))
