"""What a report concludes, on rows whose answers are known."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.limits import roofline_percent
from attnbench.analysis.report.records import Records
from attnbench.results.reader import read_files
from report_rows import FROZEN, ran, row

LATER = "2026-02-01T00:00:00Z"


def stretches(rows):
    (answer,) = Summary(rows).answers
    return [(it.span, [name for team in it.teams for name in team], it.lead, it.rivals) for it in answer.stretches]


def sweep_of(**times):
    return [row(name, time, seq=128 * 2**step) for name, own in times.items() for step, time in enumerate(own)]


def test_it_says_where_the_winner_changes_and_by_how_much():
    assert stretches(sweep_of(a=[1, 2, 6, 12], b=[2, 3, 4, 6])) == [
        ("128 to 256", ["a"], "2.00× to 1.50×", ["b"]),
        ("512 to 1k", ["b"], "1.50× to 2.00×", ["a"]),
    ]


def test_a_tie_that_comes_and_goes_is_no_change():
    assert stretches(sweep_of(a=[1, 2.005, 4], b=[1.5, 2, 5])) == [
        ("128 to 512", ["a"], "1.50× to tie to 1.25×", ["b"])
    ]


def test_tied_winners_lead_the_first_that_is_not_tied():
    assert stretches([row("a", 1), row("b", 1.005), row("c", 3)]) == [("", ["a", "b"], "3.00×", ["c"])]


def test_backends_that_ran_one_kernel_equally_fast_share_the_win():
    rows = [ran("a", 1), ran("b", 1.02), ran("c", 1.1, kernel="flash")]
    assert stretches(rows) == [("", ["a", "b"], "1.10×", ["c"])]
    assert Summary(rows).answers[0].stretches[0].winners == "a = b"
    for generated in ("fusion_1", "triton_tem_fused_" + "x" * 60):
        rows = [row(name, ms, kernels=generated, kernel_ms=str(ms)) for name, ms in (("a", 1), ("b", 1.02))]
        assert stretches(rows) == [("", ["a"], "1.02×", ["b"])]


@pytest.mark.parametrize(
    ("kernel_ms", "around_ms", "lead"), [(1, 0.06, "1.06×"), (1, 0.02, "1.02×"), (1.06, 0, "1.06×")]
)
def test_a_slower_backend_with_the_winners_kernel_is_the_runner_up(kernel_ms, around_ms, lead):
    rows = [ran("a", 1), ran("slower", kernel_ms, around_ms)]
    assert stretches(rows) == stretches([*rows, ran("c", 1.3, kernel="flash")]) == [("", ["a"], lead, ["slower"])]
    assert stretches([*rows, ran("c", 1.012, kernel="flash")]) == [("", ["a"], "1.01×", ["c"])]


def test_a_backend_that_shares_the_win_in_some_cases_is_the_runner_up_in_all():
    rows = [ran("a", 1, seq=seq) for seq in (128, 256)] + [ran("c", 2, kernel="flash", seq=seq) for seq in (128, 256)]
    rows += [ran("b", 1, 0.05, seq=128), ran("b", 1, seq=256)]
    assert stretches(rows) == [("128 to 256", ["a"], "1.05× to tie", ["b"])]


@pytest.mark.parametrize(
    ("others", "headline"),
    [
        ([], "Only a was measured"),
        *(([row("b", status=status)], "Only a was measured") for status in ("unsupported", "unavailable", "oom")),
        ([row("b", status="wrong"), row("c", status="unavailable")], "Only a was measured; b gave a wrong result"),
        ([row("a", status="oom", seq=256)], "Only a was measured, in 1 of 2 cases"),
        ([row("b", 1, seq=256)], "No case has two exact results to compare"),
        ([row("b", 2), row("a", 1, seq=256)], "a is fastest in 1 of 2 cases; in 1 case a backend has no rival"),
        (
            [row("b", 2), row("b", 1, seq=256), row("b", 1, seq=512)],
            "a is fastest in 1 of 3 cases; in 2 cases a backend has no rival",
        ),
        ([row("b", 2), row("a", 2, seq=256), row("b", 1, seq=256)], "a and b are fastest in 1 of 2 cases each"),
        ([row("b", 1.05, time_low_ms=0.9)], "a and b are fastest or tied"),
        (
            [row("b", 4, time_low_ms=0.9)],
            "a and b are fastest or tied; in 1 case the noise is too high to tell who leads",
        ),
    ],
)
def test_the_headline_claims_no_more_than_the_rows_show(others, headline):
    assert [answer.headline for answer in Summary([row("a", 1), *others]).answers] == [headline]


def test_each_frameworks_best_is_named_for_the_cases_that_it_shares():
    times = {"torch": {"t": (1, 4, 9)}, "jax": {"j1": (1.5, 2), "j2": (3, 1)}}
    rows = [one | {"framework": name} for name, own in times.items() for one in sweep_of(**own)]
    scope = "in the 2 cases that it shares with another framework"
    assert Summary(rows).answers[0].frameworks == [
        f"Best of jax, {scope}: j1 (1 case), j2 (1 case). jax takes 1.00× to 1.50× the fastest time.",
        f"Best of torch, {scope}: t. torch takes 1.00× to 4.00× the fastest time.",
    ]
    assert Summary(rows, ["framework=jax"]).answers[0].frameworks == []


def test_an_approximate_row_is_timed_and_never_ranked():
    summary = Summary([row("a", 2), row("b", 3), row("lossy", 1, status="approximate")])
    assert (summary.answers[0].headline, summary.left_out) == ("a is fastest", [])
    assert Summary([row("lossy", 1, status="approximate")]).answers[0].headline == "No backend gave an exact result"


def test_two_gpus_are_compared_on_the_rows_that_both_have():
    there = {"device": "GPU B"}
    rows = [
        row("a", 8),
        row("b", 2),
        row("only-here", 1),
        row("a", 1, **there),
        row("b", 1, **there),
        row("c", 9, **there),
    ]
    assert list(map(str, Summary(rows).gpu_comparisons)) == [
        "GPU B is 4.00× as fast as GPU A: the geometric mean of 2 pairs of rows, from 2.00× to 8.00×."
    ]


def test_the_lead_is_over_another_backend_and_not_another_variant():
    rows = [row("a", 1, variant="x"), row("a", 1.1, variant="y"), row("b", 2)]
    assert stretches(rows) == [("", ["a [x]"], "2.00×", ["b"])]
    assert stretches(rows[:2]) == [("", ["a [x]"], "1.10×", ["a [y]"])]


@pytest.mark.parametrize(
    "loser",
    [row("b", 0.1, status="wrong"), row("b"), row("b", float("nan")), row("b", 0.0), row("b", -1.0)],
)
def test_only_a_right_row_with_a_time_can_win(loser):
    rows = [row("a", 1), loser]
    assert stretches(rows) == [("", ["a"], "", [])]
    assert [remark.labels for remark in Summary(rows).left_out] == [["b"]]


def test_a_case_that_nobody_got_right_is_in_the_answer():
    rows = [*sweep_of(a=[1, 2]), row("a", seq=512, status="oom")]
    assert [found[:2] for found in stretches(rows)] == [("128 to 256", ["a"]), ("512", [])]


@pytest.mark.parametrize(
    "other", [{"scenario": "other"}, {"device": "GPU B"}, {"timer": "host"}, {"load": "sustained"}, {"cache": "warm"}]
)
def test_unlike_measurements_are_ranked_apart(other):
    summary = Summary([row("a", 1), row("b", 2), row("a", 9, **other), row("b", 3, **other)])
    assert sorted((it.headline, it.stretches[0].lead) for it in summary.answers) == [
        ("a is fastest", "2.00×"),
        ("b is fastest", "3.00×"),
    ]
    assert not summary.repeats.superseded


def test_the_latest_of_a_repeated_key_stands_and_the_report_says_so():
    rows = [row("a", 3, started_at=LATER), row("a", 1), row("b", 2)]
    assert stretches(rows) == stretches(rows[::-1]) == [("", ["b"], "1.50×", ["a"])]
    (notice,) = Summary(rows).notices
    assert "1 row set aside" in notice
    assert "200.0%" in notice


def test_a_later_failure_displaces_a_time_but_a_missing_library_does_not():
    assert not Summary([row("a", 1), row("a", status="wrong", started_at=LATER)]).answers
    assert (
        Summary([row("a", 1), row("a", status="unavailable", started_at=LATER)]).answers[0].headline
        == "Only a was measured"
    )


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ([row("a", 1, warnings="throttled: it was hot; wait")], "throttled"),
        ([row("a", 1, started_at=LATER), row("a", status="wrong")], "wrong in an earlier run"),
        ([row("a", 1), row("a", status="wrong", phase="bwd")], "wrong elsewhere"),
        ([row("a", 1, queued_ms=5), row("b", 2, queued_ms=2)], "b is faster in a loop"),
    ],
)
def test_a_doubtful_winner_carries_its_warning(rows, warning):
    assert Summary(rows).answers[0].stretches[0].warnings == [warning]


def test_a_noisy_queue_on_a_cpu_casts_no_doubt_on_the_winner():
    rows = [row("a", 1, queued_ms=5, timer="host"), row("b", 2, queued_ms=2, timer="host")]
    assert Summary(rows).answers[0].stretches[0].warnings == []


@pytest.mark.parametrize(
    ("cases", "axis", "kinds"),
    [
        ([{"seq": s, "batch": 1024 // s, "heads": 256 // d, "head_dim": d} for s in (128, 256, 512, 1024)
          for d in (32, 64, 128)], ("seq", "batch"), 3),
        ([{"seq": 1, "kv_seq": s, "batch": b} for s in (64, 128, 256) for b in (1, 16)], ("kv_seq",), 2),
        ([{"heads": h, "phase": phase} for h in (1, 8) for phase in ("fwd", "bwd")], (), 4),
        ([{"seq": 64, "mask": "none"}, {"seq": 128, "mask": "causal"}], (), 2),
        ([{"case_id": "c1"}, {"case_id": "c2"}], (), 2),
    ],
)  # fmt: skip
def test_the_swept_axis_is_found(cases, axis, kinds):
    (sweep,) = Summary([row("a", 1, **case) for case in cases]).sweeps
    assert (sweep.axis, len(sweep.kinds())) == (axis, kinds)


def test_roofline_takes_the_limit_that_binds():
    peaks = {"peak_tflops": 100.0, "peak_gb_per_s": 1000.0}  # 1 ms is 1e11 FLOPs, or 1e9 bytes
    assert roofline_percent(row("a", 4, flops=10**11, moved_bytes=10**8, **peaks)) == pytest.approx(25)
    assert roofline_percent(row("a", 4, flops=10**11, moved_bytes=3 * 10**9, **peaks)) == pytest.approx(75)
    assert roofline_percent(row("a", 4, flops=10**11, moved_bytes=10**8, peak_gb_per_s=1000.0)) is None


@pytest.mark.parametrize("name", ["default", "jax-vs-torch"])
def test_on_real_results_the_winner_and_its_lead_are_those_that_pandas_finds(name):
    cases = pd.read_csv(FROZEN / f"{name}.csv").sort_values("time_ms").groupby("case_id")
    expected = {key: (own.backend.iloc[0], own.time_ms.iloc[1] / own.time_ms.iloc[0]) for key, own in cases}
    contests = Summary(read_files([FROZEN / f"{name}.csv"])).contests
    assert {it.case["case_id"]: (it.winners[0]["backend"], it.lead) for it in contests} == expected


ANY_ROW = st.builds(
    row,
    st.sampled_from("abc"),
    st.sampled_from([None, 0.0, 1.0, 1.005, 2.0, float("inf")]),
    status=st.sampled_from(["ok", "ok", "approximate", "wrong", "unavailable"]),
    seq=st.sampled_from([1, 128, 256]),
    phase=st.sampled_from(["fwd", "bwd"]),
    device=st.sampled_from(["GPU A", None]),
    scenario=st.sampled_from(["custom", "other"]),
)


@given(st.lists(ANY_ROW, max_size=20))
def test_every_row_is_ranked_left_out_or_superseded_and_in_the_table(rows):
    summary = Summary(rows)
    left_out = sum(len(remark.rows) for remark in summary.left_out)
    assert len(summary.timed) + left_out + len(summary.repeats.superseded) == len(rows)
    assert len(Records(summary).all) == len(rows)
    assert all(won["status"] == "ok" for contest in summary.contests for won in contest.winners)
