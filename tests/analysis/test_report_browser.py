"""The page, in Chromium."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

from attnbench.analysis.report.page import write_page
from report_rows import MARKUP, row

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@contextlib.contextmanager
def opened(browser, rows, folder):
    """Offline. The page must raise no error, and ask for nothing but itself."""
    path, errors, requests = folder / "report.html", [], []
    write_page(rows, path)
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
    assert (errors, requests) == ([], [path.as_uri()])


def column(page, heading):
    position = page.locator("#table th").all_text_contents().index(heading) + 1
    return page.locator(f"#table td:nth-child({position})").all_text_contents()


def sort_by(page, heading):
    page.locator("#table").get_by_text(heading, exact=True).click()


def test_three_rows(browser, tmp_path):
    rows = [
        row("slow", 10),
        row("quick", 2, warnings="throttled: it was hot"),
        row("bad", status="wrong", reason="off"),
    ]
    with opened(browser, rows, tmp_path) as page:
        assert page.locator("h2").first.inner_text() == "quick is fastest"
        assert page.locator("#answer tbody td").all_inner_texts()[1:] == ["2.00", "5.00×", "slow"]
        assert page.locator("#answer .warning").inner_text() == "! throttled"
        assert "lack peak_tflops" in page.locator("#roofline").inner_text()

        assert column(page, "backend") == ["quick", "slow", "bad"]
        sort_by(page, "backend")
        assert column(page, "backend") == ["bad", "quick", "slow"]
        sort_by(page, "ms")
        sort_by(page, "ms")
        assert column(page, "ms") == ["10.00", "2.000", ""]

        slot = page.get_by_role("checkbox", name="slow").get_attribute("value")
        bar = page.locator(f"#time .slot-{slot}").first
        bar.hover()
        assert page.locator("#tip").inner_text().splitlines()[0::2] == ["slow", "10.00 ms (9.990 to 10.01)"]
        page.get_by_role("checkbox", name="slow").uncheck()
        assert not bar.is_visible()
        assert column(page, "backend") == ["quick", "bad"]
        page.select_option("#status", "wrong")
        assert column(page, "reason or warnings") == ["off"]


def test_ten_thousand_rows(browser, tmp_path):
    rows = [
        row(f"kernel-{number}", batch * seq * (1 + number), batch=batch, seq=seq)
        for batch in range(1, 21)
        for seq in range(1, 101)
        for number in range(5)
    ]
    with opened(browser, rows, tmp_path) as page:
        assert page.locator("h2").first.inner_text() == "kernel-0 is fastest in 2,000 of 2,000 cases"
        assert "Only 2 of 20 kinds of case" in page.locator("#time").text_content()
        page.click("#next")
        assert page.locator("#count").inner_text() == "101 to 200 of 10,000"
        sort_by(page, "ms")
        sort_by(page, "ms")
        assert column(page, "ms")[:2] == ["10,000", "9,900"]
        page.fill("#search", "batch 1, seq 7, kernel-3")
        assert column(page, "ms") == ["28.00"]

        slot = page.get_by_role("checkbox", name="kernel-4").get_attribute("value")
        page.locator(f"#time .slot-{slot} use").first.hover(force=True)
        name, _, time, *_ = page.locator("#tip").inner_text().splitlines()
        assert name == "kernel-4"
        assert time in {f"{5 * seq:#.4g} ms ({5 * seq * 0.999:#.4g} to {5 * seq * 1.001:#.4g})" for seq in range(1, 15)}


def test_text_stays_text(browser, tmp_path):
    texts = dict.fromkeys(("scenario", "device", "mask", "versions", "driver", "variant"), MARKUP)
    rows = [row(MARKUP, 1, warnings=MARKUP, **texts), row("b", status=MARKUP, reason=MARKUP, **texts)]
    with opened(browser, rows, tmp_path) as page:
        page.locator("#table tbody tr").first.hover()
        assert page.locator("#tip").inner_text().startswith(MARKUP)
        assert column(page, "backend") == [MARKUP, "b"]
        for section in ("answer", "left-out", "warnings", "machines"):
            assert MARKUP in page.locator(f"#{section}").inner_text()
        assert (page.title(), page.locator("img").count(), page.locator("script").count()) == ("attnbench report", 0, 2)
