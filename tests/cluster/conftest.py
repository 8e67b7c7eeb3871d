import asyncio
import os

import pytest

from benchmarks.cluster.servers import Postgres, Temporal
from benchmarks.desk import Desk


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PG", "TEMPORAL_", "MULTIAGENT_", "OTEL_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="package")
def postgres():
    with Postgres(quick=True) as server:
        yield server


@pytest.fixture(scope="package")
def temporal():
    with Temporal() as server:
        yield server


@pytest.fixture
def store(postgres):
    return postgres.new_database()


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "ledger")


@pytest.fixture
async def start(desk, store):
    """Each team has its own connections and its own name as an owner, as another process would."""
    teams = []

    def start(*changed, **options):
        teams.append(desk.team(store, *changed, **options))
        return teams[-1]

    yield start
    for team in teams:
        await team.aclose()


async def until(condition):
    async with asyncio.timeout(60):
        while not (await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(0.02)
