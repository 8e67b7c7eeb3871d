"""Lays a plan out from left to right. A nested team or a flow is a box that holds its own plan."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from multiagent.records.handoffs import Handoff

WIDTH, HEIGHT = 196, 58  # of a handoff's label
LEAD_WIDTH = 132
ACROSS, DOWN, PADDING = 40, 12, 10


@dataclass(slots=True)
class Box:
    id: str
    after: Sequence[str] = ()
    inner: list[Box] = field(default_factory=list)
    arrows: list[str] = field(default_factory=list)  # SVG paths between the inner boxes
    x: int = 0  # within the box that holds it
    y: int = 0
    width: int = WIDTH
    height: int = HEIGHT


def ancestors(path: str) -> Iterator[str]:
    """Nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def lay_out(handoffs: Sequence[Handoff]) -> Box:
    """The outer box. Its first inner one has an empty id, and stands for whoever made the plan."""
    plan = Box("", inner=[Box("", width=LEAD_WIDTH)])
    boxes: dict[str, Box] = {}
    for handoff in handoffs:
        parent = next((boxes[path] for path in ancestors(handoff.id) if path in boxes), plan)
        boxes[handoff.id] = Box(handoff.id, handoff.depends_on or [""])
        parent.inner.append(boxes[handoff.id])
    _arrange(plan, top=0, padding=0)
    return plan


def _arrange(box: Box, top: int, padding: int) -> None:
    siblings = {inner.id: inner for inner in box.inner}
    depths: dict[str, int] = {}
    columns: dict[int, list[Box]] = defaultdict(list)
    for inner in box.inner:  # in the order that they started, so each comes after those that it needs
        if inner.inner:
            _arrange(inner, HEIGHT, PADDING)
        inner.after = [id for id in inner.after if id in depths]
        depths[inner.id] = max((depths[id] + 1 for id in inner.after), default=0)
        columns[depths[inner.id]].append(inner)
    x, bottom = padding, top
    for column in columns.values():
        y = top
        for inner in column:
            inner.x, inner.y = x, y
            y += inner.height + DOWN
        x, bottom = x + max(inner.width for inner in column) + ACROSS, max(bottom, y - DOWN)
    box.width, box.height = x - ACROSS + padding, bottom + padding
    box.arrows = [_arrow(siblings[id], inner) for inner in box.inner for id in inner.after]


def _arrow(start: Box, end: Box) -> str:
    """One that skips a column runs in the gap under its row, so as not to seem to come from the box that it passes."""
    x, y, to_x, to_y = start.x + start.width, start.y + HEIGHT // 2, end.x, end.y + HEIGHT // 2
    path, half = f"M{x},{y}", ACROSS // 2
    if to_x - x > WIDTH + ACROSS:
        low = y + (HEIGHT + DOWN) // 2
        path, y = f"{path}C{x + half},{y},{x + half},{low},{x + ACROSS},{low}", low
    bend = f"H{to_x - ACROSS}C{to_x - half},{y},{to_x - half - 6},{to_y},{to_x - 6},{to_y}"
    return f"{path}{bend}h5m-5,-4l5,4l-5,4"
