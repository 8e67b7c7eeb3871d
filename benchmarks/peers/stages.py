"""What is measured, and the taking of one measurement in a fresh process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from benchmarks.peers.contenders import Contender
from benchmarks.peers.jobs import Json
from benchmarks.peers.mock import tell

ROOT = Path(__file__).resolve().parents[2]
QUIET = {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", "NO_PROXY": "*"}
TIMEOUT = 120


@dataclass(frozen=True)
class Stage:
    mode: str  # a method of the Driver
    arguments: Json = field(default_factory=dict)
    setup: Json = field(default_factory=dict)
    scenario: Json = field(default_factory=dict)
    needs: str = ""  # of what a contender can do
    repeated: bool = False
    keeps_home: bool = False  # and so what an earlier run cached there


def _load(users: int) -> Stage:
    return Stage("load", {"users": users, "seconds": 5, "deadline": 30}, scenario={"latency": 0.1}, repeated=True)


def _probe(fault: str, tokens: int | None = None, **scenario: float) -> Stage:
    return Stage("probe", setup={"tokens": tokens}, scenario={"fault": fault, "logged": True, **scenario})


COUNTED = {"logged": True, "exact": True, "latency": 0.15}  # the latency tells parallel calls from successive ones
STAGES = {
    "tokens": Stage("once", scenario=COUNTED),
    "support": Stage("conversation", setup={"stored": True}, scenario=COUNTED | {"job": "support"}, needs="chat"),
    "cold": Stage("once", setup={"aiohttp": False}, repeated=True, keeps_home=True),
    "first": Stage("once", setup={"aiohttp": False}, repeated=True),
    "cpu": Stage("sequential", {"seconds": 1.25}, repeated=True),
    "stored": Stage("sequential", {"seconds": 1.25}, {"stored": True}, needs="store", repeated=True),
    "streamed": Stage("sequential", {"seconds": 1.25}, {"stream": True}, repeated=True),
    "c200": _load(200),
    "c1000": _load(1000),
}
PROBES = {
    "budget": _probe("", 8000),
    "loop": _probe("loop_one"),
    "limit16": _probe("loop_all", 3000, fanout=8, latency=0.02),
    "malformed": _probe("malformed"),
    "rate_limit": _probe("rate_limit"),
}


@contextmanager
def mock() -> Iterator[int]:
    """The scripted model's port. It has a process of its own, so that its CPU is not counted."""
    command = [sys.executable, "-m", "benchmarks.peers.mock"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield int(process.stdout.readline())


def measure(contender: Contender, stage: Stage, port: int) -> Json:
    """Run in an empty folder, with none of this process's keys or URLs. A fault is given under "failed"."""
    tell(port, "/scenario", **stage.scenario)
    order = {"framework": contender.framework, "port": port, "mode": stage.mode, "arguments": stage.arguments}
    order |= {"job": stage.scenario.get("job", "desk"), "setup": stage.setup | {"variant": contender.variant}}
    order["guarded"] = stage.scenario.get("logged", False)
    command = [str(contender.python()), "-m", "benchmarks.peers.driver", json.dumps(order)]
    with tempfile.TemporaryDirectory() as folder:
        home = _lasting_home().name if stage.keeps_home else folder
        env = {"PATH": os.defpath, "HOME": home, "PYTHONPATH": str(ROOT), **QUIET, **contender.quiet}
        env |= _embedder() if contender.variant == "router" else {}
        start = time.perf_counter()
        try:
            done = subprocess.run(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT
            )
        except subprocess.TimeoutExpired:
            return {"failed": f"no result in {TIMEOUT} s"}
        seconds = time.perf_counter() - start
    _, found, line = done.stdout.rpartition("\nRESULT ")
    result = json.loads(line.splitlines()[0]) if found else {"failed": done.stderr.strip()[-1500:] or "no output"}
    calls = tell(port, "/calls")
    totals = {key: sum(call[key] for call in calls) for key in ("input_tokens", "output_tokens")}
    depth = max((call["depth"] for call in calls), default=0)
    return {**result, **totals, "seconds": seconds, "calls": calls, "depth": depth}


@cache
def _lasting_home() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _embedder() -> dict[str, str]:
    """Download the router's model first, since the measured process may reach only the mock.

    Not in this process: Linux would count its peak memory as each later child's.
    """
    code = "from multiagent.models.embedding import embedder; embedder()"
    code += "; from huggingface_hub.constants import HF_HUB_CACHE; print(HF_HUB_CACHE)"
    folder = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip()
    return {"HF_HUB_CACHE": folder, "HF_HUB_OFFLINE": "1"}
