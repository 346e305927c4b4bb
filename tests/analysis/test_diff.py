"""`attnbench diff`."""

import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attnbench.analysis.gates import verdict as gate_verdict
from attnbench.analysis.investigation.changes import REGRESSIONS, compare_runs
from attnbench.errors import InputError
from attnbench.plan.gates import Gate
from attnbench.runtime.status import Status
from report_rows import FROZEN
from stored_rows import HOSTILE, has_control_characters, invoke, make_row, write_rows


@pytest.fixture
def diff(tmp_path):
    def run(old, new, *options):
        return invoke("diff", write_rows(tmp_path / "old.csv", *old), write_rows(tmp_path / "new.csv", *new), *options)

    return run


def test_two_honest_runs_flag_nothing():
    outcome = invoke("diff", FROZEN / "default.csv", FROZEN / "default-repeat.csv")
    assert (outcome.exit_code, "No regression: 6 same" in outcome.stdout) == (0, True)


def test_one_backend_made_a_tenth_slower_is_flagged_and_no_other(tmp_path):
    table = pd.read_csv(FROZEN / "default-repeat.csv")
    table.loc[table.backend == "torch-sdpa-flash", ["time_ms", "time_low_ms", "time_high_ms"]] *= 1.1
    table.to_csv(tmp_path / "slowed.csv", index=False)
    outcome = invoke("diff", FROZEN / "default.csv", tmp_path / "slowed.csv")
    assert outcome.exit_code == 1
    assert re.findall(r"%  slower +(\S+)", outcome.stdout) == ["torch-sdpa-flash"]


FAILURES = ("wrong", "error", "crashed", "timeout", "oom")


@pytest.mark.parametrize("old", [None, *Status])
def test_a_failure_is_a_regression_unless_the_old_file_had_it(old):
    before = [make_row("kept")] + [make_row() | {"status": old}] * bool(old)
    for new in Status:
        changes = compare_runs(before, [make_row("kept"), make_row() | {"status": new}], 0.05, False)
        lost_its_time = old in ("ok", "approximate") and new not in ("ok", old)
        expected = lost_its_time or (new in FAILURES and new != old)
        assert any(change.verdict in REGRESSIONS for change in changes) == expected, new


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (None, {"case": {"seq": 16}, "backend": "kept"}, "new failure"),
        (None, {"backend": "added"}, "new failure"),
        (None, {"backend": "kept", "variant": "block=2"}, "new failure"),
        (None, {"backend": "kept", "cache": "warm"}, "new failure"),
        ("unsupported", {}, "now fails"),
        ("oom", {}, "fails differently"),
    ],
)
def test_a_new_failure_is_listed_with_its_reason_and_fails_the_command(diff, old, new, verdict):
    kept = make_row("kept")
    outcome = diff([kept] + [make_row(status=old)] * bool(old), [kept, make_row(status="wrong", reason="dq", **new)])
    assert outcome.exit_code == 1
    assert re.search(rf"wrong +{verdict} .* dq\n", outcome.stdout)
    assert f"1 regression: 1 {verdict}, 1 same." in outcome.stdout


def test_a_new_failure_counts_where_no_time_can_be_compared(diff):
    for new in (make_row(status="wrong"), make_row("added", status="wrong")):
        assert diff([make_row(status="unsupported")], [new]).exit_code == 1


@pytest.mark.parametrize(
    ("new", "options", "code", "said"),
    [
        (make_row(ms=1.1), (), 1, "+10.0%  slower"),
        (make_row(ms=1.04), (), 0, "1 same"),
        (make_row(ms=1.04), ("--threshold", "3%"), 1, "1 slower"),
        (make_row(ms=1.1), ("--threshold", "15"), 0, "1 same"),
        (make_row(ms=1.2, spread=0.3), (), 0, "+20.0%  cannot tell"),
        (make_row(ms=0.8, spread=0.3), (), 0, "-20.0%  cannot tell"),
        (make_row(spread=0.1), (), 0, "No regression: 1 cannot tell"),
        (make_row(spread=0.1), ("--threshold", "15"), 0, "1 same"),
        (make_row(ms=1.08, spread=0.01), (), 1, "1 slower"),
        (make_row(ms=0.8), (), 0, "-20.0%  faster"),
        (make_row(queued_ms=3.0), (), 0, "a call in a loop went from 1.00 to 3.00 ms"),
        (make_row(status="wrong", reason="dq is off"), (), 1, "dq is off"),
        (make_row(status="unavailable"), (), 1, "1 now fails"),
        (make_row(time_ms=None), (), 1, "it has no time"),
    ],
)
def test_verdicts(diff, new, options, code, said):
    outcome = diff([make_row()], [new], *options)
    assert outcome.exit_code == code
    assert said in outcome.stdout


