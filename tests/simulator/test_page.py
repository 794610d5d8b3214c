"""Drives the page in the Chromium on PATH, which is launched once."""

import shutil

import openpyxl
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.simulator.support import serve_fit
from tests.support import skip_outside_ci

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

TIMEOUT_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        skip_outside_ci("the browser tests need `chromium` on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser, market_fit, tmp_path):
    """Each call opens a page with its own cookies. No page may fail or load from another host."""
    contexts, problems = [], []

    def open_new_page():
        contexts.append(browser.new_context())
        page, origin = contexts[-1].new_page(), url.partition("?")[0]
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda x: x.url.startswith(origin) or problems.append(x.url))
        page.goto(url)
        wait_for_results(page)
        return page

    with serve_fit(market_fit, tmp_path / "market.nc") as url:
        yield open_new_page
        for context in contexts:
            context.close()
    assert not problems


def wait_for_results(page):
    page.wait_for_selector("main[aria-busy=false]")


def get_cell(page, label):
    return page.get_by_label(label, exact=True)


def assert_page_matches(page, table):
    """Compare each product's units and profit, as displayed, with the scenario `table`."""
    wait_for_results(page)
    rows = table[table["quantity"].isin(["units", "profit"])].dropna(subset="alternative")
    for row in rows[rows["alternative"] != "outside"].itertuples():
        cell = page.locator(f"tr[data-product='{row.alternative}'] .{row.quantity}")
        texts = [x.replace("\N{MINUS SIGN}", "-") for x in cell.locator("> *").all_text_contents()]
        assert float(texts[0].replace(",", "")) == pytest.approx(row.scenario, abs=0.5)
        if row.baseline and row.upper - row.lower > 0.002:
            assert texts[1:] == [f"{row.change:+.1%}", f"{row.lower:+.1%} to {row.upper:+.1%}"]


def test_keyboard_edits_match_the_scenario_query(open_page, market_fit):
    page = open_page()
    assert "token" not in page.url
    page.get_by_role("button", name="Product", exact=True).click()
    page.keyboard.press("/")
    page.keyboard.press("Enter")
    page.keyboard.type("2.79\n2.x\n+90%")
    actions = "price = 2.79 for p0\nprice *= 1.9 for p2"
    assert_page_matches(page, market_fit.scenario(actions, by="week").query("week == '29'"))
    expect(get_cell(page, "p1 price")).to_have_accessible_description(
        "Not a number. Type a value such as 2.79, or +5%."
    )
    expect(page.locator("tr[data-product=p2] .range-flag")).to_contain_text("Outside the range")
    expect(page.locator("#curve-title")).to_have_text("Profit curve: p2")
    expect(page.locator("#curve .scatterlayer .trace")).to_have_count(3)
    page.keyboard.press("Escape")
    page.select_option("#period-preset", label="All")
    assert_page_matches(page, market_fit.scenario("price = 2.79 for p0"))
    page.reload()
    expect(get_cell(page, "p1 price")).to_have_value("2.x")


def test_assortment_labels_stay_text_and_exports_download(open_page, market_fit, tmp_path):
    page, name = open_page(), "<img src=x><b>&amp;"
    page.get_by_role("button", name="Delist p4").click()
    page.get_by_role("button", name="Copy p0").click()
    page.fill("#add-name", name)
    page.keyboard.press("Enter")
    get_cell(page, f"{name} price").fill("1.99")
    actions = f'add "{name}" like p0 {{ price = 1.99 }}\nremove p4'
    expected = market_fit.scenario(actions, where="week == 29")
    assert_page_matches(page, expected)
    expect(page.locator("#movers .ytick", has_text=name)).to_have_count(1)
    assert page.locator("img").count() == 0
    for suffix in ("choice", "xlsx"):
        with page.expect_download() as download:
            page.click(f"#export-{suffix}")
        download.value.save_as(tmp_path / f"export.{suffix}")
    exported = market_fit.scenario(str(tmp_path / "export.choice"), where="week == 29")
    assert list(exported["scenario"]) == pytest.approx(list(expected["scenario"]))
    assert "Totals" in openpyxl.load_workbook(tmp_path / "export.xlsx")


def test_two_browsers_share_saved_scenarios_but_not_edits(open_page, market_fit):
    first, second = open_page(), open_page()
    get_cell(first, "p0 price").fill("2.5")
    second.select_option("#optimize-block", "shelf")
    second.click("#run-optimize")
    second.wait_for_selector("#notice button")
    assert_page_matches(second, market_fit.scenario("shelf", by="week").query("week == '29'"))
    assert_page_matches(first, market_fit.scenario("price = 2.5 for p0", where="week == 29"))
    for page, name in ((first, "Manual"), (second, "Optimal")):
        page.fill("#scenario-name", name)
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("Saved")
    profit = second.locator("#totals .own .profit").text_content()
    first.click("#open-saved")
    expect(first.locator("#comparison thead")).to_contain_text("Manual")
    expect(first.locator("#comparison")).to_contain_text(profit)
    first.get_by_role("button", name="Open Optimal").click()
    expect(first.locator("#totals .own .profit")).to_have_text(profit)
