"""What all file formats share, and their errors in a file's own terms."""

import reprlib
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails

from multiagent.files.reader import Document, FileError, Spelled
from multiagent.records.base import Json
from multiagent.records.errors import unknown

VERSION = 1
MAX_PROBLEMS = 20
EXPECTED = {
    "dict_type": "keys and values",
    "model_type": "keys and values",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text (put it in quotes if it holds ': ' or starts with { or [)",
}

T = TypeVar("T")


def spelling(value: Any) -> Any:
    """A number or boolean as the text that was written."""
    if isinstance(value, Spelled):
        return value.text
    return str(value).lower() if isinstance(value, int) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class _OrOne:
    @staticmethod
    def __get_pydantic_json_schema__(core: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        schema = handler(core)
        return {"anyOf": [schema, schema["items"]]} if "items" in schema else schema


Text = Annotated[str, BeforeValidator(spelling), WithJsonSchema({"type": ["string", "number", "boolean"]})]
Many = Annotated[list[T], BeforeValidator(_listed), _OrOne]  # one item needs no brackets


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    shorthand: ClassVar[str] = ""  # the key that bare text in place of this section stands for
    spellings: ClassVar[dict[str, str]] = {}  # other frameworks' keys, and ours

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        return {cls.shorthand: value} if cls.shorthand and isinstance(value, str) else value

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        schema = handler(core)
        if cls.shorthand:
            handler.resolve_ref_schema(schema)["type"] = ["object", "string"]
        return schema


class Versioned(Section):
    version: Literal[1]
    """The version of this file format."""


def validate[M: BaseModel](document: Document, kind: type[M]) -> M:
    """The document as `kind`, or a FileError with its problems in line order."""
    _check_version(document)
    try:
        return kind.model_validate(document.root.value)
    except ValidationError as error:
        found = error.errors()
    # A misspelt key is also a missing one; say it once.
    misspelt = {detail["loc"][:-1] for detail in found if detail["type"] == "extra_forbidden"}
    found = [detail for detail in found if detail["type"] != "missing" or detail["loc"][:-1] not in misspelt]
    found.sort(key=lambda detail: document.line(detail["loc"]))
    lines = [document.problem(detail["loc"], _explain(detail, kind)) for detail in found[:MAX_PROBLEMS]]
    if len(found) > MAX_PROBLEMS:
        lines.append(f"{document.path}: and {len(found) - MAX_PROBLEMS} more problems.")
    raise FileError("\n".join(lines))


def _check_version(document: Document) -> None:
    data = document.root.value
    if not isinstance(data, dict):
        what = "the file is empty" if data is None else "expected keys and values"
        raise FileError(document.problem((), f"{what}. Start with `version: {VERSION}`."))
    version = data.get("version")
    if type(version) is int and version > VERSION:
        problem = f"this file is version {version}, and this release reads version {VERSION}. Upgrade multiagent."
    elif version is None:
        problem = f"`version` is missing. Add `version: {VERSION}` as the first line."
    elif spelling(version) not in (f"{VERSION}", f"{VERSION}.0"):
        problem = f"{reprlib.repr(version)} is not a version of this format. Write `version: {VERSION}`."
    else:
        data["version"] = VERSION
        return
    raise FileError(document.problem(("version",), problem))


def _explain(detail: ErrorDetails, kind: type[BaseModel]) -> str:
    where, fault = detail["loc"], detail["type"]
    name = ".".join(key for key in where if isinstance(key, str))
    if fault == "extra_forbidden":
        hint = " Inside { }, a comma starts a new key: quote text that has one." if detail["input"] is None else ""
        return _unknown_key(str(where[-1]), _section(kind, where[:-1])) + hint
    if fault == "missing":
        return f"{name} is missing."
    if (value := detail["input"]) is None:
        return f"{name} has no value. Give one, or remove the key."
    if fault == "value_error":
        return f"{name}: {detail['ctx']['error']}".removeprefix(": ")
    # A whole mapping is not shown: it may hold a secret.
    shown = (
        "keys and values" if isinstance(value, dict) else "a list" if isinstance(value, list) else reprlib.repr(value)
    )
    wanted = f"should be {EXPECTED[fault]}" if fault in EXPECTED else detail["msg"].removeprefix("Input ")
    return f"{name}: {wanted}; got {shown}.{_advice(detail, kind)}"


def _advice(detail: ErrorDetails, kind: type[BaseModel]) -> str:
    match detail["type"], detail["input"]:
        case "model_type", _:
            return f" Its keys are: {', '.join(_section(kind, detail['loc']).model_fields)}."
        case "dict_type", list():
            return " Write each entry as `NAME: ...`, with no dash."
    return ""


def _unknown_key(key: str, section: type[BaseModel]) -> str:
    if key.lower().replace("_", "").replace("-", "") == "apikey":
        return "keys do not belong in files. Put it in an environment variable, and name that in `api_key_env`."
    if ours := getattr(section, "spellings", {}).get(key.lower()):
        return f"no key named {key!r}. Did you mean {ours!r}?"
    return unknown("key", key[:60], section.model_fields)


def _section(kind: type[BaseModel], where: tuple[str | int, ...]) -> type[BaseModel]:
    """The model that validates the mapping at `where`."""
    keys = iter(key for key in where if isinstance(key, str))
    for key in keys:
        pending: list[Any] = [kind.model_fields[key].annotation]
        while not (isinstance(hint := pending.pop(), type) and issubclass(hint, BaseModel)):
            if getattr(hint, "__origin__", None) is dict:
                next(keys)  # the user's own name for an entry
            pending += getattr(hint, "__args__", ())
        kind = hint
    return kind
