"""The screen that ends a run, and `attnbench show`."""

import re

import pytest

from attnbench.errors import InputError
from attnbench.results.columns import LIST_SEPARATOR
from report_rows import FROZEN, default_like, row, written
from stored_rows import HOSTILE, has_control_characters, invoke, make_row, write_rows
from support import H100, H200

RIGHT_AT_2_AND_WRONG_AT_3 = """
    import attnbench
    del run
    def prepare(case):
        if case.seq > 3:
            raise attnbench.Unsupported("too long")
        return lambda q, k, v: attention(q, k, v) * (case.seq - 1)
"""


def test_a_run_of_the_default_size_ends_in_one_screen(tmp_path):
    assert len(invoke("show", written(tmp_path / "rows.csv", default_like())).stdout.splitlines()) <= 30


@pytest.mark.parametrize("width", [80, 200])
def test_jax_with_the_winners_kernel_is_the_runner_up_in_a_terminal_of_any_width(monkeypatch, width):
    monkeypatch.setattr("attnbench.ui.terminal.console._UNWRAPPED", width)
    answer = invoke("show", FROZEN / "jax-vs-torch.csv").stdout.partition("torch-sdpa-cudnn is fastest")[2]
    assert re.search(r"1.08× to 1.05× +jax-cudnn\n", answer)
    assert "Best of jax: jax-cudnn. jax takes 1.05× to 1.08× the fastest time." in answer
    assert "Best of torch: torch-sdpa-cudnn. torch is the fastest framework." in answer
    assert "pallas" not in answer


def test_what_changes_together_with_the_length_is_named(tmp_path):
    rows = [row("a", 1, seq=1024, batch=16, head_dim=64), row("a", 2, seq=4096, batch=4, head_dim=128)]
    assert "at seq 1k / 4k: batch 16 / 4, head dim 64 / 128" in invoke("show", written(tmp_path / "r.csv", rows)).stdout


@pytest.mark.parametrize(("other", "title"), [({"softcap": 30.0}, "no softcap"), ({"scale": 0.3}, "default scale")])
def test_the_case_that_has_only_defaults_has_a_title_too(tmp_path, other, title):
    rows = [row("a", 1), row("a", 2, case_id="c000000000001", **other)]
    assert re.search(f"^{title} +a", invoke("show", written(tmp_path / "r.csv", rows)).stdout, re.MULTILINE)


def test_a_filter_does_not_make_the_others_wrong():
    out = invoke("show", FROZEN / "jax-vs-torch.csv", "--where", "backend=jax-cudnn").stdout
    assert "Of the selected rows, only jax-cudnn was measured." in out


def test_every_stored_file_opens():
    """Some hold the steps of a model."""
    assert "fastest" in invoke("show", *H100.glob("*.csv"), *H200.glob("*.csv")).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_models_results_are_left_out_with_a_remark(tmp_path, encoding):
    (model := tmp_path / "model.csv").write_text("model_schema,model,step_ms\n1,llama,2.5\n", encoding=encoding)
    calls = written(tmp_path / "run.csv", [row("a", 1), row("b", 2)])
    outcome = invoke("show", model, calls)
    assert (outcome.exit_code, "a is fastest" in outcome.stdout) == (0, True)
    assert "model.csv is left out" in outcome.stderr
    with pytest.raises(InputError, match="steps of a whole model"):
        invoke("show", model)


@pytest.mark.parametrize(("flops", "unit", "other"), [(10**6, "GB/s", "TFLOP/s"), (10**12, "TFLOP/s", "GB/s")])
def test_tables_are_for_every_case_with_the_rate_that_bounds_it(tmp_path, flops, unit, other):
    rows = [row("a", 1, seq=seq, flops=flops, moved_bytes=10**6, tflops=1.0, gb_per_s=1.0) for seq in range(1, 7)]
    out = invoke("show", written(tmp_path / "rows.csv", rows), "--tables").stdout
    assert (out.count(unit), out.count(other)) == (6, 0)


def test_a_large_run_says_each_thing_once_and_ends_with_what_is_wrong(box):
    plugins = (
        *box.plugin("absent", "import no_such_library"),
        *box.plugin("off", RIGHT_AT_2_AND_WRONG_AT_3),
    )
    outcome = box.compare(*plugins, "--seq", ",".join(map(str, range(2, 26))), "--heads", "1", "--head-dim", "8")
    assert "vs best" not in outcome.out
    assert outcome.out.count("no_such_library") == outcome.out.count("absent: unavailable") == 1
    assert re.search(r"\nFailed\noff: wrong in 1 of 24 cases: .* seq 3,", outcome.out)
    assert len(outcome.err.splitlines()) < 12
    command, name, *options = outcome.out.splitlines()[-1].partition("attnbench ")[2].split()
    assert invoke(command, box.folder / name, *options).stdout.count("vs best") == 1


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
    assert "Only exact was measured with an exact result." in out
    assert re.search(r"int8 +1.00 +3.0e-02 +2.00 +2.0e-03", out)


def test_text_stays_text(tmp_path):
    rows = [make_row(HOSTILE, scenario=HOSTILE, warnings=HOSTILE), make_row("b", status="error", reason=HOSTILE)]
    out = invoke("show", write_rows(tmp_path / "rows.csv", *rows)).stdout
    assert "[red]x[/red]" in out
    assert not has_control_characters(out)


def test_the_answer_for_an_fp8_cache_mentions_a_quantised_q(tmp_path):
    def shown(*rows):
        return " ".join(invoke("show", written(tmp_path / "rows.csv", list(rows))).stdout.split())

    exact = row("exact", 0.3, kv_dtype="fp8")
    lossy = row("lossy", 0.2, kv_dtype="fp8", status="approximate", mean_error=0.035, tolerance=0.1)
    assert "quantise q" in shown(exact)
    assert "quantise q" not in shown(row("exact", 0.3))
    assert re.search(r"lossy is approximate, and faster .* 1\.50×, .* 3\.5%", shown(exact, lossy))
    assert "and faster" not in shown(exact, lossy | {"time_ms": 0.4})
