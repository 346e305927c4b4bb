"""`--tolerance`: noise is admitted, and a mistake never is, even when noise covers it."""

import itertools
import math
import re

import numpy as np
import pytest
import torch

from attnbench.operators.softmax.diagnosis.lossy import why_not_lossy
from attnbench.reference.arrays import Arrays
from in_process import case_of, fault_of, plugin_of
from support import expectations_of, make_case


def coarse(x, levels):
    step = abs(x).max(-1, keepdims=True) / levels
    return (x / step).round() * step


def quantised(case, inputs, levels=127, mask=None, scale=1.0, before=lambda q: q, after=lambda out: out):
    q, k, v = (coarse(inputs[name].astype("f8"), levels) for name in "qkv")
    q = before(q)
    b, h, i, j = np.ix_(*map(range, (case.batch, case.heads, case.seq, case.kv_seq)))
    seen = (mask or (lambda visible, i, j: visible(i, j)))(lambda i, j: case.mask.visible(b, h, i, j), i, j)
    scores = np.where(seen, q @ k.swapaxes(2, 3) * case.scale * scale, -1e30)
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * seen
    return after(weights @ v / weights.sum(-1, keepdims=True).clip(1e-30)).astype("f2").astype("f4")


def objection(case, tolerance=1.0, **kernel):
    usual = 0.0
    for number, (name, expectation) in enumerate(expectations_of(Arrays(), case).items()):
        out = quantised(case, expectation.inputs, **kernel)
        assert number or expectation.error("out", out) > expectation.limit("out")
        usual = usual or float(expectation.row_errors("out", out).mean())
        if why := why_not_lossy(expectation, {"out": out}, name, math.inf if number else tolerance, usual):
            return why
    return None


@pytest.mark.parametrize(
    ("levels", "mask", "head_dim"), list(itertools.product([127, 7], ["none", "causal", "window:9"], [8, 64]))
)
def test_eight_and_four_bits_are_only_noise(levels, mask, head_dim):
    assert objection(make_case(seq=96, head_dim=head_dim, mask=mask, dtype="float16"), levels=levels) is None


def test_noise_above_the_tolerance_is_not_admitted():
    assert "above the tolerance" in objection(make_case(seq=96, head_dim=64, dtype="float16"), 0.05, levels=7)


def spoilt(out):
    out[0, 1, 64:66] = 0
    return out


@pytest.mark.parametrize(
    ("mask", "kernel", "cause"),
    [
        ("causal", {"mask": lambda visible, i, j: visible(i + 1, j)}, "off by"),
        ("window:200", {"mask": lambda visible, i, j: visible(i, j) | visible(i - 1, j)}, "window off by"),
        ("padding:250", {"mask": lambda visible, i, j: j <= 250 + 0 * i}, "leaked: key 250"),
        ("prefix-lm:200", {"mask": lambda visible, i, j: (j < 199) | (j <= i)}, "key 199"),
        ("none", {"mask": lambda visible, i, j: j != 130 + 0 * i}, "key 130"),
        ("none", {"scale": 1.05}, "a different scale"),
        ("none", {"after": lambda out: out * 1.05}, "out is 1.05 times the right value"),
        ("none", {"after": spoilt}, "far worse than the rest"),
        ("none", {"after": lambda out: out * np.nan}, "not finite"),
    ],
)
def test_a_mistake_under_the_noise_is_wrong_at_any_tolerance(mask, kernel, cause):
    assert cause in objection(make_case(seq=256, head_dim=32, mask=mask, dtype="float16"), **kernel)


@pytest.mark.parametrize(("mask", "head_dim"), [("none", 64), ("causal", 128)])
def test_a_kernel_that_normalises_q_is_not_blamed_on_one_scale(mask, head_dim):
    case = make_case(seq=128, head_dim=head_dim, mask=mask, dtype="float16")
    assert "is systematic" in objection(case, before=lambda q: q / np.linalg.norm(q, axis=-1, keepdims=True))
    assert "a different scale" in objection(case, scale=head_dim**-0.5)


@pytest.mark.parametrize("lost", [lambda j: j // 64 == 100, lambda j: j == 5000, lambda j: j % 1024 == 511])
def test_keys_that_are_lost_in_a_long_row_are_wrong_at_any_tolerance(lost):
    case = make_case(heads=1, seq=1, kv_seq=12288, head_dim=32, dtype="float16")
    assert "off by whole terms" in objection(case, mask=lambda visible, i, j: ~lost(j) & (i >= 0))


@pytest.mark.parametrize("noise", ["none", "zero point", "random"])
def test_noise_that_does_not_cancel_in_a_long_row_is_no_lost_key(noise):
    case = make_case(heads=2, seq=2, kv_seq=12288, head_dim=32, dtype="float16")
    added = {"none": 0, "zero point": 0.002, "random": np.random.default_rng(0).normal(0, 0.001, (2, 2, 32))}[noise]
    assert objection(case, after=lambda out: out + added) is None


def test_a_lossy_row_is_timed_marked_gated_and_reproduced_only_under_a_tolerance(box):
    lossy = box.plugin("lossy", "run = lambda q, k, v: attention(q, k, (v * 32).round() / 32)")
    arguments = (*lossy, *box.plugin("exact"), "--heads", "2", "--seq", "64", "--head-dim", "16")
    assert box.compare(*arguments, out="strict.csv").rows.status["lossy"] == "wrong"
    gate = box.write("s.toml", 'baseline = "exact"\n[[gates]]\nmetric = "mean_error"\nmax = 0.001')
    outcome = box.compare(gate, *arguments, "--tolerance", "0.05")
    row = outcome.rows.loc["lossy"]
    assert (outcome.code, row.status, row.tolerance, row.time_ms > 0) == (0, "approximate", 0.05, True)
    assert row.mean_error == pytest.approx(12**-0.5 / 32, rel=0.2)  # uniform rounding, of values of size 1
    assert "mean_error <= 0.001: worst is" in outcome.out
    assert "--tolerance 0.05" in box.run("repro", "out.csv", "lossy", "--out", "bug.py").out
    assert "tolerance was 0.05" in box.compare(gate, *arguments, "--resume").err
    assert box.compare(*lossy, *arguments[4:], "--tolerance", "0.05", out="alone.csv").code == 0


def test_a_reason_describes_the_output_that_it_objects_to():
    def prepare(case):
        def run(q, k, v):
            k = k * 1  # so that it has a hook of its own
            k.register_hook(lambda dk: dk * 2)
            return torch.nn.functional.scaled_dot_product_attention(q, k, v + ((v * 32).round() / 32 - v).detach())

        return run

    case = case_of(kv_heads=4, phase="fwdbwd")
    cause, place, size = re.split("[:;] ", fault_of(plugin_of(prepare), case, tolerance=0.05))
    assert (cause[:9], place[:11]) == ("dk is 2.0", "dk is wrong")
    assert size.startswith("row error 1")
    place, size = fault_of(plugin_of(prepare), case).split("; ")
    assert (place[:12], size[:13]) == ("out is wrong", "row error 0.0")
