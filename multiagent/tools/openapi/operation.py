"""One operation: the arguments that a model may give, and the request that they make."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import unquote

from pydantic_core import to_json

from multiagent.records.base import Json, as_text, clip
from multiagent.records.errors import ConfigError, ToolError
from multiagent.tools.openapi.document import Document
from multiagent.tools.openapi.schemas import Converter, merged, writable
from multiagent.tools.openapi.styles import STYLES, Parameter
from multiagent.tools.remote import MAX_DESCRIPTION, bad_header

FORM = "application/x-www-form-urlencoded"
JSON = re.compile(r"application/([\w.-]+\+)?json\b|[^;]*\*")
SLOT = re.compile(r"\{([^{}]+)\}")
IDEMPOTENCY = re.compile(r"(x-)?idempoten(cy|ce)[-_]?(key|token)", re.I)
CREDENTIAL = re.compile(r"(x-)?(api[-_]?key|(access|api|auth|bearer|session|user)[-_]?token)", re.I)
# Headers that sign or frame a request, or that proxies and frameworks route by.
OURS = re.compile(
    r"(proxy-)?authorization|cookie|host|accept(-encoding)?|content-(type|length|encoding)"
    r"|transfer-encoding|connection|upgrade|te|expect|forwarded"
    r"|x-(forwarded-.*|original-.*|rewrite-url|host|real-ip|(http-)?method(-override)?)",
    re.I,
)
MAX_DECODINGS = 4
MAX_SEGMENT = 2000


@dataclass
class Request:
    path: str
    query: list[tuple[str, str]]  # escaped
    headers: dict[str, str]  # by lower-case name
    content: bytes = b""


class Operation:
    def __init__(
        self, document: Document, method: str, path: str, item: Json, source: Json, own_headers: Collection[str]
    ) -> None:
        self.method, self.path, self.writes = method, path, method != "GET"
        texts = dict.fromkeys(str(source.get(key) or "").strip() for key in ("summary", "description"))
        self.description = clip("\n".join(texts).strip(), MAX_DESCRIPTION) or f"{method} {path}"
        self.idempotency_header = "idempotency-key"
        self.servers = source.get("servers") or item.get("servers") or document.root.get("servers")
        schemes = document.root.get("components", {}).get("securitySchemes", {})
        wanted = source.get("security", document.root.get("security", ()))
        self.schemes = [document.resolve(schemes[name]) for choice in wanted for name in choice if name in schemes]
        self._reserved = {("header", name) for name in own_headers} | {("query", "_method")}
        self._reserved |= {(s["in"], s["name"].lower()) for s in self.schemes if s.get("type") == "apiKey"}
        self._document = document
        self._parameters: dict[str, Parameter] = {}  # by argument
        self._fields: Json = {}
        self._required: list[str] = []
        declared = map(document.resolve, [*(item.get("parameters") or ()), *(source.get("parameters") or ())])
        implied = [{"in": "path", "name": name, "schema": {"type": "string"}} for name in SLOT.findall(path)]
        for parameter in {(p["in"], p["name"]): p for p in [*implied, *declared]}.values():
            self._add_parameter(parameter)
        self._body = document.resolve(source.get("requestBody") or {})
        self._media, self._nested = "", ""
        self._add_body()
        self.schema = Converter(document).standalone({"properties": self._fields, "required": self._required})
        self.schema.setdefault("properties", {})
        # A server prefers /orders/export to /orders/{id}, so an id must not spell another operation's path.
        alike = (p for m, p, _, _ in document.operations() if m == method and _depth(p) == _depth(path))
        self._rivals = [rival for rival in map(_pattern, alike) if not rival.fullmatch(path.rstrip("/"))]

    @property
    def path_arguments(self) -> dict[str, str]:
        """The name of each path parameter, by the name of its argument."""
        return {name: parameter.name for name, parameter in self._parameters.items() if parameter.place == "path"}

    def _add_parameter(self, source: Json) -> None:
        name, place = str(source["name"]), source["in"]
        if place == "header" and IDEMPOTENCY.fullmatch(name):
            self.idempotency_header = name.lower()
            return
        if place != "path" and CREDENTIAL.fullmatch(name):  # a security scheme in all but name
            self.schemes.append({"in": place, "name": name})
            self._reserved.add((place, name.lower()))
        if place == "cookie" or (place, name.lower()) in self._reserved or (place == "header" and OURS.fullmatch(name)):
            return
        if place not in STYLES:
            raise ConfigError(f"parameter {name!r}: `in` must be path, query, header or cookie, not {place!r}.")
        if place == "path" and f"{{{name}}}" not in self.path:
            raise ConfigError(f"path parameter {name!r} is not in the path. Spell the two alike.")
        argument = self._free(name, place)
        self._parameters[argument] = _parameter(name, place, source)
        holder = next(iter(source["content"].values())) if "content" in source else source
        notes = {"description": source["description"]} if source.get("description") else {}
        # A parameter may share its schema with a read-only property of a response, and must still be an argument.
        self._fields[argument] = {"allOf": [holder.get("schema", {})], "readOnly": False, **notes}
        if place == "path" or source.get("required"):
            self._required.append(argument)

    def _free(self, name: str, prefix: str) -> str:
        return self._free(f"{prefix}_{name}", prefix) if name in self._fields else name

    def _add_body(self) -> None:
        """An object's properties become arguments. Any other body, or one whose names clash, is the argument `body`."""
        content = self._body.get("content") or {}
        usable = [*filter(JSON.match, content), *(media for media in content if media.startswith(FORM))]
        if not usable:
            if content and (self.writes or self._body.get("required")):
                raise ConfigError(
                    f"its body is {', '.join(content)}; only JSON and forms are sent. Write a tool for it."
                )
            return
        self._media = usable[0]
        schema = (content[self._media] or {}).get("schema", {})
        whole = merged(self._document, schema)
        fields, required = writable(self._document, whole)
        is_open = whole.get("additionalProperties") or whole.keys() & {"oneOf", "anyOf", "patternProperties", "if"}
        if "properties" in whole and not is_open and not fields.keys() & self._fields and set(required) <= set(fields):
            self._fields |= fields
            self._required += required
        else:
            self._nested = self._free("body", "request")
            self._fields[self._nested] = schema
            self._required += [self._nested] if self._body.get("required") else []

    def request(self, arguments: Json) -> Request:
        """Raises ToolError for arguments that would send the request anywhere else."""
        request, slots = Request(self.path, [], {}), {}
        for argument, parameter in self._parameters.items():
            if (value := arguments.get(argument)) is None:
                continue
            value = to_json(value).decode() if parameter.as_json else value
            if parameter.place == "query":
                request.query += parameter.pairs(value)
            elif parameter.place == "header":
                request.headers[parameter.name.lower()] = parameter.text(value)
            elif value not in ("", [], {}):
                slots[parameter.name] = parameter.text(value)
        request.path = self._fill(slots)
        self._check_keys(request.query)
        if name := bad_header(request.headers):
            raise ToolError(f"{name} must be one line of ASCII text.")
        self._attach_body(request, arguments)
        return request

    def _fill(self, slots: dict[str, str]) -> str:
        segments = self.path.split("/")
        for at, template in enumerate(segments):
            if names := SLOT.findall(template):
                segments[at] = SLOT.sub(lambda slot: slots.get(slot[1], ""), template)
                if len(segments[at]) > MAX_SEGMENT:
                    raise ToolError(f"{', '.join(names)} is too long for a path.")
                if not all(slots.get(name) for name in names) or not _is_one_segment(segments[at]):
                    raise ToolError(
                        f"{', '.join(names)} must not be empty, be only dots, or hold a slash or line break."
                    )
        path = "/".join(segments)
        if any(rival.fullmatch(unquote(path).rstrip("/")) for rival in self._rivals):
            raise ToolError(f"That value of {', '.join(slots)} names a different operation.")
        return path

    def _check_keys(self, pairs: list[tuple[str, str]]) -> None:
        """The keys of an exploded object are the model's own."""
        for key, _ in pairs:
            if ("query", unquote(key).lower()) in self._reserved:
                raise ToolError(f"{unquote(key)} cannot be set.")

    def _attach_body(self, request: Request, arguments: Json) -> None:
        body = {name: value for name, value in arguments.items() if name not in self._parameters}
        if not self._media or not (body or self._body.get("required")):
            return
        value = body[self._nested] if self._nested else body
        request.headers["content-type"] = "application/json" if "*" in self._media else self._media
        if not self._media.startswith(FORM):
            request.content = to_json(value)
            return
        if not isinstance(value, dict):
            raise ToolError(f"{self._nested} must be an object.")
        encoding = (self._body["content"][self._media] or {}).get("encoding", {})
        pairs = []
        for name, inner in value.items():
            if inner is not None:  # an object with no style of its own is sent as JSON
                styled = not isinstance(inner, dict) or encoding.get(name, {}).keys() & {"style", "explode"}
                pairs += _parameter(name, "query", encoding.get(name, {})).pairs(inner if styled else as_text(inner))
        self._check_keys(pairs)
        request.content = "&".join(map("=".join, pairs)).encode()


def _parameter(name: str, place: str, source: Json) -> Parameter:
    style = source.get("style", STYLES[place][0])
    if style not in STYLES[place]:
        raise ConfigError(f"parameter {name!r}: style {style!r} must be one of {', '.join(STYLES[place])}.")
    return Parameter(
        name, place, style, source.get("explode", style == "form"), any(map(JSON.match, source.get("content", ())))
    )


def _depth(path: str) -> int:
    return path.rstrip("/").count("/")


def _pattern(template: str) -> re.Pattern[str]:
    return re.compile("[^/]+".join(map(re.escape, SLOT.split(template.rstrip("/"))[::2])), re.I)


def _is_one_segment(text: str) -> bool:
    """However often proxies and servers decode it. Some drop `;...` or spaces, and some read \\ as /."""
    for _ in range(MAX_DECODINGS):
        text, before = unicodedata.normalize("NFKC", unquote(text)), text
        if text == before:
            return not re.search(r"[/\\\x00-\x1f\x7f]|^[.\s]*$|^\s*\.[.\s]*;", text)
    return False
