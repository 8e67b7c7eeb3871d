"""List a team as functions, since a small model matches a request to a tool better than to a worker."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from multiagent.records.scene import Card, ToolSpec
from multiagent.records.text import words

MAX_LISTED_TOOLS = 24  # in the team; above this, each worker is one function, so that the prompt stays short
MAX_NAME_WORDS = 8


@dataclass(frozen=True, slots=True)
class Route:
    function: ToolSpec  # without parameters
    worker: str


def build_routes(cards: Sequence[Card], reserved_names: Sequence[str]) -> list[Route]:
    """Return a route for each tool that only one worker has, and for each worker that has any other tool, or none."""
    tools = [tool for card in cards for tool in card.tools]
    name_counts = Counter([*(tool.name for tool in tools), *(card.name for card in cards), *reserved_names])
    description_counts = Counter(tool.description for tool in tools)
    routes: dict[str, Route] = {}
    for card in cards:
        listed_count = 0
        for tool in card.tools if len(tools) <= MAX_LISTED_TOOLS else ():
            name = tool.name
            if name_counts[name] > 1:  # two tools with one name differ by their descriptions
                name = "_".join(words(tool.description)[:MAX_NAME_WORDS]) * (description_counts[tool.description] == 1)
            if name and name not in routes and (name == tool.name or name not in name_counts):
                routes[name] = Route(ToolSpec(name, f"{tool.description} ({card.description})", {}), card.name)
                listed_count += 1
        if not listed_count or listed_count < len(card.tools):
            name = f"{card.name}_department" if card.name in reserved_names else card.name
            routes[name] = Route(ToolSpec(name, card.description, {}), card.name)
    return list(routes.values())
