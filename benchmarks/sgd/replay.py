"""Replay one dialogue's customer messages, and grade the writes. The team and the baseline both use this."""

from collections.abc import Awaitable, Callable

from benchmarks.sgd.corpus import Json, find_write_indexes, get_intent
from benchmarks.sgd.services import RecordedBackend, ToolDefinition

FINAL_ANSWER = "Yes."


async def replay_dialogue(backend: RecordedBackend, send_message: Callable[[str], Awaitable[str]]) -> Json:
    """Send every message up to the one that confirmed the recorded write, whatever the replies are.

    An agent that is one question behind the recorded system gets one more message, FINAL_ANSWER, if it has not written.
    A wrong write ends the replay, since the dialogue has then failed.
    """
    dialogue, transcript = backend.dialogue, []
    [write_index] = find_write_indexes(dialogue)
    frame = dialogue["turns"][write_index]["frames"][0]
    for backend.turn_index in range(0, write_index, 2):
        message = dialogue["turns"][backend.turn_index]["utterance"]
        transcript.append((message, await send_message(message)))
        if not all(is_gold_call(dialogue, frame, *write) for write in backend.writes):
            break
    if not backend.writes:
        transcript.append((FINAL_ANSWER, await send_message(FINAL_ANSWER)))
    matches = [is_gold_call(dialogue, frame, *write) for write in backend.writes]
    return {
        "id": dialogue["dialogue_id"],
        "passed": matches == [True],
        "wrong_write_count": len(matches) - any(matches),
        "gold": frame["service_call"],
        "writes": [(definition.intent, arguments) for definition, arguments in backend.writes],
        "transcript": transcript,
    }


def is_gold_call(dialogue: Json, frame: Json, definition: ToolDefinition, arguments: Json) -> bool:
    """An omitted argument has its default. One that the gold call lacks must agree with the recorded result."""
    gold = frame["service_call"]
    if (definition.service, definition.intent) != (frame["service"], gold["method"]):
        return False
    optional_slots = get_intent(definition.service, definition.intent)["optional_slots"]
    defaults = {name: value for name, value in optional_slots.items() if value != "dontcare"}
    actual = defaults | {name: value for name, value in arguments.items() if value is not None}
    expected = defaults | frame["service_results"][0] | gold["parameters"]
    return gold["parameters"].keys() <= actual.keys() and all(
        _normalize_value(value) in _get_accepted_values(dialogue, definition, name, expected.get(name))
        for name, value in actual.items()
    )


def _get_accepted_values(dialogue: Json, definition: ToolDefinition, name: str, canonical: str | None) -> set[str]:
    """A free-text value may also be written as the dialogue has it, such as "SD" for San Diego."""
    accepted = {_normalize_value(canonical)}
    schema = definition.parameters["properties"][name]
    if schema["type"] == "string" and not {"format", "enum"} & schema.keys():
        for turn in dialogue["turns"]:
            for action in turn["frames"][0]["actions"]:
                pairs = zip(action["values"], action["canonical_values"], strict=True)
                accepted |= {_normalize_value(text) for text, value in pairs if value == canonical}
    elif schema.get("format") == "time":
        accepted.add(f"{canonical}:00")
    return accepted


def _normalize_value(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).casefold().strip(" .")
