"""Writes the JSON Schemas in this folder from the pydantic models. Run it with `make schemas`."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from multiagent.files.format import RoleFile, TeamFile
from multiagent.files.schema import Section
from multiagent.records.events import Event
from multiagent.records.handoffs import Handoff, Report
from multiagent.simulation.format import ScenarioFile

TYPES: dict[str, Any] = {
    "handoff": Handoff,
    "report": Report,
    "event": Event,
    "team": TeamFile,
    "role": RoleFile,
    "scenario": ScenarioFile,
}


class Described(GenerateJsonSchema):
    """Describes a file's key by its docstring. `use_attribute_docstrings` would parse source at every start."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        found = super().model_schema(schema)
        for section in (kind for kind in reversed(schema["cls"].__mro__) if issubclass(kind, Section)):
            for pair in pairwise(ast.parse(inspect.getsource(section)).body[0].body):  # type: ignore[attr-defined]
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=text)):
                        found["properties"][key]["description"] = text
        return found


def schemas() -> dict[str, str]:
    """The text of each schema file, by name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    made = {name: TypeAdapter(kind).json_schema(schema_generator=Described) for name, kind in TYPES.items()}
    return {f"{name}.schema.json": json.dumps(dialect | schema, indent=1) + "\n" for name, schema in made.items()}


if __name__ == "__main__":
    for name, text in schemas().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
