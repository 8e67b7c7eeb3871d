"""An OpenAPI file as plain data. Nothing is resolved until an allowed operation needs it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from multiagent.records.base import Json
from multiagent.records.errors import ConfigError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
METHODS = ("get", "put", "post", "delete", "options", "head", "patch")
# YAML 1.2's JSON schema, which OpenAPI asks for: `no`, 0123 and dates stay text.
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}


class Document:
    def __init__(self, path: Path) -> None:
        self.root = _read(path)
        if not isinstance(self.root, dict) or not self.root.keys() & {"openapi", "swagger"}:
            raise ConfigError(f"{path}: not an OpenAPI file: it has no top-level `openapi: 3.x` key.")
        version = str(self.root.get("openapi", self.root.get("swagger")))
        if not re.match(r"3\.[01]\b", version):
            raise ConfigError(f"{path}: version {version} is not supported. Convert the file to OpenAPI 3.0 or 3.1.")
        if not isinstance(self.root.get("paths"), dict):
            raise ConfigError(f"{path}: it has no `paths`, so there is no operation to allow.")

    def operations(self) -> Iterator[tuple[str, str, Json, Json]]:
        """Method, path, the path's item and the operation."""
        for path, item in self.root["paths"].items():
            if path.startswith("/") and isinstance(item, dict):
                if str(item.get("$ref")).startswith("#"):
                    item = self.resolve(item)
                yield from ((m.upper(), path, item, item[m]) for m in METHODS if isinstance(item.get(m), dict))

    def target(self, ref: str) -> Any:
        if not ref.startswith("#/"):
            raise ConfigError(f"$ref {ref!r} points outside this file. Bundle the description into one file.")
        node = self.root
        for part in ref.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            try:
                node = node[int(key) if isinstance(node, list) else key]
            except LookupError, TypeError, ValueError:
                raise ConfigError(f"$ref {ref!r} points to nothing: there is no {key!r}. Check its spelling.") from None
        return node

    def resolve(self, node: Json) -> Json:
        """Follow a chain of references. Keys beside a `$ref` win."""
        seen = set()
        while (ref := node.get("$ref")) is not None:
            if ref in seen:
                raise ConfigError(f"$ref {ref!r} leads only to itself. Point it to a definition.")
            seen.add(ref)
            node = self.target(ref) | {key: value for key, value in node.items() if key != "$ref"}
        return node


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Give the path of a saved OpenAPI file.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes. Keep only the paths that you use.")
    if path.suffix.casefold() != ".json":
        return _yaml(path, data)
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}:{error.lineno}: not valid JSON: {error.msg} at column {error.colno}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text. Save the file as UTF-8.") from None
    except RecursionError, ValueError:
        raise ConfigError(f"{path}: a value is nested too deeply or is too long to read.") from None


def _yaml(path: Path, data: bytes, pure: bool = False) -> Any:
    """Built from the C parser's events: several times faster than `load`, and safe at any depth."""
    from ruamel.yaml import YAML, events
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    anchors: Json = {}

    def problem(event: Any, message: str) -> ConfigError:
        return ConfigError(f"{path}:{event.start_mark.line + 1}: {message}")

    def build(event: Any, depth: int) -> Any:
        value: Any
        if isinstance(event, events.ScalarEvent):
            value = event.value
            if not event.style and event.tag != "tag:yaml.org,2002:str":
                value = json.loads(value) if NUMBER.fullmatch(value) else WORDS.get(value, value)
        elif isinstance(event, events.AliasEvent):
            if event.anchor not in anchors:
                raise problem(event, f"*{event.anchor} refers to no finished &{event.anchor} above it.")
            return anchors[event.anchor]
        elif depth > MAX_DEPTH:
            raise problem(event, f"nested deeper than the limit of {MAX_DEPTH} levels.")
        elif isinstance(event, events.SequenceStartEvent):
            value = [build(item, depth + 1) for item in members()]
        else:
            value = mapping(depth + 1)
        if event.anchor:
            anchors[event.anchor] = value
        return value

    def members() -> Iterator[Any]:
        while not isinstance(event := next(stream), events.CollectionEndEvent):
            yield event

    def mapping(depth: int) -> Json:
        own: Json = {}
        for key in members():
            if not isinstance(key, events.ScalarEvent):
                raise problem(key, "a key must be plain text. Put text that starts with { or [ in quotes.")
            if key.value in own:
                raise problem(key, f"{key.value!r} is given twice. Keep one.")
            own[key.value] = build(next(stream), depth)
        merged = own.pop("<<", ())
        for other in merged if isinstance(merged, list) else [merged]:
            own = other | own if isinstance(other, dict) else own
        return own

    try:
        stream = YAML(typ="safe", pure=pure).parse(data)
        return next((build(event, 0) for event in stream if isinstance(event, events.NodeEvent)), None)
    except MarkedYAMLError as error:
        if not pure:  # the C parser refuses some of YAML 1.2, such as {url: https://a.example} and {summary: Why?}
            return _yaml(path, data, pure=True)
        fix = "Check the quotes, and indent with spaces."
        raise ConfigError(f"{path}:{error.problem_mark.line + 1}: not valid YAML: {error.problem}. {fix}") from None
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{line}: not plain UTF-8 text ({error.reason}). Save the file as UTF-8.") from None
    except (AssertionError, ValueError, OverflowError) as error:  # the pure parser's answer to `%YAML 1.9`, for one
        raise ConfigError(f"{path}: not valid YAML: {error}") from None
