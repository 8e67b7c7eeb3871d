"""Strict YAML 1.2 to plain data, with the line of every value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.main import CParser  # type: ignore[attr-defined]
from ruamel.yaml.reader import ReaderError

from multiagent.records.errors import ConfigError

MAX_BYTES = 1_000_000
MAX_DEPTH = 64
MAX_EXPANDED = 5_000_000  # characters, once aliases are written out

Where = tuple[str | int, ...]

WORDS = dict.fromkeys(["", "~", "null", "Null", "NULL"]) | {
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
# Narrower than YAML's own: 0123, 1e5, 0x1F, +86138 and dates are usually identifiers, so they stay text.
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]{1,2})?|-?[1-9][eE]-[0-9]+")
HINTS = {  # by what stands on the bad line or the one before
    "```": "Remove the ``` lines around it.",
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break spaces, which come from pasted text, with plain ones.",
    "：": "After a key, write a plain colon and a space, not '：'.",
    "": "Check the indentation, and put text that holds ': ' in quotes.",
}


class FileError(ConfigError):
    """Problems that already name their file and line, one a line."""


class Spelled(float):
    """A decimal that remembers how it was written, so that 1.10 in a text field stays 1.10."""

    text: str


@dataclass
class Node:
    value: Any
    line: int
    children: dict[str | int, Node]
    size: int = 1
    height: int = 0


@dataclass(frozen=True)
class Document:
    path: Path
    root: Node

    def line(self, where: Where) -> int:
        return self._node(where).line

    def _node(self, where: Where) -> Node:
        """The value at `where`, or the nearest that holds it."""
        node = self.root
        for key in where:
            node = node.children.get(key, node)
        return node

    def problem(self, where: Where, message: str) -> str:
        return f"{self.path}:{self.line(where)}: {message}"

    @contextmanager
    def at(self, *where: str | int) -> Iterator[None]:
        """Give a ConfigError raised inside the line of `where`."""
        try:
            yield
        except FileError:
            raise
        except ConfigError as error:
            raise FileError(self.problem(where, str(error))) from error

    @contextmanager
    def about(self, *where: str | int) -> Iterator[None]:
        """As `at`, for an error that may concern any key under `where`: the first that it names gives the line."""
        try:
            yield
        except ConfigError as error:
            named = [word for word in re.findall(r"\w+", str(error)) if word in self._node(where).children]
            with self.at(*where, *named[:1]):
                raise

    def beside(self, name: str) -> Path:
        return self.path.parent / Path(name).expanduser()


class Problems:
    """Carries on past a ConfigError, so that a file's problems are reported together."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.found: dict[str, int] = {}  # with their lines
        self.count = 0  # with repeats

    @contextmanager
    def at(self, *where: str | int) -> Iterator[None]:
        try:
            with self.document.at(*where):
                yield
        except FileError as error:
            self.found[str(error)] = self.document.line(where)
            self.count += 1

    def stop_if_any(self) -> None:
        if self.found:
            raise FileError("\n".join(sorted(self.found, key=self.found.__getitem__)))


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len(data) > limit:
        raise ConfigError(f"{path} is larger than the limit of {limit:,} bytes.")
    return data


def read_text(path: Path, limit: int, save_as: str = "UTF-8") -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as {save_as}.") from None


