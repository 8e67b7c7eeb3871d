"""All that the commands print. Text from customers, models, tools and files is never markup or a control code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from multiagent.records.base import as_text
from multiagent.records.errors import AccessError, ConfigError, MultiagentError, StateError
from multiagent.records.text import visible

if TYPE_CHECKING:
    from rich.console import Console

    from multiagent.budget import Budget
    from multiagent.cli.progress import Progress

FAILED, BAD_INPUT = 1, 2
Part = str | tuple[str, str]  # text, or text and its style


def one_line(value: Any) -> str:
    """For a field in a list, where a line break could pass for another entry."""
    return " ".join(as_text(value).split())


class Stream:
    """A terminal is drawn with rich. A pipe gets plain text, tabs included, and does not wait for that import."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.console: Console | None = None
        if file.isatty():
            from rich import console

            self.console = console.Console(file=file, soft_wrap=True)

    def line(self, *parts: Part) -> None:
        styled = [(visible(part), "") if isinstance(part, str) else (visible(part[0]), part[1]) for part in parts]
        if self.console:
            from rich.text import Text

            self.console.print(Text.assemble(*styled))
        else:
            print("".join(text for text, _ in styled), file=self._file, flush=True)


class Output:
    """Results go to standard output; progress and notes to standard error."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        results, self.notes = Stream(sys.stdout), Stream(sys.stderr)
        self.print = results.line
        self.live = self.notes.console if results.console and not as_json else None

    def note(self, text: str, style: str = "dim") -> None:
        self.notes.line((text, style))

    def json(self, value: Any) -> None:
        self.print(as_text(value))

    @contextmanager
    def watching(self, budget: Budget) -> Iterator[Progress | None]:
        """The live view of a turn, or None if this is no terminal."""
        if not self.live:
            yield None
            return
        from multiagent.cli.progress import Progress

        progress = Progress(self.live, budget)
        try:
            yield progress
        finally:
            progress.live.stop()


def complain(error: Exception) -> int:
    """Print an error without a traceback, and give its exit code."""
    text = str(error)
    if not isinstance(error, MultiagentError):
        text = f"{type(error).__name__}: {text}\nSet MULTIAGENT_DEBUG=1 to see where."
    Output().note(text, "red")
    return BAD_INPUT if isinstance(error, ConfigError | StateError | AccessError) else FAILED
