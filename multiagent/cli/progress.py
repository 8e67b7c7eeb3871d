"""The live view of a turn: its plan, each worker's progress, the budget and the reply so far."""

import time
from dataclasses import dataclass, field

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from multiagent.budget import Budget
from multiagent.cli.output import one_line
from multiagent.records import events
from multiagent.records.base import as_text, show_call
from multiagent.records.handoffs import Handoff
from multiagent.records.results import Spend
from multiagent.records.text import visible

MARKS = {
    "done": ("✓", "green"),
    "answered": ("✓", "green"),
    "needs_input": ("?", "yellow"),
    "needs_approval": ("?", "yellow"),
}


def plain(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


@dataclass
class Row:
    worker: str
    goal: str
    after: tuple[str, ...] = ()
    status: str = "waiting"
    calls: list[str] = field(default_factory=list)


class Progress:
    def __init__(self, console: Console, budget: Budget) -> None:
        self.budget = budget
        self.spinner = Spinner("dots", style="cyan")
        self.restart()
        self.live = Live(self, console=console, transient=True, refresh_per_second=8)

    def __call__(self, event: events.Event) -> None:
        self.update(event)
        if isinstance(event, events.Done):
            self.live.stop()
        else:
            self.live.start()  # not before the first event: a model's download draws its own progress bar

    def leave_plan(self) -> None:
        """Print the finished plan, to stay on the screen."""
        self.live.console.print(self.plan(), soft_wrap=False)

    def restart(self) -> None:
        self.rows: dict[str, Row] = {}
        self.reply = self.thinker = ""
        self.spent = Spend()
        self.started = time.monotonic()

    def update(self, event: events.Event) -> None:
        match event:
            case events.Said() | events.Resumed():
                self.restart()
            case events.HandedOff(handoff=handoff):
                self.add(handoff)
            case events.Thinking(agent=agent):
                if row := self.find(event.path, agent):
                    row.status = "working"
                else:
                    self.thinker = agent
            case events.ToolStart():
                self.row(event.path, event.worker).calls.append(show_call(event.tool, event.arguments))
            case events.ToolEnd(call=call):
                calls = self.row(event.path, call.worker).calls
                if (shown := show_call(call.tool, call.arguments)) in calls:
                    calls.remove(shown)
                calls.append(f"{shown} → {as_text(call.result)}")
            case events.Reported():
                self.row(event.path, event.worker).status = event.report.status
            case events.Thought(total=total):
                self.spent, self.thinker = total, ""
            case events.Delta(text=text):
                self.reply += text
            case events.Reset(text=text):
                self.reply = text
            case events.Done(result=result):
                self.spent, self.reply, self.thinker = result.usage, "", ""
                for row in self.rows.values():
                    row.status = result.status if row.status in ("working", "waiting") else row.status

    def add(self, handoff: Handoff) -> None:
        after = tuple(self.rows[id].worker for id in handoff.depends_on if id in self.rows)
        self.rows[handoff.id] = Row(handoff.worker, handoff.goal, after)

    def find(self, path: str, worker: str) -> Row | None:
        """The row of the innermost handoff that holds this path, or else one kept under the worker's name."""
        parts = path.split("/")
        keys = ["/".join(parts[:end]) for end in range(len(parts), 0, -1)]
        return next((self.rows[key] for key in (*keys, worker) if key in self.rows), None)

    def row(self, path: str, worker: str) -> Row:
        """A worker that got its handoff before a pause has no row yet."""
        return self.find(path, worker) or self.rows.setdefault(worker, Row(worker, "carrying on", status="working"))

    def plan(self) -> RenderableType:
        table = Table.grid(padding=(0, 1), expand=True)
        table.add_column(width=1)
        table.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
        for row in list(self.rows.values()):  # drawn from another thread
            idle = ("·", "dim") if row.status == "waiting" else MARKS.get(row.status, ("✗", "red"))
            after = f" after {', '.join(row.after)}" if row.after else ""
            state = "" if row.status in ("working", "done") else f" ({row.status.replace('_', ' ')})"
            title = plain(row.worker, "bold") + plain(f"{after}{state}: {one_line(row.goal)}", "not bold")
            table.add_row(self.spinner if row.status == "working" else Text(*idle), title)
            for call in row.calls[-4:]:
                table.add_row("", plain(f"  {one_line(call)}", "dim"))
        if self.thinker:
            table.add_row(self.spinner, plain(self.thinker, "bold"))
        table.add_row("", Text(self.gauge(), "dim"))
        return table

    def gauge(self) -> str:
        spent, budget = self.spent, self.budget
        amounts = [
            (spent.tokens, budget.tokens, "tokens"),
            (spent.rounds, budget.rounds, "rounds"),
            (time.monotonic() - self.started, budget.seconds, "s"),
        ]
        parts = [f"{used:,.0f}{f'/{limit:,.0f}' if limit else ''} {unit}" for used, limit, unit in amounts]
        if spent.cost:
            parts.append(f"${spent.cost:.4f}" + (f"/${budget.cost:g}" if budget.cost else ""))
        return " · ".join(parts)

    def __rich__(self) -> RenderableType:
        return Group(self.plan(), plain(self.reply)) if self.reply else self.plan()
