"""The page, in Chromium. What it should show is worked out from the rows, by pandas."""

import collections
import contextlib
import itertools
import random
import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.report.page import write_page
from attnbench.results.reader import read_files
from report_rows import FROZEN, MARKUP, default_like, ran, row

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    return page_of(default_like(), tmp_path_factory.mktemp("page"))


@pytest.fixture(scope="module")
def table():
    return pd.DataFrame(default_like())


def page_of(rows, folder):
    write_page(rows, folder / "report.html")
    return folder / "report.html"


@contextlib.contextmanager
def opened(browser, path, choice="", width=1366, height=768, **options):
    """Offline. The page must raise no error, and ask for nothing but itself."""
    errors, requests = [], set()
    with browser.new_context(offline=True, viewport={"width": width, "height": height}, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        page.goto(f"{path.as_uri()}#{choice}")
        yield page
    assert (errors, requests) == ([], {path.as_uri()})


def column(page, heading):
    position = page.locator("#table th").all_text_contents().index(heading) + 1
    return page.locator(f"#table td:nth-child({position})").all_text_contents()


def choose(page, choice):
    """As by a link, without loading the page again."""
    page.evaluate(
        "choice => { history.pushState(null, '', '#' + choice); dispatchEvent(new Event('hashchange')) }", choice
    )


def sort_by(page, heading):
    page.locator("#table").get_by_text(heading, exact=True).click()


def option(page, control, value):
    menu = page.locator(f"details[data-name={control}]")
    if menu.get_attribute("open") is None:
        menu.locator("summary").click()
    return menu.locator(".option", has=page.locator(f"input[value='{value}']"))


def chart(page):
    page.locator(".chart").first.scroll_into_view_if_needed()
    page.wait_for_selector(".chart.drawn")
    return page.locator(".chart").first


def points(page):
    return chart(page).locator(".role-mark.mark-symbol path")


def leads(page):
    return sorted(page.locator("#answer .lead").all_inner_texts())


def expected_leads(table):
    """For backends that share no kernel, and never tie."""
    pairs = (own.nsmallest(2, "time_ms") for _, own in table.query("status == 'ok'").groupby("case_id"))
    return sorted(
        f"{it.time_ms.iloc[0]:#.3g} ms, {it.time_ms.iloc[1] / it.time_ms.iloc[0]:.2f}× over {it.backend.iloc[1]}"
        for it in pairs
    )


def test_the_first_screen_of_a_laptop_holds_every_default_case(browser, default, table):
    with opened(browser, default, height=650) as page:  # what a browser leaves of 768
        cells = page.locator("#answer .cell").all()
        assert len(cells) == table.case_id.nunique() == 24
        assert max(box["y"] + box["height"] for cell in cells for box in [cell.bounding_box()]) <= 650
        fastest = table.loc[table.groupby("case_id").time_ms.idxmin()]
        texts = [cell.inner_text() for cell in cells]
        for one in fastest.itertuples():
            assert any(one.backend in text and f"{one.time_ms:#.3g} ms" in text for text in texts)


def test_one_choice_narrows_the_answer_the_charts_and_the_table_and_stays_in_the_address(browser, default, table):
    kept = table.query("dtype == 'float16' and seq == 4096 and head_dim == 64")
    with opened(browser, default) as page:
        for control, value in (("dtype", "float16"), ("seq", 4096), ("head_dim", 64)):
            option(page, control, value).get_by_text("only").click()
        assert page.url.endswith("#dtype=float16&seq=4096&head_dim=64")
        page.get_by_role("link", name="Rows").click()
        page.reload()
        assert page.locator("#answer .cell").count() == kept.case_id.nunique()
        assert points(page).count() == len(kept)
        assert sorted(zip(column(page, "backend"), column(page, "ms"), strict=True)) == sorted(
            (one.backend, f"{one.time_ms:#.4g}") for one in kept.itertuples()
        )
        page.go_back()
        page.wait_for_selector(f"#selected:has-text('{2 * len(kept)} of')")
        page.get_by_text("reset").click()
        page.wait_for_selector(f"#selected:text-is('{len(table)} rows')")


def test_hiding_a_backend_ranks_the_others_anew(browser, default, table):
    names = ["flash-attn-4", "torch-flex", "torch-naive"]
    with opened(browser, default, "&".join(f"backend={name}" for name in names)) as page:
        assert leads(page) == expected_leads(table[table.backend.isin(names)])
        option(page, "backend", "flash-attn-4").get_by_role("checkbox").uncheck()
        assert leads(page) == expected_leads(table[table.backend.isin(names[1:])])
        assert page.locator("#answer h2").inner_text() == "torch-flex is fastest in 24 of 24 cases"
        assert chart(page).locator(".role-legend-label").all_text_contents() == names[1:]


def test_a_control_matches_whole_values_of_its_own_column(browser, tmp_path):
    rows = [row("a", 1, heads=8, seq=4096), row("a", 2, heads=32, kv_heads=8, seq=1, kv_seq=4096)]
    rows += [row("a", 3, heads=80, dtype="bfloat16", seq=40960)]
    choices = {"heads=8": ["1.000"], "seq=4096": ["1.000"], "dtype=float16": ["1.000", "2.000"], "heads=7": []}
    with opened(browser, page_of(rows, tmp_path)) as page:
        for choice, times in choices.items():
            choose(page, choice)
            assert sorted(column(page, "ms")) == times
        assert page.locator("#answer").inner_text() == "No row matches these controls"


def random_rows():
    """Small scenarios, with shared kernels, variants, near ties, two frameworks and every kind of gap."""
    draw, rows = random.Random(0), []
    for scenario, seq, backend, variant in itertools.product(range(40), (128, 256), "abc", ("default", "tuned")):
        status = draw.choice(["ok"] * (1 + scenario // 4) + ["approximate", "wrong", "unsupported"] * 2)
        values = {"scenario": f"s{scenario}", "seq": seq, "variant": variant, "status": status}
        values["framework"] = "jax" if backend == "c" else "torch"
        rows.append(
            ran(backend, draw.choice([1, 1.005, 1.02, 1.2]), draw.choice([0, 0.02]), draw.choice("kkl"), **values)
        )
    return rows


def test_the_page_gives_the_terminals_answers(browser, tmp_path):
    rows = random_rows()
    with opened(browser, page_of(rows, tmp_path)) as page:
        for clauses in ([], ["backend=a"], ["seq=256"]):
            choose(page, "".join(clauses))
            summary = Summary(rows, clauses)
            headlines = [answer.headline for answer in summary.answers]
            shown = page.locator(".answer h2").all_inner_texts()
            if not clauses:  # a filter can leave a sweep with failures alone, of which only the page has a headline
                assert shown == headlines
            assert collections.Counter(shown) >= collections.Counter(headlines)
            sentences = [sentence for answer in summary.answers for sentence in answer.frameworks]
            assert page.locator(".frameworks div").all_inner_texts() == sentences
            expected = [f"{contest.lead:.2f}" for contest in summary.contests if contest.lead]
            assert sorted(re.findall(r"([\d.]+)× over", " ".join(leads(page)))) == sorted(expected)


def test_real_rows_have_their_runner_up_and_every_chart(browser, tmp_path):
    rows = read_files([FROZEN / "jax-vs-torch.csv"])
    with opened(browser, page_of([*rows, row("a", 1), row("a", 2, phase="bwd")], tmp_path)) as page:
        assert leads(page)[:2] == ["0.0831 ms, 1.08× over jax-cudnn", "0.300 ms, 1.05× over jax-cudnn"]
        assert page.get_by_role("tab").count() == 8
        for tab in page.get_by_role("tab").all():
            tab.click()
            assert chart(page).locator(".role-mark path").count()


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_a_phone_needs_no_sideways_scrolling(browser, default, tmp_path, scheme):
    serving = {"requests": "q512s1024_62q1s1121-7038_q2048s7135", "variant": "block_q=128 kernel_options=default"}
    bars = [row("flashinfer", size, case_id=f"c{size}", page_size=size, **serving) for size in (16, 64)]
    path = default if scheme == "dark" else page_of(bars, tmp_path)
    with opened(browser, path, "head_dim=64&mask=none", width=390, color_scheme=scheme) as page:
        page.locator("#controls summary").last.click()
        for part in (page.locator("[open] .menu"), page.locator(".cell").first, chart(page).locator("svg")):
            box = part.bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= 390
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        ink, paper = (
            int(page.evaluate(f"getComputedStyle(document.body).{part}")[4:].split(",")[0])
            for part in ("color", "backgroundColor")
        )
        assert (ink - paper if scheme == "dark" else paper - ink) > 180


def test_warnings_wrong_variants_and_lossy_rows_sit_where_they_belong(browser, tmp_path):
    rows = [row("slow", 10, seq=seq) for seq in (128, 256)]
    rows += [
        row("quick", 2, warnings="throttled: it was hot | unsteady wall_ms: it scatters"),
        row("quick", 4, seq=256),
    ]
    rows += [row("bad", status="wrong", reason="off", variant=f"v{number}") for number in range(7)]
    rows += [row("lossy", 1, status="approximate", mean_error=0.03, seq=256)]
    with opened(browser, page_of(rows, tmp_path)) as page:
        first, second = page.locator("#answer .cell").all_inner_texts()
        assert ("! throttled" in first, "! throttled" in second) == (True, False)
        assert "4.00 ms, 2.50× over slow\napproximate: lossy, 1.00 ms, error 0.030" in second
        assert all(f"bad [v{number}]" in page.locator("#left-out").inner_text() for number in range(7))
        for text in (page.locator(part).inner_text() for part in ("#answer", "#warnings")):
            assert ("throttled" in text, "unsteady" in text) == (True, False)  # that one has no bearing on a rank
        assert "unsteady wall_ms" in column(page, "warnings")[0]
        page.locator("#wrong a").click()
        assert 0 <= page.locator("#left-out").bounding_box()["y"] < 768
        points(page).first.hover(force=True)
        assert page.locator("#tip").inner_text().splitlines()[0::2] == ["slow", "10.00 ms (9.990 to 10.01)"]
        option(page, "backend", "bad").get_by_role("checkbox").uncheck()
        assert not page.locator("#wrong").is_visible()
        page.locator("h1").click()
        sort_by(page, "ms")
        assert column(page, "#") == ["", "1", "1", "2", "2"]


def test_two_cards_are_compared(browser, tmp_path):
    rows = [
        row(name, time, device=card)
        for card, own in {"A": (8, 2), "B": (1, 1)}.items()
        for name, time in zip("xy", own, strict=True)
    ]
    with opened(browser, page_of(rows, tmp_path), "chart=cards") as page:
        assert page.locator(".cards").inner_text().startswith("B is 4.00× as fast as A")
        assert points(page).count() == 2
        assert page.locator("svg").get_by_text("B against A").count() == 1
        option(page, "backend", "y").get_by_text("only").click()
        assert page.locator(".cards").inner_text().startswith("B is 2.00× as fast as A")


def test_a_large_run_is_thinned_and_paged(browser, tmp_path):
    rows = [
        row(f"kernel-{number}", batch * seq * (1 + number), batch=batch, seq=seq)
        for batch in range(1, 14)
        for seq in range(1, 41)
        for number in range(2)
    ]
    with opened(browser, page_of(rows, tmp_path)) as page:
        assert page.locator("#answer h2").inner_text() == "kernel-0 is fastest in 520 of 520 cases"
        assert "Only 12 of 13 panels" in page.locator("figcaption").inner_text()
        page.click("#next")
        assert page.locator("#count").inner_text() == "101 to 200 of 1,040"
        sort_by(page, "ms")
        sort_by(page, "ms")
        assert column(page, "ms")[:2] == ["1,040", "1,014"]
        page.evaluate("location.hash = 'batch=1&seq=7&backend=kernel-1'")
        page.wait_for_selector("#selected:has-text('1 of 1,040')")
        assert column(page, "ms") == ["14.00"]


def test_text_stays_text(browser, tmp_path):
    texts = dict.fromkeys(("scenario", "device", "mask", "versions", "driver", "variant"), MARKUP)
    rows = [row(MARKUP, 1, warnings=MARKUP, **texts), row("b", status=MARKUP, reason=MARKUP, **texts)]
    with opened(browser, page_of(rows, tmp_path)) as page:
        assert chart(page).locator(".role-axis-label").last.text_content().startswith(MARKUP[:20])
        page.locator("#table tbody tr").first.hover()
        assert page.locator("#tip").inner_text().startswith(MARKUP)
        assert column(page, "backend") == [MARKUP, "b"]
        for section in ("answer", "left-out", "warnings", "machines"):
            assert MARKUP in page.locator(f"#{section}").inner_text()
        assert (page.title(), page.locator("img").count(), page.locator("script").count()) == ("attnbench report", 0, 3)
