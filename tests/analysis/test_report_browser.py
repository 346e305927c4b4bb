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
from attnbench.plan.builtin import builtin_backends
from attnbench.results.reader import read_files
from report_rows import FROZEN, MARKUP, default_like, ran, row

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    """One tab for all the tests, with what it has reported."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page, errors, requests = chromium.new_page(offline=True, has_touch=True), [], set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        yield page, errors, requests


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
def opened(browser, path, choice="", width=1366, height=768, color_scheme="light"):
    """Offline. The page must raise no error, and ask for nothing but itself."""
    page, errors, requests = browser
    page.goto("about:blank")
    errors.clear()
    requests.clear()
    page.set_viewport_size({"width": width, "height": height})
    page.emulate_media(media="null", color_scheme=color_scheme)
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


def cells(page):
    """Those of the Leaders chart, or the bars of another."""
    return chart(page).locator(".role-mark.mark-rect path")


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def tip_of(page, target):
    """The tooltip's lines, with the mouse in the middle of the target."""
    if target.evaluate("it => { const was = scrollY; it.scrollIntoViewIfNeeded(); return scrollY !== was }"):
        settle(page)
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return page.evaluate(
        "document.getElementById('tip').hidden ? [] : document.getElementById('tip').textContent.split('\\n')"
    )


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
        assert cells(page).count() == 6 * kept.case_id.nunique()  # the two slowest of seven share a line
        assert sorted(zip(column(page, "backend"), column(page, "ms"), strict=True)) == sorted(
            (one.backend, f"{one.time_ms:#.4g}") for one in kept.itertuples()
        )
        page.go_back()
        page.wait_for_selector(f"#selected:has-text('{2 * len(kept)} of')")
        page.get_by_text("reset").click()
        page.wait_for_selector(f"#selected:text-is('{len(table)} rows')")


def test_hiding_a_backend_ranks_the_others_anew(browser, default, table):
    names = ["flash-attn-4", "torch-flex", "torch-naive"]
    with opened(browser, default, "&".join(f"backend={name}" for name in names) + "&chart=time") as page:
        assert leads(page) == expected_leads(table[table.backend.isin(names)])
        option(page, "backend", "flash-attn-4").get_by_role("checkbox").uncheck()
        assert leads(page) == expected_leads(table[table.backend.isin(names[1:])])
        assert (
            page.locator("#answer h2").inner_text() == "Of the selected rows, torch-flex is fastest in 24 of 24 cases"
        )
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
        assert page.get_by_role("tab").count() == 9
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
        for part in (page.locator("[open] .menu"), page.locator("#answer .cell").first, chart(page).locator("svg")):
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
    with opened(browser, page_of(rows, tmp_path), "chart=time") as page:
        first, second = page.locator("#answer .cell").all_inner_texts()
        assert ("! throttled" in first, "! throttled" in second) == (True, False)
        assert "4.00 ms, 2.50× over slow\napproximate: lossy, 1.00 ms, error 0.030" in second
        assert all(f"bad [v{number}]" in page.locator("#left-out").inner_text() for number in range(7))
        for text in (page.locator(part).inner_text() for part in ("#answer", "#warnings")):
            assert ("throttled" in text, "unsteady" in text) == (True, False)  # that one has no bearing on a rank
        assert "unsteady wall_ms" in column(page, "warnings")[0]
        page.locator("#wrong a").click()
        page.wait_for_function("() => document.getElementById('left-out').getBoundingClientRect().top < 768")
        assert tip_of(page, points(page).first)[0::2] == ["slow", "10.00 ms (9.990 to 10.01)"]
        option(page, "backend", "bad").get_by_role("checkbox").uncheck()
        assert not page.locator("#wrong").is_visible()
        page.locator("h1").click()
        sort_by(page, "ms")
        assert column(page, "#") == ["", "1", "1", "2", "2"]


def test_two_gpus_are_compared(browser, tmp_path):
    rows = [
        row(name, time, device=gpu)
        for gpu, own in {"A": (8, 2), "B": (1, 1)}.items()
        for name, time in zip("xy", own, strict=True)
    ]
    with opened(browser, page_of(rows, tmp_path), "chart=cards") as page:
        assert page.locator(".gpus").inner_text().startswith("B is 4.00× as fast as A")
        assert points(page).count() == 2
        assert page.locator("svg").get_by_text("B against A").count() == 1
        option(page, "backend", "y").get_by_text("only").click()
        assert page.locator(".gpus").inner_text().startswith("B is 2.00× as fast as A")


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
        assert tip_of(page, page.locator("#table td").first)[0].startswith(MARKUP)
        assert column(page, "backend") == [MARKUP, "b"]
        for section in ("answer", "left-out", "warnings", "machines"):
            assert MARKUP in page.locator(f"#{section}").inner_text()
        assert (page.title(), page.locator("img").count(), page.locator("script").count()) == ("attnbench report", 0, 3)


