"""Files that hold llama.cpp's state after a static prompt prefix, so that a new process need not evaluate it."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

MAX_TOTAL_BYTES = 2**30  # SmolLM3-3B needs 72 kB a token, so this holds about 15,000 tokens


class PrefixStore:
    """A directory with least-recently-used eviction. llama.cpp reads and writes the files."""

    def __init__(self, directory: Path, model_version: str, max_total_bytes: int = MAX_TOTAL_BYTES) -> None:
        self.directory = directory
        self._model_version = model_version
        self._max_total_bytes = max_total_bytes

    def get_path(self, tokens: Sequence[int]) -> Path:
        return self.directory / f"{sha256(repr((self._model_version, list(tokens))).encode()).hexdigest()[:32]}.state"

    def evict_files(self) -> None:
        """Delete the least recently modified files until the rest fit in `max_total_bytes`."""
        entries = []
        for path in self.directory.iterdir():
            with suppress(FileNotFoundError):  # other processes share the directory
                entries.append((path.stat(), path))
        total_bytes = 0
        for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns, reverse=True):
            total_bytes += status.st_size
            if total_bytes > self._max_total_bytes:
                path.unlink(missing_ok=True)
