"""A tool that searches a folder of text, and says where each passage is from."""

import os
import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Iterator
from pathlib import Path

from multiagent.agents import texts
from multiagent.records.errors import ConfigError
from multiagent.records.text import HAN
from multiagent.tools import Tool

ENDINGS = (".md", ".markdown", ".txt")
MAX_FILES = 20_000
MAX_BYTES = 100_000_000  # of all files together
PASSAGE = 800  # characters
RESULTS = 3
NEARLY_BEST = 0.5  # a passage that scores under this share of the best one is left out
HEADING = re.compile(r"^#{1,6}[ \t]+(.*)$", re.MULTILINE)
PIECES = re.compile(rf".{{1,{PASSAGE}}}?(?:[.!?]\s|[。！？\n]|\Z)|.{{{PASSAGE}}}", re.DOTALL)
# The index cannot split Chinese into words, so Chinese is matched by pairs of characters.
TERMS = re.compile(rf"(?=([{HAN}]{{2}}))|([^\W_{HAN}]+)")
COMMON = frozenset(
    re.findall(
        r"\w+",
        "a an the and or of to in on at for with from by is are was be do does can could will would i me my we our "
        "you your it its this that there what when where which who how why s t have has about please "
        "请问 什么 怎么 可以 多少 你们 我们",
    )
)
BEST = (
    f"SELECT source, text, bm25(passages, 0, 0, 5, 1) FROM passages WHERE passages MATCH ? ORDER BY 3 LIMIT {RESULTS}"
)


def search_documents(folder: str | Path) -> Tool:
    """The tool `search_help`, over the .md and .txt files in and under a folder. It notices when they change."""
    library = _Library(Path(folder).resolve())

    def search_help(question: str) -> list[dict[str, str]] | str:
        """Search the documents for passages that answer a question."""
        return library.search(question) or "No help article covers this."

    return Tool(search_help, writes=False)


class _Library:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._files: list[tuple[Path, int, int]] = []
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._index.close)
        self._index.execute(
            "CREATE VIRTUAL TABLE passages USING fts5(source UNINDEXED, text UNINDEXED, title, body, tokenize = porter)"
        )
        self._refresh()
        if not self._files:
            raise ConfigError(f"there are no {', '.join(ENDINGS)} files in {folder}.")

    def search(self, question: str) -> list[dict[str, str]]:
        query = " OR ".join(f'"{term}"' for term in dict.fromkeys(_terms(question[:1000])) if term not in COMMON)
        with self._lock:
            self._refresh()
            rows = self._index.execute(BEST, [query]).fetchall() if query else []
        return [{"source": source, "text": text} for source, text, score in rows if score <= rows[0][2] * NEARLY_BEST]

    def _refresh(self) -> None:
        if (files := self._listing()) == self._files:
            return
        with self._index:
            self._index.execute("DELETE FROM passages")
            for path, *_ in files:
                name = path.relative_to(self.folder).as_posix()
                for heading, text in _passages(texts.read(path)):
                    source = f"{name}: {heading}" if heading else name
                    row = (source, text, " ".join(_terms(heading or path.stem)), " ".join(_terms(text)))
                    self._index.execute("INSERT INTO passages VALUES (?, ?, ?, ?)", row)
        self._files = files

    def _listing(self) -> list[tuple[Path, int, int]]:
        """Hidden files and links are left out, since a link may lead to what was never meant to be quoted."""
        files, total = [], 0
        for folder, folders, names in os.walk(self.folder):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for path in (Path(folder, name) for name in sorted(names) if name.lower().endswith(ENDINGS)):
                if not path.name.startswith(".") and not path.is_symlink():
                    found = path.stat()
                    files.append((path, found.st_mtime_ns, found.st_size))
                    total += found.st_size
                if len(files) > MAX_FILES or total > MAX_BYTES:
                    raise ConfigError(f"{self.folder} holds over {MAX_FILES:,} documents or {MAX_BYTES:,} bytes.")
        return files


def _terms(text: str) -> list[str]:
    return [pair or word for pair, word in TERMS.findall(unicodedata.normalize("NFKC", text).casefold())]


def _passages(document: str) -> Iterator[tuple[str, str]]:
    """Whole sentences, each run of them with the heading above it."""
    parts = ["", *HEADING.split(document)]
    for heading, section in zip(parts[::2], parts[1::2], strict=True):
        passage = ""
        for piece in PIECES.findall(section):
            if len(passage) + len(piece) > PASSAGE:
                yield heading.strip(), passage.strip()
                passage = ""
            passage += piece
        if passage.strip():
            yield heading.strip(), passage.strip()
