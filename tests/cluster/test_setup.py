"""What is refused before any server is needed."""

import pytest

from benchmarks.cluster.servers import free_port
from multiagent import ConfigError, StoreError
from multiagent.cluster import create_replica
from multiagent.service import Options

OPTIONS = Options(token="t" * 16)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:hunter@2@127.0.0.1:1/db",
        "postgresql://u:hunter/2@127.0.0.1:1/db",
        "postgresql://u:12/hunter@127.0.0.1:1/db",
        "postgresql://u:hunter%zz@127.0.0.1:1/db",
        "postgresql://u:hunter@127.0.0.1:1/db?nonsense=1",
        "postgresql+asyncpg://u:hunter@127.0.0.1:1/db",
    ],
)
def test_a_bad_url_is_refused_without_its_password(desk, url):
    with pytest.raises(ConfigError, match="postgresql://") as caught:
        desk.team(url)
    assert "hunter" not in str(caught.value)


async def test_a_server_that_is_not_there_is_named(desk):
    port = free_port()
    async with desk.team(f"Postgres://u:hunter@127.0.0.1:{port}/db") as team:
        with pytest.raises(StoreError, match=rf"127\.0\.0\.1:{port}/db.*server is running") as caught:
            await team.run("look A1")
    assert "hunter" not in str(caught.value)


def test_a_replica_needs_postgres_an_address_and_a_shared_token(desk):
    with pytest.raises(ConfigError, match="Postgres URL"):
        create_replica(desk.team(":memory:"), OPTIONS, temporal="127.0.0.1:1")
    team = desk.team("postgresql://127.0.0.1:1/db")
    with pytest.raises(ConfigError, match="HOST:PORT"):
        create_replica(team, OPTIONS, temporal="http://127.0.0.1:1")
    with pytest.raises(ConfigError, match="MULTIAGENT_TOKEN"):
        create_replica(team, temporal="127.0.0.1:1")


def test_a_certificate_that_cannot_be_read_stops_the_start(desk, monkeypatch):
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", "missing.pem")
    with pytest.raises(ConfigError, match=r"missing\.pem.*TEMPORAL_"):
        create_replica(desk.team("postgresql://127.0.0.1:1/db"), OPTIONS, temporal="127.0.0.1:1")
