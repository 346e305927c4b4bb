"""The screen that ends a run, and `attnbench show`."""

import re

import pandas as pd

from attnbench.results.columns import LIST_SEPARATOR
from stored_rows import HOSTILE, has_control_characters, invoke, make_row, write_rows
from support import H100, ROOT


def test_the_default_run_ends_in_one_screen_which_the_readme_shows():
    out = invoke("show", H100 / "default.csv").stdout
    assert len(out.splitlines()) <= 30
    excerpt = re.search(
        r"\$ attnbench show results/h100/default.csv\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL
    )
    assert all(line in out for line in excerpt[1].splitlines() if line != "...")


def test_the_serving_page_shows_the_stored_run():
    out = " ".join(invoke("show", H100 / "serving.csv").stdout.split())
    excerpt = re.findall(r"^requests .*", (ROOT / "docs/serving.md").read_text(), re.MULTILINE)
    assert excerpt
    assert [line for line in excerpt if " ".join(line.split()) not in out] == []


def test_a_lead_is_over_the_next_kernel_and_follows_the_axis():
    table = pd.read_csv(H100 / "decode.csv").query("batch == 1 and kv_seq == 1024 and status == 'ok'")
    is_cudnn = table.kernels.str.contains("cudnn_generated")
    lead = table[~is_cudnn].time_ms.min() / table[is_cudnn].time_ms.min()
    assert re.search(rf"batch 1 +1k to 128k .* {lead:.2f}× to 1", invoke("show", H100 / "decode.csv").stdout)


def test_tables_are_for_every_case_with_the_rate_that_bounds_it():
    for name, unit, other in (("decode", "GB/s", "TFLOP/s"), ("default", "TFLOP/s", "GB/s")):
        out = invoke("show", H100 / f"{name}.csv", "--tables").stdout
        assert (out.count(unit), out.count(other)) == (pd.read_csv(H100 / f"{name}.csv").case_id.nunique(), 0)


def test_a_large_run_says_each_thing_once_and_ends_with_what_is_wrong(box):
    plugins = (
        *box.plugin("fine"),
        *box.plugin("absent", "import no_such_library"),
        *box.plugin("off", "def run(q, k, v): return attention(q, k, v) * (1 + (q.shape[2] == 9))"),
    )
    outcome = box.compare(*plugins, "--seq", ",".join(map(str, range(2, 18))), "--heads", "1", "--head-dim", "8")
    assert "vs best" not in outcome.out
    assert outcome.out.count("no_such_library") == outcome.out.count("absent: unavailable") == 1
    assert re.search(r"\nFailed\noff: wrong in 1 of 16 cases: .* seq 9,", outcome.out)
    assert len(outcome.err.splitlines()) < 12
    command = outcome.out.splitlines()[-1].partition("attnbench ")[2]
    assert box.run(*command.split()).out.count("vs best") == 16


def test_a_winner_is_marked_only_with_the_warnings_that_bear_on_its_rank(tmp_path):
    warnings = LIST_SEPARATOR.join(["throttled: by heat", "unsteady wall_ms: it scatters"])
    path = write_rows(tmp_path / "rows.csv", make_row("a", 1.0, warnings=warnings), make_row("b", 2.0))
    assert re.findall(r"^\[.*", invoke("show", path).stdout, re.MULTILINE) == ["[1] throttled"]
    assert "unsteady" not in invoke("show", path, "--tables").stdout  # they have no wall_ms
    assert "unsteady wall_ms" in invoke("why", path, "b", "a").stdout


def test_error_stands_beside_time_for_lossy_rows(tmp_path):
    rows = [make_row("exact", 2.0, mean_error=0.002), make_row("int8", mean_error=0.03) | {"status": "approximate"}]
    out = invoke("show", write_rows(tmp_path / "rows.csv", *rows)).stdout
    assert re.search(r"~ +int8 +1.000 .* approximate", out)
    assert "exact is alone in being right" in out
    assert re.search(r"int8 +1.00 +3.0e-02 +2.00 +2.0e-03", out)


def test_text_stays_text(tmp_path):
    rows = [make_row(HOSTILE, scenario=HOSTILE, warnings=HOSTILE), make_row("b", status="error", reason=HOSTILE)]
    out = invoke("show", write_rows(tmp_path / "rows.csv", *rows)).stdout
    assert "[red]x[/red]" in out
    assert not has_control_characters(out)
