"""The suites that say what a store must do, run on Postgres."""

import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.integration
SUITES = ("tests/conversations", "tests/routing/test_cache.py", "tests/service", "tests/console")


def test_the_suites_pass_on_postgres():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-n",
        "2",
        "--tb=short",
        "-p",
        "tests.cluster.on_postgres",
        *SUITES,
    ]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-2000:]
