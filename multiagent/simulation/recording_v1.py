"""Replays recordings of format 1, which stored whole prompts in the wording of the runtime that made them.

Their keys no longer match, so a request gets its agent's first unused entry whose prompt has the same configuration,
instructions, customer message, goal and tool results. The line prefixes below are part of that format.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Literal

from pydantic import Field

from multiagent.records.base import Record, digest
from multiagent.records.calls import Completion, Message, Request, Settings
from multiagent.records.events import Waits
from multiagent.records.results import Approval
from multiagent.records.scene import ConfirmationDecision, ConfirmationQuestion
from multiagent.runtime.builtin_tools import RESERVED
from multiagent.simulation.masking_v1 import format_stored_line_v1, mask_v1
from multiagent.simulation.recording import StepOutcome, TrialSetup
from multiagent.simulation.replay import BaseReplayer, MissingStepError, StepQuery
from multiagent.simulation.step_inputs import (
    MAX_LINE_LENGTH,
    ROUTER_AGENT,
    format_configuration,
    format_diff,
    hash_input,
)

MESSAGE_PREFIXES = ("system: ", "user: ", "assistant: ", "call: ", "tool: ")
CONFIGURATION_PREFIXES = ("models: ", "tool ", "output: ", *(f"{name}: " for name in Settings.model_fields))
BUILTIN_TOOL_PREFIXES = tuple(f"tool {name}: " for name in RESERVED)
ERROR_PREFIXES = ("tool: Error", "tool: Not run")
# Runtime text that replaced a result, which therefore cannot be compared.
NOTE_PREFIXES = ("tool: [Shortened", "tool: You already made", "tool: An operator", "tool: The tool ran")
REJECTED_PREFIX = "tool: Not run: approval was refused"
CHANGED_PREFIX = "tool: Not run: the customer did not give a plain yes"
MAX_RESULT_LENGTH = 6000  # a longer tool result was stored as an excerpt
COMPARED_LENGTH = 200  # of a text inside a line, which may be truncated


class EntryV1(StepOutcome):
    agent: str
    key: str
    like: str = ""  # "KEY:N": the prompt starts with the first N lines of that entry's prompt
    prompt: list[str]


class TrialV1(TrialSetup):
    entries: list[EntryV1]


class RecordingV1(Record):
    version: Literal[1]
    trials: list[TrialV1] = Field(min_length=1, alias="takes")


class ReplayerV1(BaseReplayer):
    """`instructions` has each worker's own instructions, by name."""

    def __init__(self, trial: TrialV1, instructions: Mapping[str, str]) -> None:
        super().__init__(trial)
        self._instructions = instructions
        self._unused_entries = list(_expand_prompts(trial.entries))
        self._routes = [entry for entry in self._unused_entries if entry.agent == ROUTER_AGENT]
        self._last_entries: dict[tuple[str, str], EntryV1] = {}  # by agent and handoff id

    def has_routes(self) -> bool:
        return bool(self._routes)

    def find_route(self, lines: Sequence[str]) -> StepOutcome:
        key = hash_input(ROUTER_AGENT, lines)  # the router's input has no runtime wording
        entries = [entry for entry in self._unused_entries if entry.key == key]
        if entries:
            self._unused_entries.remove(entries[0])
            return entries[0]
        if not self._routes:
            raise MissingStepError(f"{ROUTER_AGENT} was not called when this was recorded")
        raise MissingStepError(format_diff(ROUTER_AGENT, [entry.prompt for entry in self._routes], lines))

    def find_step(self, query: StepQuery) -> StepOutcome:
        request = query.request
        if request.confirmation:
            return self._infer_confirmation(request.confirmation, query)
        if query.agent == "summary" and not request.scene:  # format 1 summarized at other points
            return StepOutcome(answer=Completion())
        entries = [entry for entry in self._unused_entries if entry.agent == query.agent]
        handoff_key = query.agent, request.scene.handoff.id if request.scene else ""
        last_entry = self._last_entries.get(handoff_key) if request.scene else None
        if last_entry and last_entry.answer:
            entries = [entry for entry in entries if _is_continuation(entry, last_entry)]
        if not (last_entry and entries) and (answer := _infer_answer(request, last_entry)):
            return StepOutcome(answer=answer)
        if not entries:
            raise MissingStepError(f"this recording has format 1, and has no further call by {query.agent}")
        differences = [list(self._find_differences(entry, query)) for entry in entries]
        closest = min(differences, key=len)
        # A reviewer's input is not comparable, so there the differences only select the entry.
        if closest and (request.scene or query.agent.startswith("(")):
            heading = f"this recording has format 1, and the input of {query.agent} has changed:"
            raise MissingStepError("\n".join([heading, *closest]))
        entry = self._last_entries[handoff_key] = entries[differences.index(closest)]
        self._unused_entries.remove(entry)
        return entry

    def _find_differences(self, entry: EntryV1, query: StepQuery) -> Iterator[str]:
        """Yield diff lines for what the user changed since `entry` was recorded."""
        request, scene = query.request, query.request.scene
        if scene is None:
            yield from _find_missing_texts(entry, request.user_input)
            return
        model_lines = [line for line in query.lines[:1] if line.startswith("models: ")]
        configuration = [format_stored_line_v1(line) for line in (*model_lines, *format_configuration(request))]
        recorded_configuration = [
            line
            for line in entry.prompt
            if line.startswith(CONFIGURATION_PREFIXES) and not line.startswith(BUILTIN_TOOL_PREFIXES)
        ]
        yield from (f"-{line}" for line in recorded_configuration if line not in configuration)
        yield from (f"+{line}" for line in configuration if line not in recorded_configuration)
        instructions = scene.instructions if scene.role == "supervisor" else self._instructions.get(query.agent, "")
        first_lines = [text.strip().partition("\n")[0] for text in (scene.handoff.message, scene.handoff.goal)]
        yield from _find_missing_texts(entry, dict.fromkeys([instructions, *first_lines]))
        if entry.fault == "budget":
            yield from _find_budget_differences(entry, query)
        if scene.role == "worker" and (query.agent, scene.handoff.id) in self._last_entries:
            yield from _find_result_differences(entry, request.messages)

    def _infer_confirmation(self, question: ConfirmationQuestion, query: StepQuery) -> StepOutcome:
        """Format 1 has no confirmation calls. Repeat the decisions that the recording runtime made, at no cost."""
        items = [event.item for event in query.events if isinstance(event, Waits)]
        approvals = {item.text: item for item in items if isinstance(item, Approval)}
        if not all(action in approvals for action in question.actions):
            raise MissingStepError("this recording has format 1, and has no decision on this confirmation")
        decisions = [self._infer_decision(approvals[action]) for action in question.actions]
        return StepOutcome(answer=Completion(text=json.dumps({"decisions": decisions})))

    def _infer_decision(self, approval: Approval) -> ConfirmationDecision:
        for last_entry in reversed(self._last_entries.values()):
            calls = last_entry.answer.tool_calls if last_entry.answer else ()
            indexes = [
                index
                for index, call in enumerate(calls)
                if (last_entry.agent, call.name, call.arguments) == (approval.worker, approval.tool, approval.arguments)
            ]
            next_entries = [entry for entry in self._unused_entries if _is_continuation(entry, last_entry)]
            if indexes and next_entries:
                results = _get_last_results(next_entries[0])
                for line in results[indexes[0] : indexes[0] + 1] if len(results) == len(calls) else results:
                    if line.startswith((REJECTED_PREFIX, CHANGED_PREFIX)):
                        return "reject" if line.startswith(REJECTED_PREFIX) else "change"
                return "approve"
        # No model read the result, as in a flow's tool step.
        return "approve" if digest(approval.tool, approval.arguments)[:6] in self._call_order else "reject"