def test_only_a_missing_row_that_was_ok_is_a_regression(diff):
    kept = make_row("kept")
    assert diff([kept, make_row(status="oom")], [kept, make_row("added")]).exit_code == 0
    outcome = diff([kept, make_row()], [kept])
    assert (outcome.exit_code, "1 missing" in outcome.stdout) == (1, True)


def test_a_variant_under_another_name_is_matched_by_its_options_if_that_is_unambiguous(diff):
    big, large, spelt_out = (make_row(variant=name, options='{"block": 2}') for name in ("big", "large", "block=2"))
    out = diff([big], [spelt_out]).stdout
    assert "variant: big -> block=2" in out
    assert "No regression: 1 same" in out
    assert "1 missing, 1 same" in diff([big, spelt_out], [spelt_out]).stdout
    other_options = spelt_out | {"options": '{"block": 4}'}
    for old, new in (([big, large], spelt_out), ([big], other_options), ([make_row(variant="eager")], make_row())):
        with pytest.raises(InputError, match="no row in common"):
            diff(old, [new])


def test_it_shows_what_changed(diff):
    old = make_row(versions="cudnn=9 torch=2.1", kernels="fast_kernel", kernel_ms="1", plugin_digest="p1")
    new = make_row(ms=2.0, versions="cudnn=9 torch=2.2", kernels="slow_kernel", kernel_ms="2", plugin_digest="p2")
    out = diff([old], [new]).stdout
    for said in ("torch: 2.1 -> 2.2", "plugin_digest: p1 -> p2", "gone fast_kernel", "new  slow_kernel", "1 slower"):
        assert said in out
    assert "cudnn" not in out


@pytest.mark.parametrize("cells", [{"device": "A100"}, {"form_factor": "PCIe"}, {"timer": "host"}])
def test_other_gpus_and_timers_only_when_told(diff, cells):
    with pytest.raises(InputError, match="--force"):
        diff([make_row()], [make_row(ms=2.0, **cells)])
    assert diff([make_row()], [make_row(ms=2.0, **cells)], "--force").exit_code == 1


def test_each_gpu_of_a_mixed_file_meets_itself(diff):
    rows = [make_row(ms=1.0), make_row(ms=3.0, device="A100")]
    assert "No regression: 2 same" in diff(rows, rows[::-1]).stdout
    with pytest.raises(InputError, match="one kind of GPU"):
        diff(rows, [make_row(device="B200")], "--force")


def test_of_a_repeated_row_the_latest_counts_and_it_says_so(diff):
    outcome = diff([make_row()], [make_row(ms=2.0, started_at="2026-02-01T00:00:00Z"), make_row()])
    assert outcome.exit_code == 1
    assert "latest" in outcome.stderr


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ([make_row()], [], "no rows"),
        ([make_row()], [make_row("renamed")], "keep the file's name"),
        ([make_row()], [make_row(cache="warm")], "cache cold"),
        ([make_row()], [make_row(case={"seq": 16})], "same case"),
        ([make_row(status="oom")], [make_row()], "no time was compared"),
    ],
)
def test_comparing_nothing_is_no_pass(diff, old, new, said):
    with pytest.raises(InputError, match=said):
        diff(old, new)


@pytest.mark.parametrize("threshold", ["nan", "inf", "-1", "much"])
def test_a_threshold_cannot_hide_everything(diff, threshold):
    with pytest.raises(InputError, match="percentage"):
        diff([make_row()], [make_row(ms=2.0)], "--threshold", threshold)