def test_the_first_chart_gives_each_leader_its_own_mark_and_folds_the_slow_ones(browser, tmp_path):
    times = {f"close{n}": 2 + n / 50 for n in range(6)} | {"slow": 5, "slower": 9, "slowest": 30}
    rows = [row(name, time * seq, seq=seq) for name, time in times.items() for seq in (1, 2)]
    rows += [row("late", 40, seq=1), row("late", 4.4, seq=2)]  # it comes close in one case
    with opened(browser, page_of(rows, tmp_path)) as page:
        shown = [tip_of(page, cell) for cell in cells(page).all()]
        unfolded = [one for one in rows if one["backend"] not in ("slower", "slowest")]
        assert sorted((tip[0], tip[2].split()[0]) for tip in shown) == sorted(
            (one["backend"], f"{one['time_ms']:#.4g}") for one in unfolded
        )
        assert chart(page).locator(".role-axis-label text").all_text_contents()[-2:] == ["late", "best of 3 slower"]
        ratios = chart(page).locator(".role-mark text").all_text_contents()
        assert sorted(ratios) == sorted(["20", "1.10", *["1.00", "1.01", "1.02", "1.03", "1.04", "1.05", "2.50"] * 2])
        page.get_by_text("Show every backend").click()
        assert cells(page).count() == len(rows)
        choose(page, "backend=slow&backend=slowest")
        assert sorted(chart(page).locator(".role-mark text").all_text_contents()) == ["1.00", "1.00", "6.00", "6.00"]


def test_a_point_names_those_that_it_hides_and_one_seq_has_no_axis_of_others(browser, default):
    with opened(
        browser, default, "chart=time&dtype=float16&mask=none&head_dim=64&backend=cudnn&backend=torch-sdpa"
    ) as page:
        tip = tip_of(page, points(page).last)
        assert (tip[0], tip[-1]) == ("cudnn", "Beneath this mark: torch-sdpa 0.8738 ms")
        for name in ("time", "leaders"):
            choose(page, f"chart={name}&dtype=float16&mask=none&head_dim=64&seq=4096&unfold=1")
            text = " ".join(chart(page).locator("text").all_text_contents())
            assert ("seq 4096" in text, re.findall(r"\b\dk\b", text), cells(page).count()) == (True, [], 7)


def test_each_name_in_a_cell_has_its_own_figures(browser, tmp_path):
    with opened(browser, page_of([ran("a", 1), ran("b", 1.02), row("c", 1.005), row("d", 3)], tmp_path)) as page:
        tips = [tip_of(page, name) for name in page.locator(".cell .name, .cell .lead span").all()]
        assert [(tip[0], tip[2][:5]) for tip in tips] == [
            ("a", "1.000"),
            ("b", "1.020"),
            ("c", "1.005"),
            ("d", "3.000"),
        ]


def test_each_bar_of_the_backward_chart_is_about_its_own_phase(browser, tmp_path):
    rows = [row("a", 1), row("a", 4, phase="fwdbwd", warnings="throttled: hot")]
    with opened(browser, page_of(rows, tmp_path), "chart=phases") as page:
        assert chart(page).locator(".role-mark text").all_text_contents() == ["1.00", "4.00 !", "4.00 !"]
        forward, both, ratio = (tip_of(page, bar) for bar in cells(page).all())
        assert (forward[1].endswith(", fwd"), forward[2][:8], "throttled" in str(forward)) == (True, "1.000 ms", False)
        assert (both[2][:8], both[-1]) == ("4.000 ms", "! throttled: hot")
        assert ratio[2:] == ["fwdbwd 4.000 ms ÷ fwd 1.000 ms = 4.00×", "! fwdbwd: throttled: hot"]


def test_dark_mode_has_its_own_colours_and_paper_has_the_light_ones(browser, tmp_path):
    rows = [row(name, 1 + at) for at, name in enumerate(builtin_backends())]
    with opened(browser, page_of(rows, tmp_path), "chart=time", color_scheme="dark") as page:

        def fills():
            styles = cells(page).evaluate_all("bars => bars.map(bar => getComputedStyle(bar).fill)")
            return [tuple(map(int, re.findall(r"\d+", style))) for style in styles]

        dark = fills()
        assert len(set(dark)) > 20
        assert all(min(colour) < 200 and max(colour) > 100 for colour in dark)  # none is near white or black
        assert chart(page).locator("svg").evaluate("it => getComputedStyle(it).filter") == "none"
        assert chart(page).locator("text").first.evaluate("it => getComputedStyle(it).fill") == "rgb(232, 232, 232)"
        page.emulate_media(media="print")
        assert not set(fills()) & set(dark)


