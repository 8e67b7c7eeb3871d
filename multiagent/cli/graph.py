"""The `graph` command: a team, with its flows and nested teams, as a Mermaid flowchart."""

import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path
from typing import Any

from multiagent.agents.flows import Flow, Step
from multiagent.agents.flows.step import Group
from multiagent.cli.output import Output
from multiagent.cli.teams import open_team
from multiagent.records.base import clip
from multiagent.team import Team

MAX_LABEL = 80
NOT_PLAIN = re.compile(r"[^\w ,.?-]|(?<![^\W_])_|_(?![^\W_])")  # an underscore at a word's edge is Markdown


def graph(path: Path, as_json: bool) -> None:
    out = Output(as_json)
    with redirect_stdout(sys.stderr):
        drawing = mermaid(open_team(path)[0])
    if as_json:
        out.json({"mermaid": drawing})
    else:
        out.print(drawing)


def mermaid(team: Team | Flow) -> str:
    chart = _Chart()
    chart.inside(team)
    return "\n".join(chart.lines)


def _label(*lines: str) -> str:
    """Entity codes keep a name or a condition from being read as Mermaid, HTML or Markdown."""
    texts = (clip(" ".join(line.split()), MAX_LABEL) for line in lines if line)
    return '"' + "<br>".join(NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", text) for text in texts) + '"'


class _Chart:
    """Nodes are numbered, so that no name of the user's is ever syntax."""

    def __init__(self) -> None:
        self.lines = ["flowchart TD"]
        self._numbers = count(1)
        self._depth = 1

    def add(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    def node(self, shape: str, *lines: str) -> str:
        id = f"n{next(self._numbers)}"
        self.add(id + shape.format(_label(*lines)))
        return id

    def box(self, content: Any, *lines: str) -> str:
        id = f"n{next(self._numbers)}"
        self.add(f"subgraph {id} [{_label(', '.join(filter(None, lines)))}]")
        self._depth += 1
        self.inside(content)
        self._depth -= 1
        self.add("end")
        return id

    def inside(self, whole: Any) -> None:
        if isinstance(whole, Flow | Group):
            self.steps(whole.group if isinstance(whole, Flow) else whole)
            return
        agents = agents_in(whole)
        supervisor = len(agents) > 1 and self.node("{{{{{}}}}}", "supervisor")
        for agent in agents:
            id = self.agent(agent, agent.name)
            if supervisor:
                self.add(f"{supervisor} --> {id}")

    def agent(self, agent: Any, *lines: str) -> str:
        if agents_in(agent) or isinstance(agent, Flow):
            return self.box(agent, *lines)
        effects = {tool.name: tool.writes for tool in agent.card.tools}
        for part in agent.parts():
            effects |= getattr(part, "effects", {})  # of an MCP server or an OpenAPI file
        tools = (f"{name} - {'write' if writes else 'read'}" for name, writes in effects.items())
        return self.node("[{}]", *lines, *tools)

    def steps(self, group: Group) -> None:
        ids = {name: self.step(step) for name, step in group.steps.items()}
        for name, step in group.steps.items():
            for before in group.after[name]:
                self.add(f"{ids[before]} --> {ids[name]}")
            if step.until:
                label = _label(f"until {step.until.source}", f"at most {step.at_most} times")
                self.add(f"{ids[name]} -.->|{label}| {ids[name]}")

    def step(self, step: Step) -> str:
        lines = [step.name, f"when {step.when.source}" if step.when else ""]
        lines += [f"for each of {step.each.source}"] if step.each else []
        if step.group:
            return self.box(step.group, *lines)
        return self.agent(step.agent, *lines) if step.agent else self.node("([{}])", *lines)


def agents_in(whole: Any) -> Sequence[Any]:
    """The agents directly inside a team or an agent, each once."""
    parts = whole.workers.values() if isinstance(whole, Team) else whole.parts()
    return list({id(part): part for part in parts if hasattr(part, "card")}.values())
