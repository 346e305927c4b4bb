"""Timed calls are judged, on inputs that change."""

import numpy as np
import pytest
import torch

from attnbench.problem.storage import slots
from attnbench.runtime.devices import open_runtime
from attnbench.runtime.worker.variation import Variation
from support import make_case

ONCE = """
    def prepare(case, nth=0, tensor=0):
        calls = iter(range(10**9))
        def spoilt(arrays):
            if next(calls) == nth:
                arrays[tensor][0, -1, -1] *= 1.5
            return arrays
        def backward(q, k, v, out, dout):
            scores = q @ k.swapaxes(2, 3) * case.scale
            p = np.exp(scores - scores.max(-1, keepdims=True))
            p /= p.sum(-1, keepdims=True)
            ds = p * (dout @ v.swapaxes(2, 3) - (dout * out).sum(-1, keepdims=True)) * case.scale
            return spoilt([ds @ k, ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ dout])
        return (attention, backward) if case.needs_gradients else lambda q, k, v: spoilt([attention(q, k, v)])[0]
"""
TINY = ("--heads=2", "--head-dim=8", "--seq=8")


def test_one_bad_row_in_one_call_is_enough(box):
    table = box.compare(*box.plugin("once", ONCE), *TINY, "--phase=fwd,bwd,fwdbwd", "--option=nth=5,10,-1").table
    bad = table[table.variant != "nth=-1"]
    assert table[table.variant == "nth=-1"].status.to_list() == ["ok"] * 3
    assert bad.status.to_list() == ["wrong"] * 6
    assert bad.reason.str.startswith("right on some calls and wrong on others").all()
    assert bad.reason.str.contains(r"in 1 of 16 rows \(head 1, row 7\).* on timed call [16]$").all()
    assert bad.time_ms.isna().all()


def test_a_fault_that_shows_only_in_calls_back_to_back_is_found_at_the_end_of_a_queue(box):
    source = """
        last = [None]
        def run(q, k, v):
            is_repeat, last[0] = last[0] == q.tobytes(), q.tobytes()
            return attention(q, k, v) * (1 + is_repeat)
    """
    row = box.compare(*box.plugin("queued", source), *TINY).rows.loc["queued"]
    assert row.status == "wrong"
    assert "on timed call" in row.reason


def test_results_that_vary_within_the_limit_are_timed(box):
    source = """
        noise = np.random.default_rng(0)
        def run(q, k, v):
            return attention(q, k, v) * (1 + noise.uniform(-3e-6, 3e-6, q.shape)).astype(q.dtype)
    """
    assert box.compare(*box.plugin("noisy", source), *TINY).rows.status["noisy"] == "ok"


def test_a_backend_that_is_wrong_on_one_case_is_marked_in_the_ranking_of_another(box):
    source = "def run(q, k, v): return attention(q, k, v) * (2 if q.shape[2] == 9 else 1)"
    outcome = box.compare(*box.plugin("right"), *box.plugin("partly", source), "--heads=2", "--head-dim=8", "--seq=8,9")
    # Not the answer's footnote, which is there only if it happened to win or tie.
    assert ["partly" in line for line in outcome.out.splitlines() if "! wrong elsewhere" in line] == [True]
    box.run("report", "out.csv", "--where=seq=8", "--out=report.md")
    assert "wrong elsewhere" in (box.folder / "report.md").read_text()


def test_no_pattern_comes_twice_while_there_are_others():
    case = make_case(head_dim=64, value_dim=6)
    patterns = [Variation(case, number).signs(slots(case, "BHSD")["v"]) for number in range(64)]
    assert len(set(patterns)) == 64
    assert patterns[0] == bytes(24)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("columns", [1, 3, 64, 100])
def test_the_device_negates_columns_and_measures_rows_as_torch_does(device, dtype, columns):
    first = torch.randn(1001, columns, generator=torch.Generator().manual_seed(0)).to(device, getattr(torch, dtype))
    first[0, 0] = -torch.inf
    negated = np.arange(columns) % 3 == 0
    signs = b"".join(bytes(first.itemsize - 1) + bytes([128 * int(flag)]) for flag in negated)
    got, allowed = torch.zeros(1002, columns).to(first), torch.full((1001,), 0.25, device=device)
    runtime = open_runtime(device)
    runtime.synchronize()
    runtime.copy_negating(got.data_ptr(), first.data_ptr(), first.nbytes, signs)
    assert torch.equal(got[:-1], torch.where(torch.tensor(negated, device=device), -first, first))
    assert not got[-1].any()

    def is_within(signs=signs):
        runtime.synchronize()
        return runtime.rows_within(
            got.data_ptr(), first.data_ptr(), allowed.data_ptr(), tuple(first.shape), dtype, signs
        )

    assert is_within()
    assert not is_within(b"")
    for change, expected in ((0.2, True), (0.2, False), (torch.nan, False)):
        got[1000, -1] += change
        assert is_within() == expected
