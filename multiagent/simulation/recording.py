"""The recording file format, and the recorder that fills it.

A step is a whole decision, not the model calls inside it, so a replay runs neither a model nor the embedder.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Literal

from pydantic import Field

from multiagent.records.base import Record
from multiagent.records.calls import Completion
from multiagent.records.errors import Fault
from multiagent.routing.router import Route
from multiagent.simulation.step_inputs import format_stored_line, hash_input

NUMBER_LIST = re.compile(r"\[\n([-+.,\deEnul \n]+)\]")  # written on one line

type RoundUsage = tuple[int, int, float | None]  # input tokens, output tokens, cost


class StepOutcome(Record):
    """How a decision ended, and the usage of each of its model calls."""

    model: str = ""
    rounds: list[RoundUsage] = Field(default_factory=list)
    guided: bool = False
    answer: Completion | None = None
    route: Route | None = None
    error: str = ""
    fault: Fault | Literal["budget"] | None = None


class RecordedStep(Record):
    """One decision. Steps with the same `key` replay in the order of the file."""

    agent: str
    key: str  # hash of the agent and its whole input, before masking and truncation
    shared_lines: int = 0  # the input starts with this many lines of the previous step's input
    input: list[str] = Field(default_factory=list)  # the remaining lines, used only to show a diff
    outcome: StepOutcome


class TrialSetup(Record):
    """What a replay needs to give a trial the conditions of its recording."""

    now: datetime
    seed: int = 0
    guided: bool = False  # whether the team's model was guided
    replaced: bool = False  # whether that model also replaced the workers' own models
    context_window: int | None = None  # of that model, like the next two
    output_cap: int | None = None
    max_tokens: int | None = None  # if set, the runtime does not raise the output cap
    order: str = ""  # the tool calls in execution order, each as a short hash


class RecordedTrial(TrialSetup):
    steps: list[RecordedStep]

    def expand_inputs(self) -> list[list[str]]:
        """Return the complete stored input of each step."""
        inputs: list[list[str]] = []
        lines: list[str] = []
        for step in self.steps:
            lines = [*lines[: step.shared_lines], *step.input]
            inputs.append(lines)
        return inputs


class Recording(Record):
    version: Literal[2]
    trials: list[RecordedTrial] = Field(min_length=1)

    def save(self, path: Path) -> None:
        text = self.model_dump_json(exclude_defaults=True, indent=1)
        text = NUMBER_LIST.sub(lambda match: f"[{' '.join(match[1].split())}]", text)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".new")
        temporary_path.write_text(text + "\n", encoding="utf-8", newline="\n")
        temporary_path.replace(path)


class Recorder:
    """Collects the steps of one trial."""

    def __init__(self) -> None:
        self._steps: list[RecordedStep] = []
        self._call_order: list[str] = []
        self._tool_lock = asyncio.Lock()

    @asynccontextmanager
    async def order_tool_call(self, call_hash: str) -> AsyncIterator[None]:
        """Run tools one at a time, so that a race between workers for the same data has an order to replay."""
        async with self._tool_lock:
            self._call_order.append(call_hash)
            yield

    def add_step(self, agent: str, lines: Sequence[str], outcome: StepOutcome) -> None:
        stored_lines = [format_stored_line(line) for line in lines]
        self._steps.append(RecordedStep(agent=agent, key=hash_input(agent, lines), input=stored_lines, outcome=outcome))

    def build_trial(self, setup: TrialSetup) -> RecordedTrial:
        """Group the steps by agent, so that timing does not reorder the file, and drop repeated input lines."""
        steps: list[RecordedStep] = []
        previous_lines: list[str] = []
        for step in sorted(self._steps, key=lambda step: step.agent):
            shared_count = sum(takewhile(bool, map(str.__eq__, previous_lines, step.input, strict=False)))
            steps.append(step.model_copy(update={"shared_lines": shared_count, "input": step.input[shared_count:]}))
            previous_lines = step.input
        return RecordedTrial.model_validate(dict(setup) | {"order": " ".join(self._call_order), "steps": steps})
