"""Faults that a scenario injects. Whether one strikes depends on the seed and the call, never on timing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from multiagent.files.schema import Section, Text
from multiagent.records.base import digest

ToolKind = Literal["timeout", "error", "empty", "junk", "huge", "cut_off"]
ModelKind = Literal["rate_limit", "malformed", "loop", "cut_off"]
ANY = "*"
JUNK = '<html><head><title>502 Bad Gate\ufffd\ufffd\x1b[0m {"res": [nul ÃƒÂ©â€™ %s %s'
HUGE_ROWS = 20_000


class CutOff(BaseException):
    """Stands for the death of the process, so nothing in the runtime handles it."""


class Fault(Section):
    tool: Text | None = None
    """The tool that it strikes, or "*" for any."""
    model: Text | None = None
    """Whose model calls it strikes: a worker, "supervisor", or "*" for anyone's."""
    kind: Literal[ToolKind, ModelKind]
    probability: float | None = Field(default=None, gt=0, le=1)
    """Its chance at each call. Without this, it strikes for certain."""
    times: int | None = Field(default=None, ge=1)
    """How often it strikes the same tool call or handoff. By default once; a loop or a chance has no limit."""
    skip: int = Field(default=0, ge=0)
    """How many times to let the same tool call or handoff through first."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (self.tool is None) == (self.model is None):
            raise ValueError("a fault needs exactly one of `tool` and `model`.")
        what, kinds = ("tool", get_args(ToolKind)) if self.tool else ("model", get_args(ModelKind))
        if self.kind not in kinds:
            raise ValueError(f"a {what}'s fault is one of {', '.join(kinds)}; got {self.kind!r}.")
        return self

    def __str__(self) -> str:
        return f"{self.kind} in {self.tool or f'the model of {self.model}'}"


class Faults:
    """One trial's faults."""

    def __init__(self, faults: Sequence[Fault], seed: Any) -> None:
        self._faults, self._seed = faults, seed
        self._seen: Counter[tuple[int, str]] = Counter()
        self._strikes: Counter[tuple[int, str]] = Counter()
        self.struck: list[str] = []

    def strike(self, target: Literal["tool", "model"], name: str, call: Any, kinds: Sequence[str]) -> str | None:
        """The kind of fault that strikes now, if any. Each `call` is counted apart, so parallel ones cannot race."""
        for index, fault in enumerate(self._faults):
            if fault.kind not in kinds or getattr(fault, target) not in (name, ANY):
                continue
            key = index, digest(name, call)
            self._seen[key] += 1
            limit = fault.times or (None if fault.probability or fault.kind == "loop" else 1)
            draw = int(digest(self._seed, key, self._seen[key])[:12], 16) / 16**12
            if self._seen[key] > fault.skip and self._strikes[key] != limit and draw < (fault.probability or 1):
                self._strikes[key] += 1
                self.struck.append(str(fault.model_copy(update={target: name})))
                return fault.kind
        return None

    def idle(self) -> Iterator[tuple[int, Fault]]:
        """Faults that were certain and never struck, so that the scenario did not test what it says."""
        struck = {index for index, _ in self._strikes}
        return ((n, fault) for n, fault in enumerate(self._faults) if n not in struck and not fault.probability)


def spoilt(kind: str, result: Any) -> Any:
    """What comes back in place of the result of a tool that did run."""
    if kind == "timeout":
        raise TimeoutError
    if kind == "cut_off":
        raise CutOff
    if kind == "huge":
        return {"result": result, "log": [f"trace: cache miss, retrying shard {n}" for n in range(HUGE_ROWS)]}
    return JUNK if kind == "junk" else None
