"""Load the corpus, and split it by service.

Prompts are tuned on the development services only. The frozen items are a function of the constants below, so no
dialogue was read to select them.
"""

import gzip
import json
import os
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

type Json = dict[str, Any]
type Split = Literal["development", "frozen"]

SEED = "sgd-1"
TODAY = "2019-03-01"
# Each split's services are also the workers of its team.
SERVICES: dict[Split, tuple[str, ...]] = {
    "development": ("Banks_1", "Buses_1", "Flights_1", "Media_1", "Services_1", "Services_3"),
    "frozen": ("Calendar_1", "Events_2", "Homes_1", "Hotels_2", "Music_1", "RentalCars_1"),
}
DIALOGUES_PER_SERVICE = 5
# For each service, how many dialogues precede the selected ones. Those of the frozen services were open to tuning.
SKIPPED_COUNTS: dict[Split, int] = {"development": 0, "frozen": 6}


def get_data_directory() -> Path:
    default = Path(__file__).parents[2] / "../shared/data"
    return Path(os.environ.get("MULTIAGENT_TEST_DATA") or default) / "sgd"


@cache
def load_schemas() -> dict[str, Json]:
    return {schema["service_name"]: schema for schema in json.loads((get_data_directory() / "schema.json").read_text())}


@cache
def load_dialogues(split: Split) -> list[Json]:
    """Return the split's single-service dialogues, in the order of a seeded hash of their ids."""
    with gzip.open(get_data_directory() / "dialogues.jsonl.gz") as file:
        dialogues = [json.loads(line) for line in file]
    return sorted(
        (dialogue for dialogue in dialogues if dialogue["services"] in ([name] for name in SERVICES[split])),
        key=lambda dialogue: sha256(f"{SEED}{dialogue['dialogue_id']}".encode()).digest(),
    )


def get_acts(turn: Json) -> set[str]:
    return {action["act"] for action in turn["frames"][0]["actions"]}


def get_intent(service: str, name: str) -> Json:
    intents: list[Json] = load_schemas()[service]["intents"]
    return next(intent for intent in intents if intent["name"] == name)


def find_write_indexes(dialogue: Json) -> list[int]:
    """Return the indexes of the turns in which the recorded system called a transactional intent."""
    calls = [turn["frames"][0].get("service_call") for turn in dialogue["turns"]]
    service = dialogue["services"][0]
    return [
        index for index, call in enumerate(calls) if call and get_intent(service, call["method"])["is_transactional"]
    ]


def select_dialogues(split: Split) -> list[Json]:
    """Select the first dialogues of each service that have exactly one write, which succeeded."""
    groups = [
        [
            dialogue
            for dialogue in load_dialogues(split)
            if dialogue["services"] == [service]
            and len(indexes := find_write_indexes(dialogue)) == 1
            and "NOTIFY_SUCCESS" in get_acts(dialogue["turns"][indexes[0]])
        ][SKIPPED_COUNTS[split] :][:DIALOGUES_PER_SERVICE]
        for service in SERVICES[split]
    ]
    return list(interleave_groups(groups))


def interleave_groups[T](groups: Iterable[list[T]]) -> Iterator[T]:
    """Yield one item of each group in turn, so that a partial run covers every group."""
    remaining = list(groups)
    for index in range(max(map(len, remaining))):
        yield from (group[index] for group in remaining if index < len(group))