def read(path: Path) -> Document:
    data = read_bytes(path, MAX_BYTES)
    if path.suffix == ".py":
        raise ConfigError(f"{path} is Python, not YAML. To use a Team that it defines, write {path}:NAME.")
    # The C parser is six times as fast, but refuses some of YAML 1.2, such as [tools.py:name] and {say: Why?}.
    if CParser is not None:
        with suppress(YAMLError):
            return Document(path, _Builder(path, YAML(typ="safe").parse(data)).document())
    try:
        return Document(path, _Builder(path, YAML(typ="safe", pure=True).parse(data)).document())
    except MarkedYAMLError as error:
        # ruamel's own text quotes the line, which may hold a secret.
        began = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        line = error.problem_mark.line + 1
        near = b"\n".join(data.splitlines()[max(0, line - 2) : line])
        hint = next(hint for cause, hint in HINTS.items() if cause.encode() in near)
        raise FileError(f"{path}:{line}: not valid YAML: {error.problem}{began}. {hint}") from None
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise FileError(f"{path}:{line}: not plain UTF-8 text ({error.reason}). Save the file as UTF-8.") from None
    except (AssertionError, ValueError, OverflowError) as error:  # ruamel's answer to `%YAML 1.9` and "\UFFFFFFFF"
        raise FileError(f"{path}: not valid YAML: {error}") from None


def _scalar(text: str) -> Any:
    if INTEGER.fullmatch(text):
        return int(text)
    if DECIMAL.fullmatch(text):
        number = Spelled(text)
        number.text = text
        return number
    return WORDS.get(text, text)


class _Builder:
    """Works from parser events, so that the limits apply before anything large is built."""

    def __init__(self, path: Path, stream: Iterator[Any]) -> None:
        self.path = path
        self.stream = stream
        self.anchors: dict[str, Node] = {}

    def error(self, event: Any, message: str) -> FileError:
        return FileError(f"{self.path}:{event.start_mark.line + 1}: {message}")

    def document(self) -> Node:
        root = Node(None, 1, {})
        for event in self.stream:
            if isinstance(event, events.NodeEvent):
                node = self.node(event, 0)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise self.error(event, "a second YAML document starts here. Keep one document in a file.")
        return root

    def node(self, event: Any, depth: int) -> Node:
        node = Node(None, event.start_mark.line + 1, {})
        if isinstance(event, events.AliasEvent):
            if (known := self.anchors.get(event.anchor)) is None:
                raise self.error(event, f"*{event.anchor} refers to no finished &{event.anchor} above it.")
            node = Node(known.value, node.line, known.children, known.size, known.height)
        elif event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(
                event, f"YAML tags ({event.tag}) are not supported. Put text that starts with ! in quotes."
            )
        elif isinstance(event, events.ScalarEvent):
            # JSON writes an emoji as two \u escapes, which ruamel leaves apart.
            text = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
            node.value = text if event.style or event.tag else _scalar(text)
            node.size += len(text)
        elif depth <= MAX_DEPTH:
            self.fill(node, isinstance(event, events.MappingStartEvent), depth + 1)
        if depth + node.height > MAX_DEPTH:
            raise self.error(event, f"nested deeper than the limit of {MAX_DEPTH} levels.")
        if node.size > MAX_EXPANDED:
            raise self.error(event, f"aliases expand this past the limit of {MAX_EXPANDED:,} characters.")
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def fill(self, node: Node, mapping: bool, depth: int) -> None:
        merged: dict[str | int, Node] = {}
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            key = self.key(event, node) if mapping else len(node.children)
            child = self.node(next(self.stream) if mapping else event, depth)
            child.line = event.start_mark.line + 1
            node.size += child.size + len(str(key))
            node.height = max(node.height, child.height + 1)
            if key != "<<":
                node.children[key] = child
            elif isinstance(child.value, dict) and node.size <= MAX_EXPANDED:
                merged = child.children | merged
            elif not isinstance(child.value, dict):
                raise self.error(event, "<< takes one mapping, such as `<<: *defaults`.")
        node.children = merged | node.children
        values = {key: child.value for key, child in node.children.items()}
        node.value = values if mapping else list(values.values())

    def key(self, event: Any, mapping: Node) -> str:
        if not isinstance(event, events.ScalarEvent):
            raise self.error(event, "a key must be plain text. Put text that starts with { or [ in quotes.")
        if first := mapping.children.get(event.value):
            raise self.error(event, f"{event.value!r} is given twice; the first is on line {first.line}. Keep one.")
        return str(event.value)
