import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent
PROVIDER_SETTING = re.compile(
    r".*(_API_KEY|_BASE_URL|_API_BASE|_ENDPOINT|_PROXY)|OLLAMA_HOST|MULTIAGENT_(MODEL|STORE|TEMPORAL)", re.I
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No provider's key or URL, and a scratch working folder."""
    for name in list(os.environ):
        if PROVIDER_SETTING.fullmatch(name) and not name.startswith("HF_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def outside_data():
    folder = ROOT / os.environ.get("MULTIAGENT_TEST_DATA", "../shared/data")
    if not folder.is_dir():
        pytest.skip(f"no outside test data in {folder}; set MULTIAGENT_TEST_DATA")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr}"
    return report