def _expand_prompts(entries: Sequence[EntryV1]) -> Iterator[EntryV1]:
    prompts: dict[str, list[str]] = {}
    for entry in entries:
        key, _, line_count = entry.like.partition(":")
        prompts[entry.key] = (prompts[key][: int(line_count)] if key in prompts else []) + entry.prompt
        yield entry.model_copy(update={"prompt": prompts[entry.key]})


def _infer_answer(request: Request, last_entry: EntryV1 | None) -> Completion | None:
    """Return the recorded reply for a call that the recording runtime did not make, if `request` is one."""
    if last_entry and last_entry.answer and not last_entry.answer.tool_calls:
        return last_entry.answer  # it accepted the answer that this runtime returns for correction
    reports = [report for _, report in request.scene.reports if report.status == "done"] if request.scene else []
    if len(reports) == 1 and reports[0].output is not None:
        return Completion(text=reports[0].text)  # it sent a sole typed report as the reply
    return None


def _get_message_lines(entry: EntryV1) -> list[str]:
    return [line for line in entry.prompt if line.startswith(MESSAGE_PREFIXES)]


def _is_continuation(entry: EntryV1, previous_entry: EntryV1) -> bool:
    previous_lines = _get_message_lines(previous_entry)
    return entry.agent == previous_entry.agent and _get_message_lines(entry)[: len(previous_lines)] == previous_lines


def _get_last_results(entry: EntryV1) -> list[str]:
    """Return the result lines of the last step that called tools."""
    lines = takewhile(lambda line: not line.startswith("call: "), reversed(entry.prompt))
    return [line for line in lines if line.startswith("tool: ")][::-1]


def _find_missing_texts(entry: EntryV1, texts: Iterable[str]) -> Iterator[str]:
    recorded_text = "\n".join(entry.prompt)
    for line in (line.strip() for text in texts for line in text.split("\n")):
        if mask_v1(line[:MAX_LINE_LENGTH])[:COMPARED_LENGTH] not in recorded_text:
            yield f"+{format_stored_line_v1(line)}"


def _find_budget_differences(entry: EntryV1, query: StepQuery) -> Iterator[str]:
    """A step that ran out of budget is valid only for the limits that the user set then."""
    budget_line = entry.prompt[-1]
    if budget_line.startswith("budget: "):
        recorded_limits = json.loads(budget_line.removeprefix("budget: "))
        limits = query.budget.model_dump(exclude_unset=True)
        if not limits or not limits.items() <= recorded_limits.items():
            yield from (f"-{budget_line}", f"+budget: {query.budget.model_dump_json()}")


def _find_result_differences(entry: EntryV1, messages: Sequence[Message]) -> Iterator[str]:
    """Compare the results that follow the model's last answer. The wording of an error may be the runtime's."""
    recorded_lines = _get_last_results(entry)
    has_note = any(line.startswith(NOTE_PREFIXES) for line in recorded_lines)
    for message in takewhile(lambda message: message.role != "assistant", reversed(messages)):
        if not message.call or message.call.name in RESERVED:
            continue
        line = format_stored_line_v1("tool: " + message.text.partition("\n")[0])
        if message.failed:
            matches = any(recorded.startswith(ERROR_PREFIXES) for recorded in recorded_lines)
        else:
            matches = line in recorded_lines or len(message.text) > MAX_RESULT_LENGTH or has_note
        if not matches:
            yield from (*(f"-{recorded}" for recorded in recorded_lines), f"+{line}")
