"""Run 20,000 sequences on SQLite and 1,000 on Postgres. Exit with 1 if any violates the reference model."""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import batched, repeat

from benchmarks.safety.sequence import run_batch

BATCH_SIZE = 50  # sequences that share one SQLite file


def run_seeds(seeds: range, postgres_url: str | None, process_count: int | None) -> int:
    """Print the outcome, and return the number of violations."""
    start, counts, violations = time.monotonic(), Counter[str](), []
    with ProcessPoolExecutor(process_count) as executor:
        batches = batched(seeds, BATCH_SIZE, strict=False)
        for batch_counts, batch_violations in executor.map(run_batch, batches, repeat(postgres_url)):
            counts += batch_counts
            violations += batch_violations
    print(*violations[:3], sep="\n")
    store_name, seconds = "Postgres" if postgres_url else "SQLite", time.monotonic() - start
    print(f"{store_name}: {len(seeds):,} sequences in {seconds:.0f} s, {len(violations)} violations")
    print("  " + ", ".join(f"{kind} {count:,}" for kind, count in counts.most_common()), flush=True)
    return len(violations)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", type=int, default=20_000, help="the number of sequences on SQLite")
    parser.add_argument("--postgres", type=int, default=1000, help="the number on Postgres, which must be on PATH")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, help="default: one for each core")
    parser.add_argument("--short", action="store_true", help="100 sequences on SQLite")
    arguments = parser.parse_args()
    sqlite_count, postgres_count = (100, 0) if arguments.short else (arguments.sqlite, arguments.postgres)
    first_seed, violation_count = arguments.first_seed, 0
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]
    if sqlite_count:
        violation_count += run_seeds(range(first_seed, first_seed + sqlite_count), None, arguments.processes)
    if postgres_count:
        from benchmarks.cluster.servers import Postgres

        with Postgres(quick=True) as server:
            seeds = range(first_seed + sqlite_count, first_seed + sqlite_count + postgres_count)
            violation_count += run_seeds(seeds, server.new_database(), arguments.processes)
    return int(violation_count > 0)


if __name__ == "__main__":
    sys.exit(main())
