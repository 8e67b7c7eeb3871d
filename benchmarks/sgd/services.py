"""Tool definitions made from the services' schemas, and a back end that answers from one recorded dialogue."""

import re
from dataclasses import dataclass, field

from benchmarks.sgd.corpus import Json, find_write_indexes, get_intent, load_schemas


@dataclass(frozen=True)
class ToolDefinition:
    service: str
    intent: str
    name: str
    description: str
    parameters: Json
    writes: bool


def build_tool_definitions(service: str) -> list[ToolDefinition]:
    schema = load_schemas()[service]
    slots = {slot["name"]: _build_slot_schema(slot) for slot in schema["slots"]}
    return [
        ToolDefinition(
            service=service,
            intent=intent["name"],
            name=re.sub(r"(?<=[a-z])(?=[A-Z])", "_", intent["name"]).lower(),
            description=intent["description"],
            parameters={
                "type": "object",
                "properties": {name: slots[name] for name in (*intent["required_slots"], *intent["optional_slots"])},
                "required": intent["required_slots"],
            },
            writes=intent["is_transactional"],
        )
        for intent in schema["intents"]
    ]


def _build_slot_schema(slot: Json) -> Json:
    """The corpus has no types, so they come from a slot's values or from the last word of its name."""
    values, suffix = slot["possible_values"], slot["name"].rpartition("_")[2]
    if set(values) == {"True", "False"}:
        schema: Json = {"type": "boolean"}
    elif values and all(map(str.isdigit, values)):
        schema = {"type": "integer"}
    elif values:
        schema = {"type": "string", "enum": values}
    elif suffix in ("date", "time"):
        schema = {"type": "string", "format": suffix}
    else:
        schema = {"type": "number" if suffix == "amount" else "string"}
    return schema | {"description": slot["description"]}


@dataclass
class RecordedBackend:
    dialogue: Json
    turn_index: int = 0  # of the customer's current message
    writes: list[tuple[ToolDefinition, Json]] = field(default_factory=list)

    def call_tool(self, definition: ToolDefinition, arguments: Json) -> object:
        """A write succeeds. A read returns the record that the recorded system offered at this point."""
        if definition.writes:
            self.writes.append((definition, arguments))
            return {"status": "done"}
        if [definition.service] != self.dialogue["services"]:
            return []
        if not (offers := self._find_offers(definition)):
            return self._get_written_records(definition, arguments)
        earlier_offers = [record for index, record in offers if index <= self.turn_index + 1]
        return earlier_offers[-1:] or [offers[0][1]]

    def _get_written_records(self, definition: ToolDefinition, arguments: Json) -> list[Json]:
        """The recorded system wrote without a search. A search finds that record, without the gold call's values."""
        [write_index] = find_write_indexes(self.dialogue)
        frame = self.dialogue["turns"][write_index]["frames"][0]
        names = set(get_intent(definition.service, definition.intent)["result_slots"])
        names -= frame["service_call"]["parameters"].keys()
        record = {name: value for name, value in frame["service_results"][0].items() if name in names}
        return [record | arguments] if record else []

    def _find_offers(self, definition: ToolDefinition) -> list[tuple[int, Json]]:
        offers: list[tuple[int, Json]] = []
        call: Json = {}
        results: list[Json] = []
        for index, turn in enumerate(self.dialogue["turns"]):
            frame = turn["frames"][0]
            if "service_call" in frame:
                call, results = frame["service_call"], frame["service_results"]
            offered = {a["slot"]: a["canonical_values"][0] for a in frame["actions"] if a["act"] == "OFFER"}
            if offered and not get_intent(definition.service, call["method"])["is_transactional"]:
                # The corpus keeps five results of a call, and the offer may be a later one.
                matches = (record for record in results if offered.items() <= record.items())
                offers.append((index, next(matches, call["parameters"] | offered)))
        return offers
