"""Measure multiagent beside its peers, in alternation, and print the figures against the targets.

The first run installs each peer in an environment of its own, and downloads a tokenizer and the router's model.
"""

import argparse
import json
import os
import platform
import resource
import sys
from pathlib import Path

from benchmarks.peers import report
from benchmarks.peers.contenders import BARE, HANDOFFS, OURS, PEERS, ROUTED
from benchmarks.peers.stages import PROBES, STAGES, Stage, measure, mock

OPEN_FILES = 8192  # a thousand turns hold two thousand connections
# It installs, and fills the caches.
FIRST_RUN = Stage("once", setup={"aiohttp": False}, scenario={"logged": True}, keeps_home=True)


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    stages, frameworks = [*STAGES, "probes"], [each.framework for each in (OURS, BARE, *PEERS)]
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages)
    parser.add_argument("--only", nargs="+", choices=frameworks, default=frameworks, help="the frameworks to run")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3, help="of each timed stage")
    parser.add_argument("--short", action="store_true", help="one round, and no load")
    parser.add_argument("--json", type=Path, help="also write every sample and logged prompt to this file")
    chosen = parser.parse_args()
    if chosen.short:
        chosen.rounds, chosen.stages = 1, [name for name in chosen.stages if name not in ("c200", "c1000")]
    return chosen


def main() -> int:
    chosen = options()
    results: report.Results = {}
    contenders = [each for each in (OURS, *PEERS, BARE) if each.framework in chosen.only]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
    with mock() as port:
        for contender in contenders:
            if fault := measure(contender, FIRST_RUN, port).get("failed"):
                raise SystemExit(f"{contender.name} cannot do the desk job. Leave it out with --only.\n{fault}")
        for name, stage in ((name, STAGES[name]) for name in STAGES if name in chosen.stages):
            variants = [each for each in (ROUTED, HANDOFFS) if name == "support" and each.framework in chosen.only]
            able = [each for each in (*contenders, *variants) if stage.needs in ("", *each.can)]
            for contender in able * (chosen.rounds if stage.repeated else 1):
                result = measure(contender, stage, port)
                results.setdefault(name, {}).setdefault(contender.name, []).append(result)
                print(f"{name}, {contender.name}: {result.get('failed', 'ok')}", file=sys.stderr)
        probes = {name: measure(OURS, probe, port) for name, probe in PROBES.items() if "probes" in chosen.stages}
    if chosen.json:
        chosen.json.write_text(json.dumps(results | {"probes": probes}))

    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}\n")
    sections = [report.targets(results), report.everyone(results), *report.failures(results)] if results else []
    sections += [report.breakdown(results["support"])] if "support" in results else []
    sections += [report.probed(probes)] if probes else []
    print(*sections, report.NOTES, sep="\n\n")
    ours = [each for stage in results.values() for name in (OURS.name, ROUTED.name) for each in stage.get(name, ())]
    return any("failed" in each for each in (*ours, *probes.values()))


if __name__ == "__main__":
    sys.exit(main())
