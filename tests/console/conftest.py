import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.console.desk import Desk
from tests.service.conftest import no_settings, serve  # noqa: F401


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "desk.db")


@pytest.fixture
def desk(store):
    return Desk(store)


@pytest.fixture
async def served(serve, desk):  # noqa: F811
    return await serve(desk.team)


@pytest.fixture
async def page():
    """Fails the test if a script throws, the content policy is broken, or planted markup becomes an element."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("no chromium on PATH")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page, faults = await browser.new_page(viewport={"width": 1360, "height": 850}), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        await page.add_init_script(
            "new MutationObserver(() => document.querySelector('.planted') && console.error('markup was planted'))"
            ".observe(document, {childList: true, subtree: true})"
        )
        yield page
        await browser.close()
    # Signing in starts with a refusal, and the server may stop before the browser does.
    assert not [fault for fault in faults if "status of 401" not in fault and "net::ERR_" not in fault]
