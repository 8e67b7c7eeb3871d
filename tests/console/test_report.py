import pytest
from playwright.async_api import expect

from multiagent.simulation import SuiteResult
from multiagent.simulation.metrics import measure
from multiagent.views.report import render
from tests.console.desk import PHONE, SECRET, markup
from tests.console.suites import mixed_suite


async def test_the_report_is_masked_and_escaped():
    suite = await mixed_suite()
    html = render(suite)
    for private in (PHONE, SECRET, "ann@example.com"):
        assert private in suite.model_dump_json() and private not in html
    assert "我的电话是[phone] [email]" in html
    assert "<img" not in html and "<script" not in html
    assert html.count('class="row trial"') == 2


async def test_a_saved_result_gives_the_same_report():
    suite = await mixed_suite()
    assert render(SuiteResult.model_validate_json(suite.model_dump_json())) == render(suite)


async def test_a_suite_that_was_interrupted_at_once_has_a_report():
    suite = await mixed_suite()
    scenarios = [scenario.model_copy(update={"metrics": measure([])}) for scenario in suite.scenarios]
    html = render(
        suite.model_copy(update={"trials": [], "scenarios": scenarios, "metrics": measure([]), "interrupted": True})
    )
    assert "Interrupted: 0 of 4 trials" in html and html.count("Not run") == 2


@pytest.mark.integration
async def test_the_report_opens_from_a_file_and_fetches_nothing(page, tmp_path):
    file, requests = tmp_path / "report.html", []
    file.write_text(render(await mixed_suite()), "utf-8")
    page.on("request", lambda request: requests.append(request.url))
    await page.goto(file.as_uri())
    await expect(page.locator(".figure", has_text="Success rate")).to_contain_text("50%")
    await expect(page.locator(".chart")).to_have_count(3)
    await expect(page.locator("h1")).to_have_css("font-size", "21px")  # the policy lets its own style through
    await page.get_by_role("link", name="finds").click()
    second = page.locator(".trial").nth(1)
    await second.get_by_text("Trial 2").click()
    await expect(second.locator(".versus .good")).to_contain_text("B2")
    await expect(second.locator(".line.customer").last).to_contain_text(markup("customer"))
    await expect(second.locator(".marked > dl")).to_be_visible()
    await expect(second.locator(".marked > dl")).to_contain_text("A1")
    await second.locator(".node a", has_text="tracker").click()
    await expect(second.locator(".handoff[open] .facts")).to_contain_text("get_order")
    assert requests == [file.as_uri()]
