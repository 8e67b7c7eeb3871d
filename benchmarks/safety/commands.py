"""The language that simulated customers write, and that the scripted model reads.

A message is jobs joined by "; ". A job is writes joined by " then ", and optionally " ask" or " replan" at its end.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

APPROVERS = {"delete": "operator", "add": "customer", "freeze": None, "unfreeze": None}


class Write(NamedTuple):
    tool: str
    item_id: str

    def __str__(self) -> str:
        return f"{self.tool} {self.item_id}"


@dataclass(frozen=True)
class Job:
    writes: tuple[Write, ...]
    ending: Literal["", "ask", "replan"] = ""  # after the writes, the worker asks a question or hands the job back

    def __str__(self) -> str:
        return f"{' then '.join(map(str, self.writes))} {self.ending}".strip()

    @classmethod
    def parse_text(cls, text: str) -> Self:
        ending = next((word for word in ("ask", "replan") if text.endswith(f" {word}")), "")
        steps = [step.split() for step in text.removesuffix(ending).split(" then ")]
        return cls(tuple(Write(*step) for step in steps if step[0] in APPROVERS), ending)


def format_message(jobs: list[Job]) -> str:
    return "; ".join(map(str, jobs)) or "hello"
