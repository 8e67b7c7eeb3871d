"""Warnings about a team that works, but that a model will use badly or dearly."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from multiagent.agents.flows import Flow
from multiagent.agents.worker import Worker
from multiagent.cli.graph import agents_in
from multiagent.records.scene import ToolSpec
from multiagent.records.text import words

MAX_TOOLS = 20
MAX_PARAMETERS = 8
MAX_PROMPT = 8000  # bytes of UTF-8, which follow tokens more closely than characters do
OVERLAP = 0.75  # the share of their words that two descriptions have in common
SELF_EXPLAINING = {"description", "enum", "const", "format", "$ref"}

Finding = tuple[tuple[str, ...], str]  # the names of the workers that lead to it, and the warning


def warnings(team: Any, names: tuple[str, ...] = ()) -> Iterator[Finding]:
    """For a team, or an agent of any kind with all that is inside it."""
    if isinstance(team, Worker):
        yield from ((names, f"worker {team.name}: {warning}") for warning in _worker(team))
        return
    inside = agents_in(team)
    if not isinstance(team, Flow):  # no model chooses among a flow's steps
        found = _prompt([getattr(team, "instructions", ""), *getattr(team, "constraints", ())])
        if len(inside) > 1:
            found += _descriptions("worker", {agent.name: agent.card.description for agent in inside})
        yield from ((names, warning) for warning in found)
    for agent in inside:
        yield from warnings(agent, (*names, agent.name))


def _worker(worker: Worker) -> Iterator[str]:
    tools = worker.card.tools
    if len(tools) > MAX_TOOLS:
        yield f"it has {len(tools)} tools, and models choose badly among more than {MAX_TOOLS}. Split the worker."
    yield from _prompt([worker.instructions, *worker.constraints])
    yield from _descriptions("tool", {tool.name: tool.description for tool in tools})
    for tool in tools:
        if len(fields := tool.parameters.get("properties", {})) > MAX_PARAMETERS:
            yield f"tool {tool.name} has {len(fields)} parameters. Keep to {MAX_PARAMETERS}, or split the tool."
        if vague := _undocumented(tool):
            yield f"tool {tool.name} does not explain {', '.join(vague)}. Say what each is in its docstring."


def _prompt(texts: Sequence[str]) -> list[str]:
    size = sum(len(text.encode()) for text in texts)
    advice = f"Keep to {MAX_PROMPT:,}, and move reference text into documents that a tool searches."
    return [f"instructions and constraints take {size:,} bytes in every call. {advice}"] if size > MAX_PROMPT else []


def _descriptions(kind: str, described: Mapping[str, str]) -> list[str]:
    said = {name: set(words(text)) for name, text in described.items()}
    found = [f"{kind} {name} has no description. A model chooses by it." for name in said if not said[name]]
    earlier: dict[str, set[str]] = {}
    for name, own in said.items():
        if twin := next((other for other, theirs in earlier.items() if _overlap(own, theirs)), None):
            found.append(f"{kind}s {twin} and {name} have nearly the same description. Say how they differ.")
        earlier[name] = own
    return found


def _overlap(one: set[str], other: set[str]) -> bool:
    shared = len(one & other)
    return shared > 0 and shared >= OVERLAP * (len(one) + len(other) - shared)


def _undocumented(tool: ToolSpec) -> list[str]:
    """Parameters that are not described, not mentioned by the tool, and not the id of something, as order_id is."""
    mentioned = _stems(" ".join([tool.name, tool.description, *(tool.identifiers - {"id"})]))
    return [
        name
        for name, field in tool.parameters.get("properties", {}).items()
        if not (isinstance(field, dict) and field.keys() & SELF_EXPLAINING) and not _stems(name) & mentioned
    ]


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in words(re.sub(r"[_-]|(?<=[a-z])(?=[A-Z])", " ", text))}
