"""The input that identifies a recorded step: what the application and the customer control, as lines of text.

It has none of the runtime's own wording, so a release that rewords a prompt invalidates no recording.
"""

from collections.abc import Sequence
from difflib import unified_diff
from functools import lru_cache

from multiagent.budget import Budget
from multiagent.records.base import as_text, clip, digest
from multiagent.records.calls import Request
from multiagent.records.scene import Card
from multiagent.runtime.builtin_tools import RESERVED
from multiagent.text.masking import mask

ROUTER_AGENT = "(router)"
MAX_LINE_LENGTH = 600
MAX_DIFF_LINES = 40


def format_request_input(request: Request, *, guided: bool) -> list[str]:
    """Return the lines of `request` that its user controls. A guided supervisor also reads the workers' cards."""
    lines = format_cards(request.scene.workers) if guided and request.scene else []
    lines += format_configuration(request)
    if request.scene and request.scene.role == "worker":
        lines.append(f"date: {request.scene.handoff.date}")
    texts = list(request.user_input)
    if request.scene:  # a before_model hook can add messages after the runtime has listed the user input
        listed_texts = set(texts)
        texts += [m.text for m in request.messages if m.user_input is None and m.text not in listed_texts]
    return lines + [line for text in texts for line in text.split("\n") if line]


def format_configuration(request: Request) -> list[str]:
    """Return the application's tools, output schema and sampling settings."""
    is_supervisor = request.scene and request.scene.role == "supervisor"  # all of its tools are built in
    tools = [tool for tool in request.tools if not is_supervisor and tool.name not in RESERVED]
    lines = [f"tool {tool.name}: {tool.description} {as_text(tool.parameters)}" for tool in tools]
    if request.scene and request.output:  # without a scene, the schema is the runtime's own
        lines.append(f"output: {as_text(request.output)}")
    return lines + [f"{name}: {as_text(value)}" for name, value in request.settings if value is not None]


def format_cards(cards: Sequence[Card]) -> list[str]:
    """Return what the router and a guided supervisor read about workers."""
    return [
        f"worker {card.name}: {text}"
        for card in cards
        for text in (card.description, *card.examples, *(f"{tool.name}: {tool.description}" for tool in card.tools))
    ]


def format_budget(budget: Budget) -> str:
    """Return the line added to a step that ran out of budget. Default limits are the runtime's, so it omits them."""
    return f"budget: {as_text(budget.model_dump(exclude_unset=True))}"


def hash_input(agent: str, lines: Sequence[str]) -> str:
    return digest(agent, lines)[:16]


@lru_cache(maxsize=1024)  # each input repeats most lines of the previous one
def format_stored_line(line: str) -> str:
    """Mask and truncate `line`. A truncated line ends in its hash, so that a change in the omitted part shows."""
    if len(line) <= MAX_LINE_LENGTH:
        return str(mask(line))
    # Masking comes first, because a truncated number fails its checksum and would be stored.
    return f"{clip(mask(line[: 2 * MAX_LINE_LENGTH]), MAX_LINE_LENGTH)} #{digest(line)[:6]}"


def format_diff(agent: str, recorded_inputs: Sequence[Sequence[str]], lines: Sequence[str]) -> str:
    """Describe how `lines` differ from the closest of `recorded_inputs`."""
    stored_lines = [format_stored_line(line) for line in lines]
    diffs = [
        list(unified_diff(recorded, stored_lines, "recorded", "now", n=1, lineterm="")) for recorded in recorded_inputs
    ]
    closest = min(diffs, key=len) or ["it differs only in masked values"]
    if len(closest) > MAX_DIFF_LINES:
        closest = [*closest[:MAX_DIFF_LINES], f"... and {len(closest) - MAX_DIFF_LINES} more lines"]
    return "\n".join([f"the input of {agent} has changed:", *closest])
