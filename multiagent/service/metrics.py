"""Prometheus metrics, from a team's events. No label holds anything that a customer or a model wrote."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from multiagent.records.events import Done, Event, Thought
from multiagent.records.results import Status
from multiagent.service.views import outcome
from multiagent.store import Lease
from multiagent.team import Team

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
ROUNDS = (1, 2, 3, 4, 6, 8, 12, 20, 40)
TOKENS = (250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 64_000, 128_000)
QUEUE = (
    ("queue_depth", "Jobs that wait to start"),
    ("queue_oldest_seconds", "How long the first of them has waited"),
    ("jobs_running", "Jobs that have started and not ended"),
)


@dataclass(slots=True)
class _Turn:
    started: float
    models: dict[str, str]  # by the call's path
    spoke: bool = False
    rounds: int = 0
    tokens: int = 0


class Metrics:
    """Subscribes itself to the team. With no `registry` it has its own, so that two teams do not collide."""

    def __init__(self, team: Team, registry: CollectorRegistry | None = None) -> None:
        if registry is None:
            ProcessCollector(registry=(registry := CollectorRegistry()))
        self._registry, self._turns = registry, dict[int, _Turn]()
        counter = partial(Counter, namespace="multiagent", registry=registry)
        histogram = partial(Histogram, namespace="multiagent", registry=registry)
        self._first = histogram("first_token_seconds", "From a turn's start to its first text", buckets=SECONDS)
        self._seconds = histogram("turn_seconds", "From a turn's start to its reply", buckets=SECONDS)
        self._rounds = histogram("turn_rounds", "Model calls in a turn", buckets=ROUNDS)
        self._size = histogram("turn_tokens", "Tokens in a turn", buckets=TOKENS)
        self._outcomes = counter("turns", "Turns, by how they ended", ["status"])
        self._calls = counter("model_calls", "Model calls, by how they ended", ["model", "outcome"])
        self._tokens = counter("tokens", "Tokens that models reported", ["model", "kind"])
        self._cost = counter("cost_dollars", "Cost of models whose price is known", ["model"])
        self._tools = counter("tool_calls", "Tool calls, by how they ended", ["worker", "tool", "outcome"])
        self._waits = counter("inbox_items", "Approvals, doubts and escalations opened", ["kind"])
        self._gauges: list[Gauge] = []  # made when first set, or a worker would report an empty queue
        # A counter that first appears at 1 shows no increase, and its alert would miss the first case.
        for status in Status:
            self._outcomes.labels(status.value)
        for kind in ("approval", "doubt", "escalation"):
            self._waits.labels(kind)
        team.subscribers.append(self._hear)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def queue(self, jobs: Iterable[tuple[str, float]]) -> None:
        """Set the gauges from each unfinished job's state and time of acceptance."""
        unfinished = list(jobs)
        queued = [at for state, at in unfinished if state == "queued"]
        self._gauges = self._gauges or [Gauge(*each, namespace="multiagent", registry=self._registry) for each in QUEUE]
        values = (len(queued), time.time() - min(queued) if queued else 0, len(unfinished) - len(queued))
        for gauge, value in zip(self._gauges, values, strict=True):
            gauge.set(value)

    def _hear(self, lease: Lease, event: Event) -> None:
        if event.type in ("message", "resumed"):
            self._turns[lease.row] = _Turn(event.at, {})
        elif event.type == "waiting":
            self._waits.labels(event.item.kind).inc()
        elif not (turn := self._turns.get(lease.row)):
            return
        elif event.type == "delta":
            self._spoke(turn, time.time())
        elif event.type == "thinking":
            turn.models[event.path] = event.model
        elif event.type == "thought" and event.path in turn.models:
            self._thought(turn, turn.models.pop(event.path), event)
        elif event.type == "tool_end":
            call = event.call
            tool = "" if call.outcome == "refused" else call.tool  # it may be a name that a model made up
            self._tools.labels(call.worker, tool, call.outcome).inc()
        elif event.type == "cancelled":
            del self._turns[lease.row]
        elif event.type == "done":
            self._ended(self._turns.pop(lease.row), event)

    def _spoke(self, turn: _Turn, at: float) -> None:
        if not turn.spoke:
            turn.spoke = True
            self._first.observe(at - turn.started)

    def _thought(self, turn: _Turn, model: str, event: Thought) -> None:
        turn.rounds, turn.tokens = turn.rounds + 1, turn.tokens + event.spent.tokens
        self._calls.labels(model, event.fault or "ok").inc()
        self._cost.labels(model).inc(event.spent.cost or 0)
        if event.completion:
            usage = event.completion.usage
            self._tokens.labels(model, "input").inc(usage.input_tokens)
            self._tokens.labels(model, "output").inc(usage.output_tokens)

    def _ended(self, turn: _Turn, event: Done) -> None:
        self._spoke(turn, event.at)
        self._seconds.observe(event.at - turn.started)
        self._rounds.observe(turn.rounds)
        self._size.observe(turn.tokens)
        self._outcomes.labels(outcome(event.result)).inc()
