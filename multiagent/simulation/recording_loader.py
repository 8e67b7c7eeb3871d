"""Loads a recording of any format version."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from multiagent.files.reader import read_text
from multiagent.records.errors import ConfigError
from multiagent.simulation.recording import RecordedTrial, Recording
from multiagent.simulation.recording_v1 import RecordingV1, TrialV1

MAX_BYTES = 100_000_000

type AnyRecording = Annotated[Recording | RecordingV1, Field(discriminator="version")]


def load_recorded_trials(path: Path) -> list[RecordedTrial | TrialV1]:
    """Raise ConfigError if `path` is missing or is not a recording."""
    try:
        recording: AnyRecording = TypeAdapter(AnyRecording).validate_json(read_text(path, MAX_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"][1:]))
        raise ConfigError(f"{path} is not a recording of version 1 or 2: {location} {problem['msg']}.") from None
    return list(recording.trials)
