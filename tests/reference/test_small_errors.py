"""Faults that random inputs, or a limit on the worst row alone, would let through."""

import pytest
import torch

from attnbench.operators.softmax.reference.attention import attend
from attnbench.reference.arrays import Arrays
from support import expect, expectations_of, make_case


def attention(case, inputs, bug=None, in_dtype=False):
    dtype = getattr(torch, case.dtype)
    q, k, v = (torch.tensor(inputs[name]).to(dtype if in_dtype else torch.float32) for name in "qkv")
    raw = (q @ k.mT).half().float() * case.scale if bug == "float16 product" else (q * case.scale) @ k.mT
    seen = case.mask.visible(0, 0, torch.arange(case.seq)[:, None], torch.arange(case.kv_seq))
    hidden = {"finite mask": torch.full_like(raw, -1e4), "added mask": raw - 1e4}.get(bug, -torch.inf)
    scores = torch.where(seen, raw, hidden)
    weights = (
        scores - scores.amax(-1, keepdim=True).clamp(min=0 if bug == "maximum from zero" else None, max=torch.inf)
    ).exp()
    total = weights.sum(-1, keepdim=True)
    out = (weights @ v).half() / total if bug == "float16 sum" else weights / total.clamp(min=1e-37) @ v
    return out.to(dtype).float().numpy()


def worst_share(case, seed=0, **how):
    expectations = expectations_of(Arrays(), case, seed).values()
    verdicts = [one.verdict("out", attention(case, one.inputs, **how)) for one in expectations]
    return max(error / limit for error, limit in verdicts)


@pytest.mark.parametrize(
    "shape", [{"seq": 16, "kv_seq": 1024}, {"seq": 1, "kv_seq": 4096}, {"seq": 200, "mask": "causal"}]
)
@pytest.mark.parametrize("factor", [1.02, 0.98])
def test_two_percent_is_too_much_in_bfloat16(shape, factor):
    case = make_case(head_dim=64, dtype="bfloat16", phase="fwdbwd", **shape)
    expectation = expect(arrays := Arrays(), case, "random", 0)
    for name, right in attend(arrays, case, expectation.inputs).values.items():
        if name != "lse":
            error, limit = expectation.verdict(name, arrays.rounded((right * factor).astype("float32"), "bfloat16"))
            assert error > limit, name


@pytest.mark.parametrize(
    ("bug", "values"),
    [
        ("maximum from zero", {"logit_shift": -120.0}),
        ("maximum from zero", {"logit_shift": -30000.0}),
        ("finite mask", {"logit_shift": -30000.0, "mask": "causal"}),
        ("added mask", {"logit_shift": -30000.0, "mask": "causal"}),
        ("float16 product", {"logit_shift": 20000.0}),
        ("float16 sum", {"value_outlier": 1000.0, "kv_seq": 4096}),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_extreme_inputs_fail_a_fragile_kernel_and_no_right_one(bug, values, dtype):
    case = make_case(seq=64, head_dim=64, dtype=dtype, **values)
    assert worst_share(case, bug=bug) > 3
    assert max(worst_share(case), worst_share(case, in_dtype=True)) < 0.8


@pytest.mark.parametrize("shift", [-30000.0, -120.0, 500.0])
def test_the_scores_lie_around_the_shift_and_the_limit_on_ties_stays_narrow(shift):
    case = make_case(seq=64, head_dim=64, dtype="bfloat16", logit_shift=shift)
    inputs = expect(Arrays(), case, "random", 0).inputs
    scores = inputs["q"].astype("float64") @ inputs["k"].swapaxes(2, 3) / 8
    assert scores.mean() == pytest.approx(shift, rel=0.01)
    assert scores.std() == pytest.approx(1, rel=0.1)
    assert expect(Arrays(), case, "ties", 0).limit("out") < 0.06


def test_a_float32_kernel_in_base_two_passes_under_a_large_alibi_penalty():
    case = make_case(heads=8, seq=512, kv_seq=16, head_dim=16, alibi=True, phase="fwdbwd")
    expectation = expect(Arrays(), case, "random", 0)
    q, k, dout = (torch.tensor(expectation.inputs[name]) for name in ("q", "k", "dout"))
    distance = (torch.arange(512)[:, None] - 496 - torch.arange(16)).abs()
    scores = (q @ k.mT / 4 - torch.tensor(case.alibi_slopes)[:, None, None] * distance) * 1.4426950408889634
    top = scores.amax(-1, keepdim=True)
    lse = top + (scores - top).exp2().sum(-1, keepdim=True).log2()
    error, limit = expectation.verdict("dv", ((scores - lse).exp2().mT @ dout).numpy())
    assert error < limit / 2
