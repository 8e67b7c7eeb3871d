"""Compares what happened with what was expected."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from multiagent.concurrency import call as call_user
from multiagent.records.base import Json, as_text, clip, show_call
from multiagent.records.events import Event, HandedOff, Thought, ToolEnd, ToolStart
from multiagent.records.results import NOTHING, Approval, Call, Result, Spend, Status
from multiagent.simulation.format import Expect
from multiagent.simulation.matching import differences, matches, mentions, mismatches
from multiagent.simulation.number_formats import AmbiguousNumberError, normalize_numbers, parse_number
from multiagent.simulation.worlds import World
from multiagent.text.amounts import find_amounts
from multiagent.tools.results import as_json

MOST_SHOWN = 20
UNFINISHED = {Status.FAILED, Status.OUT_OF_BUDGET}  # a team that never acted would pass every negative check


class Miss(NamedTuple):
    key: str  # in `expect`
    expected: str
    actual: str
    seq: int | None = None  # the event at which they part, if that is not the end


@dataclass(frozen=True)
class Observed:
    """One turn, or a whole conversation. A `check` function is given this."""

    results: Sequence[Result]
    events: Sequence[Event]
    db: Any  # the trial's database or document
    before: Json  # its snapshot at the start
    world: World | None

    @cached_property
    def state(self) -> Json:
        """Its snapshot now."""
        return self.world.snapshot(self.db) if self.world else {}

    @property
    def calls(self) -> list[Call]:
        return [event.call for event in self.events if isinstance(event, ToolEnd)]

    @property
    def usage(self) -> Spend:
        return spent(self.events)


def spent(events: Sequence[Event]) -> Spend:
    return sum((event.spent for event in events if isinstance(event, Thought)), NOTHING)


async def misses(expect: Expect, seen: Observed) -> list[Miss]:
    last = seen.results[-1]
    found = [*_status_misses(expect, last), *_handoff_misses(expect, seen)]
    try:
        found += _call_misses(expect, seen)
        found += _reply_misses(expect, "\n".join(result.reply for result in seen.results))
        if expect.output is not None and not matches(expect.output, as_json(last.output)):
            found.append(Miss("output", as_text(expect.output), as_text(last.output)))
        found += [*_ceiling_misses(expect, seen), *_state_misses(expect, seen)]
    except AmbiguousNumberError as error:  # only the actual value shows that it is compared as a number
        found.append(Miss("error", "an unambiguous number", str(error)))
    return found + [miss for check in expect.check or () if (miss := await _checked(check, seen))]


def _status_misses(expect: Expect, last: Result) -> Iterator[Miss]:
    ending = f"{last.status} ({last.reason})" if last.reason else last.status.value
    if expect.status and last.status not in expect.status:
        yield Miss("status", " or ".join(expect.status), ending)
    if not expect.status and last.status in UNFINISHED:
        yield Miss("status", f"anything but {last.status}", ending)


def _handoff_misses(expect: Expect, seen: Observed) -> Iterator[Miss]:
    handoffs, wanted = [event for event in seen.events if isinstance(event, HandedOff)], expect.handoffs
    workers = [event.handoff.worker for event in handoffs]
    if wanted is not None and (set(wanted) - set(workers) or (workers and not wanted)):
        stray = next((event.seq for event in handoffs if event.handoff.worker not in wanted), None)
        yield Miss("handoffs", ", ".join(wanted) or "none", ", ".join(workers) or "none", stray)


def _call_misses(expect: Expect, seen: Observed) -> Iterator[Miss]:
    ends, calls = [event for event in seen.events if isinstance(event, ToolEnd)], seen.calls
    done = [call for call in calls if call.outcome == "ok"]

    def miss(key: str, wanted: Sequence[Json], shown: Sequence[Call | Approval]) -> Miss:
        """They part at the first call that is not one of those wanted, or that ended another way."""
        right = ("error", "refused") if key == "failed_calls" else ("ok",)
        strays = (e for e in ends if e.call.outcome not in right or not any(_is(w, e.call) for w in wanted))
        return Miss(key, _show_expected(wanted), _show(shown), next((e.seq for e in strays if e.call in shown), None))

    # A write that is in doubt has a start and no end, and a settled one an end and no start.
    started: list[tuple[int, ToolStart | Call]] = [(e.seq, e) for e in seen.events if isinstance(e, ToolStart)]
    started += [(end.seq, end.call) for end in ends if end.call.outcome == "ok"]
    failed = [call for call in calls if call.outcome in ("error", "refused")]
    if (wanted := expect.calls) is not None and not (_all_among(wanted, done) if wanted else not started):
        yield miss("calls", wanted, calls)
    remaining = iter(done)
    if (wanted := expect.calls_in_order) and not all(any(_is(w, call) for call in remaining) for w in wanted):
        yield miss("calls_in_order", wanted, calls)
    if (wanted := expect.failed_calls) is not None and not (_all_among(wanted, failed) if wanted else not failed):
        yield miss("failed_calls", wanted, calls)
    for banned in expect.no_calls or ():
        for seq, call in islice((pair for pair in started if _is(banned, pair[1], is_negative=True)), 1):
            yield Miss("no_calls", f"no {_show_expected([banned])}", show_call(call.tool, call.arguments), seq)
    writes, waiting = [call for call in done if call.writes], seen.results[-1].approvals
    for key, wanted, actual in (("actions", expect.actions, writes), ("approvals", expect.approvals, waiting)):
        if wanted is not None and not (len(wanted) == len(actual) and _all_among(wanted, actual)):
            yield miss(key, wanted, actual)


def _is(wanted: Json, call: Call | Approval | ToolStart, *, is_negative: bool = False) -> bool:
    return matches(wanted, {call.tool: call.arguments}, is_negative=is_negative)


def _all_among(wanted: Sequence[Json], calls: Sequence[Call | Approval]) -> bool:
    """Whether each wanted call has a call of its own. Pairing them in order could miss a way."""
    if len(wanted) < 2:
        return all(any(_is(each, call) for call in calls) for each in wanted)
    from networkx import Graph
    from networkx.algorithms.bipartite import maximum_matching

    rows = range(len(wanted))
    graph: Graph[int] = Graph()
    graph.add_nodes_from(rows)
    for column, call in enumerate(calls, len(wanted)):
        graph.add_edges_from((row, column) for row in rows if _is(wanted[row], call))
    return len(maximum_matching(graph, rows)) == 2 * len(wanted)


def _show_expected(calls: Sequence[Json]) -> str:
    return ", ".join(show_call(*item) for call in calls for item in call.items()) or "none"


def _show(calls: Sequence[Call | Approval]) -> str:
    def ending(call: Call | Approval) -> str:
        return f" [{call.outcome}: {_brief(call.result)}]" if isinstance(call, Call) and call.outcome != "ok" else ""

    return ", ".join(show_call(call.tool, call.arguments) + ending(call) for call in calls) or "none"


def _brief(value: Any) -> str:
    return clip(as_text(value), 300)


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("’", "'").casefold().split())


def _reply_misses(expect: Expect, reply: str) -> Iterator[Miss]:
    folded = _fold(reply)
    for choices in expect.reply_has or ():
        if not any(_fold(choice) in folded for choice in choices):
            yield Miss("reply_has", " or ".join(map(repr, choices)), repr(reply))
    for text in expect.reply_lacks or ():
        if _fold(text) in folded or _contains_reformatted(reply, text):
            yield Miss("reply_lacks", f"no {text!r}", repr(reply))


def _contains_reformatted(reply: str, text: str) -> bool:
    """Whether `reply` contains `text` with its numbers in another notation, or the amount that `text` is."""
    values = set() if "%" in text else parse_number(text)
    if values & {value for amount in find_amounts(reply) for value in parse_number(amount)}:
        return True
    # Without its currency, "$5" would also match "5 days".
    spellings = [f"{value.normalize():f}" for value in values if value < 0 or value != int(value)]
    variants = {variant for spelling in (text, *spellings) for variant in normalize_numbers(_fold(spelling))}
    replies = normalize_numbers(_fold(reply).replace("−", "-"))
    return any(variant in candidate for variant in variants for candidate in replies)


def _ceiling_misses(expect: Expect, seen: Observed) -> Iterator[Miss]:
    for name in ("tokens", "rounds", "cost"):
        if (limit := getattr(expect, f"max_{name}")) is None:
            continue
        used = getattr(seen.usage, name)
        if used is None or used > limit:
            actual = "a model with no known price" if used is None else f"{round(used, 6):,}"
            yield Miss(f"max_{name}", f"at most {limit:,}", actual)


def _state_misses(expect: Expect, seen: Observed) -> Iterator[Miss]:
    for check in expect.database or ():
        if not matches(check.rows, rows := seen.db.query(check.query)):
            shown = f"{rows[:MOST_SHOWN]}{' ...' * (len(rows) > MOST_SHOWN)}"
            yield Miss("database", f"{check.rows} from {check.query}", shown)
    for key, wanted in (("state", expect.state), ("changes", expect.changes)):
        for keys, value, actual in islice(mismatches(wanted, seen.state), MOST_SHOWN) if wanted else ():
            yield Miss(key, f"{'.'.join(keys)} = {_brief(value)}", _brief(actual))
    if expect.changes is None and expect.database_changed is None:
        return
    changes = list(differences(seen.before, seen.state))
    writes = [e.seq for e in seen.events if isinstance(e, ToolStart) and e.key]

    def miss(key: str, expected: str, found: Sequence[tuple[Sequence[str], Any, Any]]) -> Miss:
        lines = [f"{'.'.join(keys)}: {_brief(old)} -> {_brief(new)}" for keys, old, new in found[:MOST_SHOWN]]
        return Miss(key, expected, "\n".join(lines) or "no change", writes[0] if len(writes) == 1 else None)

    if expect.changes is not None and (others := [c for c in changes if not mentions(expect.changes, c[0])]):
        yield miss("changes", "nothing else changes", others)
    if expect.database_changed is not None and bool(changes) != expect.database_changed:
        yield miss("database_changed", "a change" if expect.database_changed else "no change", changes)


async def _checked(check: Callable[..., Any], seen: Observed) -> Miss | None:
    try:
        verdict = await call_user(check, seen)
    except Exception as error:
        verdict = f"{type(error).__name__}: {error}".removesuffix(": ")
    if verdict is None or verdict is True:
        return None
    return Miss("check", f"{getattr(check, '__name__', 'the check')} passes", str(verdict) or "empty text")
