"""The router and the cache on public data: CLINC150 (Larson et al., 2019) and Banking77 (Casanueva et al., 2020).

`--tuning` asks the queries that the thresholds were set on, all from the training parts. Without it, the queries are
CLINC150's validation part and Banking77 rows that tuning never saw, and the examples are drawn afresh.
"""

import argparse
import asyncio
import csv
import json
import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from multiagent.agents.gist import gist, plain
from multiagent.models import embedding
from multiagent.records.handoffs import Handoff
from multiagent.records.scene import Card
from multiagent.routing.router import Route, Router

DATA = Path(__file__).parent.parent / os.environ.get("MULTIAGENT_TEST_DATA", "../shared/data") / "routing"
SHOP = json.loads(Path(__file__).with_name("routing_shop.json").read_text(encoding="utf-8"))
JOINTS = (" and ", ", and also ", ". ", "? Also, ", ", ", " ")

Labelled = Sequence[tuple[str, str]]  # a text and its label


@dataclass(frozen=True)
class Case:
    name: str
    cards: Sequence[Card]
    queries: Labelled
    strays: Sequence[str]  # for no worker


def by_label(rows: Iterable[Sequence[str]]) -> dict[str, list[str]]:
    """Shuffled, the same way each time."""
    groups = defaultdict(list)
    for text, label in rows:
        groups[label].append(text)
    return {label: some(texts, len(texts), label) for label, texts in groups.items()}


def some(items: Sequence[str], count: int, seed: str) -> list[str]:
    return random.Random(seed).sample(items, min(count, len(items)))


def banking(data: Path) -> dict[str, list[str]]:
    with (data / "banking77.csv").open(encoding="utf-8", newline="") as file:
        return by_label((row["text"], row["category"]) for row in csv.DictReader(file))


def cases(data: Path, tuning: bool) -> Iterator[Case]:
    clinc = json.loads((data / "clinc150.json").read_bytes())
    domains = json.loads((data / "clinc150-domains.json").read_bytes())
    train, held = by_label(clinc["train"]), by_label(clinc["val"])
    strays = [text for text, _ in clinc["oos_train" if tuning else "oos_val"]]
    asked = {intent: texts[15:25] for intent, texts in train.items()} if tuning else held
    shown = {intent: texts[:15] if tuning else texts[25:] for intent, texts in train.items()}
    queries = [(text, name) for name, intents in domains.items() for intent in intents for text in asked[intent]]
    for count in (150, 10):
        pools = {name: [text for intent in intents for text in shown[intent]] for name, intents in domains.items()}
        cards = [Card(name, name.replace("_", " "), some(pool, count, name)) for name, pool in pools.items()]
        yield Case(f"CLINC150, 10 workers, {count} examples", cards, queries, strays)

    bank = banking(data)
    queries = [(text, name) for name, texts in bank.items() for text in (texts[25:35] if tuning else texts[35:55])]
    for count in (150, 10):
        pools = {name: texts[: 25 if tuning else 35] + texts[55:] for name, texts in bank.items()}
        cards = [Card(name, name.replace("_", " "), some(pool, count, name)) for name, pool in pools.items()]
        yield Case(f"Banking77, 77 workers, up to {count} examples", cards, queries, strays)

    part = SHOP["tuning" if tuning else "report"]
    cards = [Card(name, **worker) for name, worker in SHOP["workers"].items()]
    queries = [(text, card.name) for card in cards for text in part[card.name]]
    yield Case("Shop (model-written), 4 workers, 7 examples", cards, queries, part["none"])


def joined(queries: Labelled, joint: str, count: int) -> list[str]:
    """Messages that hold requests for two different workers."""
    rng, messages = random.Random(joint), list[str]()
    while len(messages) < count:
        (first, one), (second, other) = rng.sample(queries, 2)
        messages += [first.rstrip(".?! ") + joint + second] * (one != other)
    return messages


async def ask(router: Router, text: str) -> Route:
    return await router.route(Handoff(id="", worker="supervisor", goal=text, message=text, date=""))


async def routed(router: Router, texts: Sequence[str]) -> float:
    return statistics.fmean([(await ask(router, text)).worker is not None for text in texts])


def cpu(times: Sequence[float]) -> str:
    median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    return f"CPU time: median {median:.1f} ms, 95th percentile {slow:.1f} ms"


async def measure(case: Case, most: int) -> None:
    router, start = Router(case.cards, embedding.DEFAULT, required=True), time.perf_counter()
    await router.ready()
    print(f"{case.name} (ready in {time.perf_counter() - start:.2f} s)")
    queries = random.Random(0).sample(case.queries, min(most, len(case.queries)))
    right, listed, times = [], [], []
    for text, label in queries:
        start = time.process_time()
        route = await ask(router, text)
        times.append(1000 * (time.process_time() - start))
        right += [route.worker == label] * (route.worker is not None)
        listed.append(not route.shortlist or label in route.shortlist)
    print(
        f"  {len(queries)} in scope: {len(right) / len(queries):.1%} routed, {statistics.fmean(right):.1%} of those"
        f" correctly; {statistics.fmean(listed):.1%} on the shortlist\n"
        f"  {cpu(times)}\n"
        f"  {len(case.strays)} out of scope: {await routed(router, case.strays):.1%} routed"
    )
    count = most // (6 if len(case.cards) <= 10 else 20)
    shares = [f"{joint!r} {await routed(router, joined(case.queries, joint, count)):.1%}" for joint in JOINTS]
    print(f"  two requests, {count} for each joint, routed: {', '.join(shares)}", flush=True)


def cache_hits(labelled: dict[str, list[str]]) -> list[tuple[str, str, bool]]:
    """Each pair of different questions that would share an answer, and whether their labels agree."""
    groups = defaultdict(set)
    for label, texts in labelled.items():
        for text in texts:
            groups[tuple(gist(text))].add((plain(text), label))
    pairs = (pair for group in groups.values() for pair in combinations(sorted(group), 2))
    return [(a, b, one == other) for (a, one), (b, other) in pairs if a != b]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    for case in cases(DATA, options.tuning):
        if not (options.short and "up to 150" in case.name):
            await measure(case, 300 if options.short else 3000)
    clinc = by_label(json.loads((DATA / "clinc150.json").read_bytes())["train"])
    for name, labelled in () if options.tuning else (("CLINC150", clinc), ("Banking77", banking(DATA))):
        hits = cache_hits(labelled)
        false = [(first, second) for first, second, agree in hits if not agree]
        total = sum(map(len, labelled.values()))
        print(f"Cache, {name}: among {total} questions {len(hits)} pairs hit, {len(false)} across labels {false}")


if __name__ == "__main__":
    asyncio.run(main())
