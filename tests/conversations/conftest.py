import logging
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from benchmarks.desk import Desk


@pytest.fixture
def store(tmp_path):
    """Where every team in these tests keeps its conversations."""
    return str(tmp_path / "store" / "desk.db")


@pytest.fixture
def sqlite_file(store):
    """Marks a test as specific to SQLite: it reads or damages the file itself."""
    return Path(store)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "ledger")


class Clock:
    ahead = timedelta()

    def __call__(self):
        return datetime.now() + self.ahead

    def skip(self, **time):
        self.ahead += timedelta(**time)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def start(desk, store, clock, caplog):
    """Each call is a restart: a new team, with its own connection to the same store."""
    teams = []

    def start(*changed, **options):
        teams.append(desk.team(store, *changed, clock=clock, **options))
        return teams[-1]

    yield start
    for team in teams:
        await team.aclose()
    # The runtime turns its own exceptions into a failed report, where they could pass for the expected failure.
    assert not [
        r.message for r in caplog.get_records("call") if r.levelno >= logging.ERROR and "agent_failed" in r.message
    ]
