"""A pytest plugin that gives other suites a Postgres store: `pytest -p tests.cluster.on_postgres tests/service`."""

import pytest

from benchmarks.cluster.servers import Postgres

SERVER = pytest.StashKey[Postgres]()


def _server(config):
    if SERVER not in config.stash:
        config.stash[SERVER] = Postgres(quick=True).__enter__()
        config.add_cleanup(config.stash[SERVER].__exit__)
    return config.stash[SERVER]


def pytest_collection_modifyitems(config, items):
    kept = [item for item in items if "store" in item.fixturenames and "sqlite_file" not in item.fixturenames]
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    if fixturedef.argname == "store":
        url = _server(request.config).new_database()
        fixturedef.cached_result = (url, fixturedef.cache_key(request), None)
        return url
    return None
