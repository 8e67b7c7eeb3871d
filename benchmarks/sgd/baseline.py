"""Serve the embedded model's weights on loopback with native tool calls, and run the baseline agent against them."""

import json
import os
import subprocess
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.peers.contenders import PEERS
from benchmarks.sgd.cached_model import get_cache_directory
from benchmarks.sgd.corpus import Json, Split, get_data_directory
from multiagent.models.local import resolve_gguf_path
from multiagent.records.base import digest

DIRECTORY = Path(__file__).parent
CONTEXT_TOKENS = 8192


@cache
def start_server(model_name: str) -> Any:
    """The server stops when the process ends."""
    xllamacpp = import_module("xllamacpp")
    params = xllamacpp.CommonParams()
    params.model.path = str(resolve_gguf_path(model_name.partition(":")[2]))
    params.hostnames, params.port = ["127.0.0.1"], 0
    params.n_ctx, params.n_parallel = CONTEXT_TOKENS, 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = os.process_cpu_count()
    params.chat_template = (DIRECTORY / "baseline_template.jinja").read_text()
    params.enable_reasoning = 0
    params.verbosity, params.warmup, params.ui = -1, False, False
    return xllamacpp.Server(params)


def run_baseline(dialogue: Json, split: Split, model_name: str) -> Json:
    """Outcomes are stored by dialogue and by the source that produced them, so that an interrupted run resumes."""
    contender = next(peer for peer in PEERS if peer.framework == "pydantic_ai")
    names = ("baseline_agent.py", "baseline_template.jinja", "replay.py", "services.py")
    key = digest(model_name, dialogue["dialogue_id"], contender.requires, [(DIRECTORY / n).read_text() for n in names])
    path = get_cache_directory() / f"baseline-{key}.json"
    if not path.exists():
        base_url = f"{start_server(model_name).listening_address}/v1"
        command = [
            str(contender.python()),
            "-m",
            "benchmarks.sgd.baseline_agent",
            split,
            base_url,
            dialogue["dialogue_id"],
        ]
        # No provider key or proxy setting is inherited.
        environment = contender.quiet | {"MULTIAGENT_TEST_DATA": str(get_data_directory().parent.resolve())}
        path.write_bytes(subprocess.check_output(command, cwd=DIRECTORY.parents[1], env=environment))
    outcome: Json = json.loads(path.read_bytes())
    return outcome
