"""The package works outside the checkout. These install from the package index, into new environments."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.double import STARTER_SCENARIO, model_server

ROOT = Path(__file__).parent.parent
COMPLETE = (
    "import asyncio; model = Model('local:HuggingFaceTB/SmolLM2-135M-Instruct', max_tokens=12); "
    "print(asyncio.run(model.complete('What is the capital of France?')).text)"
)
pytestmark = pytest.mark.integration


def run(*command, code=0, **env):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=900)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def install(requirement):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement)
    return "env/bin/multiagent"


def test_a_wheel_without_extras():
    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)  # the wheel is built from the source archive
    multiagent = install(*Path("dist").glob("*.whl"))
    run(multiagent, "init", "desk")
    with model_server(*STARTER_SCENARIO) as server:
        assert "1 passed" in run(multiagent, "run", "desk", "--model", "openai-chat:double", OPENAI_BASE_URL=server.url)
    assert "'local' extra" in run(multiagent, "run", "desk", code=2)
    Path("shop.yaml").write_bytes((ROOT / "scenarios/shop/team.yaml").read_bytes())
    assert "ok" in run(multiagent, "check", "shop.yaml")  # the roles are in the wheel


def test_a_git_url_with_the_local_extra():
    """The smallest model shows that the extra is complete."""
    multiagent = install(f"multiagent[local] @ git+file://localhost{ROOT.as_posix()}")  # older pips need a host
    run(multiagent, "init")
    output = run("env/bin/python", "-c", f"from multiagent import Model; {COMPLETE}")
    assert "Paris" in output and "ok" in run(multiagent, "check")