def test_a_reload_keeps_the_sort_and_links_and_printing_draw_the_charts_first(browser, tmp_path):
    rows = [row(f"k{n}", 1 + n + at / 10, scenario=f"s{at}") for at in range(3) for n in range(2)]
    path = page_of(rows, tmp_path)
    has_arrived = """() => document.querySelectorAll(".chart.drawn").length === 3
        && Math.abs(document.querySelector("#rows").getBoundingClientRect().top - controls.offsetHeight) < 2"""
    with opened(browser, path, "chart=time", height=300) as page:
        page.get_by_role("link", name="Rows").click()
        page.wait_for_function(has_arrived, timeout=20_000)
        sort_by(page, "ms")
        sort_by(page, "ms")
        page.reload()
        assert column(page, "ms")[:2] == ["2.200", "2.100"]
        assert page.locator("[aria-sort=descending]").inner_text() == "ms"
    with opened(browser, path, "rows", height=300) as page:
        page.wait_for_function(has_arrived, timeout=20_000)
    with opened(browser, path, height=300) as page:
        assert page.locator(".chart svg").count() < 3
        count = "window.printed = document.querySelectorAll('.chart .role-mark.mark-rect').length"
        page.evaluate(f"addEventListener('beforeprint', () => {count})")
        page.pdf(page_ranges="1")
        assert page.evaluate("printed") == 3


def test_a_phone_shows_times_and_reasons_and_drops_a_tooltip(browser, tmp_path):
    serving = {"requests": "q512s1024_62q1s1121-7038_q2048s7135", "case_id": "mixed", "calls": 9}
    rows = [row("flashinfer", 1, variant="block_q=128 kernel_options=default", **serving), row("flashinfer", 2)]
    rows += [
        row("torch-sdpa-efficient", status="unsupported", reason="its paged kernel takes one query " * 3, **serving)
    ]
    with opened(browser, page_of(rows, tmp_path), width=390) as page:
        assert "2 prefill chunks and 62 decoding requests" in page.locator("#answer").inner_text()
        assert option(page, "requests", serving["requests"]).inner_text().startswith("2 prefill chunks")
        page.locator("h1").tap()
        wanted = page.locator("#left-out td, .totals td, #table td:is(.of-time_ms, .of-reason):not(:empty)")
        edges = wanted.evaluate_all("cells => cells.map(it => it.getBoundingClientRect().right)")
        assert len(edges) > 12
        assert 0 < min(edges) <= max(edges) <= 390
        page.locator("#answer").evaluate("it => it.scrollIntoView()")
        for leave in (page.locator("#answer h2").tap, lambda: page.evaluate("scrollBy(0, 40)")):
            settle(page)
            for cell in page.locator("#answer .cell").all():
                cell.tap()
            assert page.locator("#tip").is_visible()
            leave()
            page.wait_for_selector("#tip", state="hidden", timeout=5000)


def test_with_two_gpus_tooltips_and_remarks_name_theirs(browser, tmp_path):
    rows = [row("a", 1, device=name, warnings="throttled: hot") for name in ("H100", "H200")]
    rows += [row("b", status="wrong", reason="off", device="H200")]
    with opened(browser, page_of(rows, tmp_path)) as page:
        assert [tip_of(page, name)[2] for name in page.locator(".cell .name").all()] == ["H100", "H200"]
        assert page.locator("#warnings [data-heading=GPU]").all_inner_texts() == ["H100", "H200"]
        assert page.locator("#left-out [data-heading=GPU]").all_inner_texts() == ["H200"]
        assert "b on H200" in page.locator("#wrong").inner_text()
        assert page.locator(".answer h2").all_inner_texts()[0] == "H100: Only a was measured"


def test_the_page_mentions_a_quantised_q_and_what_moves_with_the_length(browser, tmp_path):
    rows = [row("a", seq, kv_dtype="fp8", seq=seq, batch=8 // seq) for seq in (2, 4)]
    with opened(browser, page_of(rows, tmp_path)) as page:
        assert "quantise q" in page.locator("#answer").inner_text()
        assert "at seq 2 / 4: batch 4 / 2" in page.locator("#answer").inner_text()
        choose(page, "seq=2")
        assert "batch 4 / 2" not in page.locator("#answer").inner_text()