@given(st.floats(0.5, 2), st.floats(0, 0.2), st.floats(0, 0.3))
def test_swapping_the_files_swaps_the_verdict(ms, spread, threshold):
    one, other = [make_row(spread=spread)], [make_row(ms=ms)]
    verdicts = {compare_runs(*sides, threshold, False)[0].verdict for sides in ((one, other), (other, one))}
    assert verdicts in ({"same"}, {"cannot tell"}, {"slower", "faster"})


def test_text_stays_text(diff):
    cells = {"kernels": HOSTILE, "kernel_ms": "1", "versions": HOSTILE, "warnings": HOSTILE}
    new = [make_row(HOSTILE, ms=2.0, **cells), make_row(status="error", reason=HOSTILE)]
    out = diff([make_row(HOSTILE), make_row()], new).stdout
    assert "[red]x[/red]" in out
    assert not has_control_characters(out)


@pytest.mark.parametrize(
    ("metric", "old", "new", "code", "said"),
    [
        ("peak_mem_mib", 16.0, 320.0, 1, "+1900.0%  worse"),
        ("peak_mem_mib", 0.0, 64.0, 1, "1 worse"),
        ("peak_mem_mib", 0.0, 0.004, 0, "1 same"),
        ("peak_mem_mib", 64.0, 0.0, 0, "1 better"),
        ("queued_ms", 1.0, 1.04, 0, "1 same"),
        ("queued_ms", 1.0, None, 1, "it has no queued_ms now"),
        ("mean_error", 0.002, 0.03, 1, "1 worse"),
    ],
)
def test_another_metric_is_the_gate(diff, metric, old, new, code, said):
    outcome = diff([make_row(**{metric: old})], [make_row(ms=9.0, **{metric: new})], "--metric", metric)
    assert (outcome.exit_code, said in outcome.stdout) == (code, True)


def test_memory_that_has_grown_is_pointed_out_by_default(diff):
    outcome = diff([make_row(peak_mem_mib=16.0)], [make_row(peak_mem_mib=320.0)])
    assert outcome.exit_code == 0
    assert "peak_mem_mib went from 16.0 to 320" in outcome.stdout


def test_a_kernel_that_has_become_lossy_is_a_regression(diff):
    outcome = diff([make_row()], [make_row(ms=0.5) | {"status": "approximate"}])
    assert (outcome.exit_code, "1 now approximate" in outcome.stdout) == (1, True)


@pytest.mark.parametrize(
    ("metric", "message"), [("peak_mem", "Did you mean 'peak_mem_mib'"), ("plan_ms", "no row has")]
)
def test_a_metric_that_cannot_gate_is_refused(diff, metric, message):
    with pytest.raises(InputError, match=message):
        diff([make_row()], [make_row()], "--metric", metric)


def test_json_has_each_row_with_its_verdict(diff):
    outcome = diff([make_row(), make_row("gone")], [make_row(ms=2.0)], "--json")
    answer = json.loads(outcome.stdout)
    assert (outcome.exit_code, answer["passed"]) == (1, False)
    assert [(row["backend"], row["verdict"], row["ratio"], row["old"]["time_ms"]) for row in answer["rows"]] == [
        ("mine", "slower", 2.0, 1.0),
        ("gone", "missing", None, 1.0),
    ]


def test_markdown_has_the_gates_and_fits_a_comment(diff, tmp_path):
    old = [make_row("base"), *(make_row(variant=f"{n} @someone | x") for n in range(300))]
    new = [old[0], *(row | {"status": "wrong", "reason": "long " * 80} for row in old[1:])]
    gates = gate_verdict([Gate("time_ms", "max_ratio", 1.0)], new, "base")
    (tmp_path / "new.verdict.json").write_text(json.dumps(gates))
    assert diff(old, new, "--out", tmp_path / "comment.md").exit_code == 1
    text = (tmp_path / "comment.md").read_text()
    assert text.startswith("### 300 regressions: 300 now fails, 1 same. The gates FAIL.")
    assert "| `mine:0 @someone \\| x` |" in text
    assert "against base: FAIL" in text
    assert len(text) < 65_536
    with pytest.raises(InputError, match=r"ends in \.md"):
        diff(old, new, "--out", tmp_path / "old.csv")
