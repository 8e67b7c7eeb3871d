"""Settings for a process whose job is to serve a team. A host application keeps its own."""

import gc
import sys
from contextlib import suppress


def tune() -> None:
    if sys.platform != "win32":
        import resource

        # A stream and its model call take two files, and the usual soft limit is 1,024.
        with suppress(ValueError):  # macOS may refuse its own hard limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.freeze()  # what is loaded by now lives for good, so the collector need not walk it again and again
