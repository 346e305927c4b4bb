"""`attnbench.Bench`, with real processes."""

import psutil
import pytest

import attnbench
from attnbench.analysis.candidates import verdict_of
from stored_rows import make_row, work_in
from support import RIGHT_NUMPY

SLEEPS = "import time\ndef prepare(case, seconds={}):\n    return lambda *qkv: time.sleep(seconds) or attention(*qkv)"


def test_each_candidate_gets_its_own_verdict_and_a_failure_costs_no_other(box, monkeypatch):
    def evaluate(source, **keywords):
        return bench.evaluate(box.write("mine.py", RIGHT_NUMPY, source), **keywords)

    work_in(box, monkeypatch)
    before = set(psutil.Process().children(recursive=True))
    rival = box.write("rival.py", RIGHT_NUMPY, SLEEPS.format(0.02))
    with attnbench.Bench(rival, heads=1, seq=[8, 16], head_dim=8, device="cpu", timeout=4, out="all.csv") as bench:
        wrong = evaluate("run = lambda q, k, v: attention(2 * q, k, v)")
        assert (wrong.status, wrong.passed, wrong.time_ms, len(wrong.rows)) == ("wrong", False, None, 1)
        assert "scale" in wrong.cause
        assert "seq 8" in wrong.failed_case
        assert evaluate("import os\nrun = lambda *qkv: os.abort()").status == "crashed"
        assert evaluate(SLEEPS.format(1000)).status == "timeout"
        assert "SyntaxError" in evaluate("def prepare(:", options={"tile": 1}).reason
        assert evaluate("x = " + "+".join(["1"] * 5_000)).status == "error"
        with pytest.raises(ValueError, match="one value for each option"):
            evaluate(SLEEPS.format(0), options={"seconds": [0, 1]})
        with pytest.raises(ValueError, match="unknown argument"):
            evaluate("", seq=4)
        fast = evaluate(SLEEPS.format(1000), options={"seconds": 0})
        assert (fast.status, fast.passed, fast.is_faster) == ("ok", True, True)
        assert fast.baseline_ms >= 40
        assert fast.speedup == fast.baseline_ms / sum(row["time_ms"] for row in fast.rows)
    assert set(psutil.Process().children(recursive=True)) <= before
    with pytest.raises(ValueError, match="closed"):
        evaluate("")
    saved = attnbench.load("all.csv")
    assert saved.backend.to_list() == ["rival"] * 2 + [f"mine@{n}" for n in (1, 2, 3, 4, 5, 6, 6)]
    assert saved.cause.dropna().to_list() == [wrong.cause]


def test_the_baseline_is_the_fastest_right_rival_of_each_case_weighted_by_its_calls():
    def rows(backend, short_ms, long_ms):
        return [make_row(backend, short_ms, case={"seq": 8}, calls=3), make_row(backend, long_ms, case={"seq": 16})]

    lossy = [row | {"status": "approximate"} for row in rows("lossy", 0.1, 0.1)]
    rivals = [*rows("a", 2.0, 9.0), *rows("b", 3.0, 6.0), *lossy]
    verdict = verdict_of(rows("mine", 1.0, 3.0), rivals)
    assert (verdict.time_ms, verdict.baseline_ms, verdict.speedup, verdict.is_faster) == (6, 12, 2, True)
    assert not any(verdict_of(rows("mine", ms, 6.0), rivals).is_faster for ms in (1.99, 5.0))
    assert verdict_of(lossy, rivals).status == "approximate"
    alone = verdict_of(rows("mine", 1.0, 3.0), rivals[:1])
    assert (alone.passed, alone.time_ms, alone.speedup, alone.is_faster) == (True, 6, None, False)
