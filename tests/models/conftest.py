import pytest

from .loopback import Server


@pytest.fixture
async def server():
    async with Server() as running:
        yield running


@pytest.fixture
async def other():
    async with Server() as running:
        yield running


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"
