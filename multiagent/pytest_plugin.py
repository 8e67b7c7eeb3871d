"""Collects scenario files as tests. pytest loads this in every project, so it imports nothing until it finds one."""

import re
from pathlib import Path

import pytest

# Other programs' files have some of these keys too, so it takes three. A scenario that misspells one must still fail.
MARKS = (rb"^(\xef\xbb\xbf)?version *:", rb"^(\xef\xbb\xbf)?team *:", rb"^turns *:", rb"\bexpect *:")
LOOKED_AT = 1_000_000


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("multiagent")
    group.addoption(
        "--scenarios",
        choices=("replay", "record", "live"),
        default="replay",
        help="how scenario files get their models' answers (default: replay, which calls no model)",
    )
    group.addoption("--scenario-model", help="with record or live: use this in place of the teams' models")
    group.addoption("--scenario-trials", type=int, default=1, help="how often to run each scenario")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "scenario: a multiagent scenario file")


def pytest_collect_file(parent: pytest.Collector, file_path: Path) -> pytest.Collector | None:
    if file_path.suffix.lower() not in (".yaml", ".yml") or file_path.name.startswith("."):
        return None
    try:
        with file_path.open("rb") as file:
            text = file.read(LOOKED_AT)
    except OSError:
        return None
    if sum(bool(re.search(mark, text, re.MULTILINE)) for mark in MARKS) < 3:
        return None
    from multiagent.simulation.collection import ScenarioFile

    return ScenarioFile.from_parent(parent, path=file_path)
