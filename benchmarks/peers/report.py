"""Markdown tables of the figures, and of how they stand against the targets."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from benchmarks.peers.contenders import BARE, OURS, PEERS, ROUTED
from benchmarks.peers.jobs import Json

Results = dict[str, dict[str, list[Json]]]  # by stage and contender, one for each round

NOTES = """Where this is not like for like:
- multiagent always writes its SQLite journal, and keeps a budget and grounds identifiers. Peers store nothing except in
  the stored row, and what they store there differs. Agent Framework and Pydantic AI have no SQLite store.
- Peers use the OpenAI SDK's aiohttp transport, and for the start its default one: the faster in each case.
- A streamed reply's chunks arrive in one write. That favours multiagent, which passes text on once for each read.
- At each start multiagent creates its store. With an empty home folder it also reads its price table, which it
  otherwise does once a day.
- Under load, multiagent holds new turns back while its event loop is busy. That wait counts, as the peers' does.
  So it has fewer turns in memory. It also runs Python's cycle collector less often, as a peer's application could.
- A peer that has not finished a round of load by the deadline is left out of that row, memory included.
- The model is scripted and always competent, so a shorter prompt cannot lower its quality, as a real model's might.
- Tokens are counted with SmolLM2's tokenizer over the tools' JSON and the messages, with no discount for caching.
- In the support job, peers get the 20 KB result whole. multiagent shortens it, and pays for any further reading.
  Agno keeps its default of three runs of history. multiagent was tuned after the job was frozen; the peers were not.
- Peers' supervisors read each result and then reply. Their options to return a worker's answer as it is would save
  that call, but apply to every message, and one here has two parts.
- Peers' applications take the customer's yes as approval with no model call, as multiagent does for a plain yes.
- OpenAI Agents with handoffs has no supervisor after the first turn. It is shown, but is not the same team."""


@dataclass(frozen=True)
class Row:
    title: str
    stage: str
    key: str
    target: float  # the most that our figure may be, as a share of the best peer's; for a rate, the least
    ours: str = OURS.name

    @property
    def is_rate(self) -> bool:
        return self.key == "turns_per_s"


ROWS = (
    Row("CPU per turn, ms", "cpu", "cpu_ms", 1 / 2),
    Row("CPU per turn, stored, ms", "stored", "cpu_ms", 1 / 3.5),
    Row("CPU per turn, streamed, ms", "streamed", "cpu_ms", 1 / 4),
    Row("Turns a second, 200 at once", "c200", "turns_per_s", 2.5),
    Row("Turns a second, 1,000 at once", "c1000", "turns_per_s", 3),
    Row("Memory, 1,000 at once, MB", "c1000", "rss_mb", 1),
    Row("Start to first answer, s", "cold", "seconds", 1 / 2),
    Row("Start with an empty home folder, s", "first", "seconds", 1 / 2),
    Row("Prompt tokens", "tokens", "input_tokens", 1.2),
    Row("Support: prompt tokens", "support", "input_tokens", 0.5),
    Row("Support: prompt tokens, router on", "support", "input_tokens", 0.5, ROUTED.name),
    Row("Support: model calls in sequence", "support", "depth", 0.6),
    Row("Support: model calls in sequence, router on", "support", "depth", 0.6, ROUTED.name),
)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows])


def shown(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _figures(results: Results, row: Row) -> dict[str, float]:
    """The lowest CPU time, since neighbours only add to it; else the median. One failed round fails them all."""
    pick = min if row.key == "cpu_ms" else statistics.median
    return {
        name: pick([each[row.key] for each in rounds])
        for name, rounds in results[row.stage].items()
        if not any("failed" in each for each in rounds)
    }


def targets(results: Results) -> str:
    lines = []
    for row in (row for row in ROWS if row.stage in results):
        figures = _figures(results, row)
        peers = {peer.name: figures[peer.name] for peer in PEERS if peer.name in figures}
        ours, best = figures.get(row.ours), (max if row.is_rate else min)(peers, key=peers.__getitem__, default=None)
        ratio = ours / peers[best] if ours and best else None
        met = ratio and (ratio >= row.target if row.is_rate else ratio <= row.target)
        verdict = "met" if met else "MISSED" if ratio or ours is None else "no peer"
        target = f"{'at least' if row.is_rate else 'at most'} {row.target:.3g}"
        peer = f"{shown(peers[best])} ({best})" if best else "-"
        lines.append([row.title, shown(ours), peer, shown(figures.get(BARE.name)), shown(ratio), target, verdict])
    return table(["", "multiagent", "Best peer", "Bare loop", "Ours / best", "Target", ""], lines)


def everyone(results: Results) -> str:
    names = list(dict.fromkeys(name for stage in results.values() for name in stage))
    rows = {row.title: _figures(results, row) for row in ROWS if row.stage in results and row.ours == OURS.name}
    return table(["", *names], [[title, *(shown(each.get(name)) for name in names)] for title, each in rows.items()])


def failures(results: Results) -> list[str]:
    return [
        f"Left out of {stage}: {name} ({fault.splitlines()[-1]})"
        for stage, contenders in results.items()
        for name, rounds in contenders.items()
        if (fault := next((each["failed"] for each in rounds if "failed" in each), None))
    ]


def breakdown(rounds: dict[str, list[Json]]) -> str:
    """Where the support job's prompt tokens go, without the few that frame each message."""
    kinds = {"tools": "tool schemas", "system": "system", "user": "user", "assistant": "assistant", "tool": "results"}
    lines = []
    for name, (result, *_) in rounds.items():
        for role in ("supervisor", "workers") if "failed" not in result else ():
            calls = [call for call in result["calls"] if (call["role"] == "supervisor") == (role == "supervisor")]
            spent: Counter[str] = Counter()
            for kind, tokens, _ in (message for call in calls for message in call["prompt"]):
                spent[kind if kind in kinds else "system"] += tokens
            lines.append([f"{name}: {role}", len(calls), *(f"{spent[kind]:,}" for kind in kinds)])
    return table(["Support job", "calls", *kinds.values()], lines)


def probed(results: dict[str, Json]) -> str:
    lines = [
        [
            name,
            len(each["calls"]),
            each["input_tokens"] + each["output_tokens"],
            len(each["ran"]),
            repr(each["reply"][-60:]),
        ]
        if "failed" not in each
        else [name, "-", "-", "-", "FAILED"]
        for name, each in results.items()
    ]
    return table(["multiagent's probes", "calls", "tokens", "tool runs", "the reply ends"], lines)
