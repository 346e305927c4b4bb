"""Faults that only the designed input sets expose: one miscounted term, and a softmax that large logits break."""

import random

import pytest
import torch

from attnbench.operators.softmax.inputs.sets import input_sets
from attnbench.problem.case import flattened
from attnbench.reference.arrays import Arrays
from support import expect, expectations_of, make_case


def attention(case, inputs, counts=None, maximum=lambda scores: scores.amax(-1, keepdim=True), wide=torch.float32):
    """Rounded as a flash kernel is. `counts` has, for a tensor's sum, how often it takes each (query, key) pair."""
    case, counts = flattened(case), counts or {}
    dtype = torch.bfloat16 if case.dtype == "fp8" else getattr(torch, case.dtype)
    q, k, v = (torch.tensor(inputs[name]).to(wide) for name in "qkv")
    k, v = k.repeat_interleave(case.group, 1), v.repeat_interleave(case.group, 1)
    i, j = torch.arange(case.seq)[:, None], torch.arange(case.kv_seq)
    scores = q @ k.mT * case.scale + torch.tensor(inputs.get("bias", 0.0))
    if case.alibi:
        scores -= torch.tensor(case.alibi_slopes)[:, None, None] * (case.mask.position(i) - j).abs()
    scores = scores.masked_fill(~case.mask.visible(0, 0, i, j), -torch.inf)

    def low(x):
        return x.to(dtype).to(wide)

    weights = (scores - maximum(scores)).exp()
    counted = weights * counts.get("out", 1)
    found = {"out": low(low(counted) @ v / counted.sum(-1, keepdim=True).clamp(min=1e-37))}
    if case.needs_gradients:
        dout, p = torch.tensor(inputs["dout"]).to(wide), weights / weights.sum(-1, keepdim=True)
        ds = low(p * (dout @ v.mT - (dout * found["out"]).sum(-1, keepdim=True)))
        found["dq"] = low((ds * counts.get("dq", 1)) @ k * case.scale)
        by_head = {"dk": (ds * counts.get("dk", 1)).mT @ q * case.scale, "dv": (low(p) * counts.get("dv", 1)).mT @ dout}
        found |= {name: low(low(x).unflatten(1, (-1, case.group)).sum(2)) for name, x in by_head.items()}
    return {name: x.float().numpy() for name, x in found.items()}


def share_of_limit(expectation, outputs):
    return max(error / limit for error, limit in (expectation.verdict(name, got) for name, got in outputs.items()))


def worst_share(case, kernel):
    expectations = expectations_of(Arrays(), case, 0).values()
    return max(share_of_limit(one, kernel(one.inputs)) for one in expectations)


def counting(length, places, times):
    counts = torch.ones(length)
    counts[places] = times
    return counts


@pytest.mark.parametrize(
    "values",
    [
        {"kv_seq": 131072, "dtype": "bfloat16", "heads": 1},
        {"kv_seq": 131071, "dtype": "float16", "heads": 1},
        {"kv_seq": 131072, "dtype": "float32", "heads": 1},
        {"kv_seq": 4096, "dtype": "fp8"},
        {"kv_seq": 4096, "dtype": "float16", "kv_dtype": "fp8", "kv_heads": 1},
        {"kv_seq": 4096, "dtype": "bfloat16", "latent": True, "value_dim": 12},
        {"kv_seq": 4096, "dtype": "bfloat16", "bias": "heads"},
        {"kv_seq": 6000, "seq": 3, "dtype": "bfloat16", "mask": "causal", "logit_shift": 1000.0},
        {"requests": "q1s1500_q2s2500", "page_size": 16, "dtype": "bfloat16", "mask": "causal"},
    ],
    ids=str,
)
def test_keys_that_are_lost_or_doubled_anywhere_show(values):
    case = make_case(**{"seq": 1, "head_dim": 16} | values)
    expectation, keys, draw = expect(Arrays(), case, "cancelling", 0), flattened(case).kv_seq, random.Random(0)
    assert share_of_limit(expectation, attention(case, expectation.inputs)) < 0.2
    for count, times in [(1, 0), (1, 2), (2, 0), (16, 0), (64, 2)]:
        start = draw.randrange(keys - 64) // count * count
        counts = {"out": counting(keys, slice(start, start + count), times)}
        assert share_of_limit(expectation, attention(case, expectation.inputs, counts)) > 2, (start, count, times)


@pytest.mark.parametrize(
    "values",
    [
        {"seq": 16384, "kv_seq": 16, "dtype": "bfloat16"},
        {"seq": 8, "kv_seq": 32768, "dtype": "float16"},
        {"seq": 1024, "dtype": "bfloat16", "mask": "causal"},
        {"seq": 700, "dtype": "float16", "mask": "window:300", "heads": 4, "kv_heads": 1},
    ],
    ids=str,
)
def test_one_term_that_is_lost_or_doubled_in_a_gradient_shows(values):
    case = make_case(**{"heads": 1, "head_dim": 32, "phase": "fwdbwd"} | values)
    expectation = expect(Arrays(), case, "cancelling", 0)
    assert share_of_limit(expectation, attention(case, expectation.inputs)) < 0.5
    for times in (0, 2):
        key, query = counting(case.kv_seq, case.kv_seq // 3, times), counting(case.seq, case.seq * 2 // 3, times)
        outputs = attention(case, expectation.inputs, {"dq": key, "dk": query[:, None], "dv": query[:, None]})
        for name in ("dq", "dk", "dv"):
            assert share_of_limit(expectation, {name: outputs[name]}) > 2, (name, times)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_long_row_whose_two_weights_round_apart_raises_no_false_alarm(dtype):
    """In a few of these rows p × (1 + delta) and p × (1 - delta) lie on either side of a rounding boundary."""
    case = make_case(heads=1, seq=300, kv_seq=8400, head_dim=16, dtype=dtype, mask="causal", phase="fwdbwd")
    expectation = expect(Arrays(), case, "cancelling", 0)
    assert expectation.limit("dq") < 0.13
    assert share_of_limit(expectation, attention(case, expectation.inputs)) < 0.3


FRAGILE = {
    "no maximum": {"maximum": lambda scores: 0},
    "no maximum, in float64": {"maximum": lambda scores: 0, "wide": torch.float64},
    "a maximum that starts from zero": {"maximum": lambda scores: scores.amax(-1, keepdim=True).clamp(min=0)},
    "a constant in its place": {"maximum": lambda scores: 20},
}


@pytest.mark.parametrize(
    "values",
    [
        *({"dtype": dtype, "mask": "causal"} for dtype in ("float16", "bfloat16", "float32", "fp8")),
        {"dtype": "bfloat16", "heads": 1, "seq": 1, "kv_seq": 100},
        {"dtype": "bfloat16", "alibi": True, "logit_shift": 1000.0},
        {"dtype": "float16", "bias": "full", "scale": 0.03},
        {"dtype": "bfloat16", "kv_dtype": "fp8", "latent": True, "value_dim": 16},
    ],
    ids=str,
)
def test_a_softmax_that_does_not_subtract_the_rows_maximum_fails_in_any_case(values):
    case = make_case(**{"seq": 48, "head_dim": 32} | values)
    expectation = expect(Arrays(), case, "extremes", 0)
    assert "extremes" in [one.name for one in input_sets(Arrays(), case, 0)]
    assert share_of_limit(expectation, attention(case, expectation.inputs)) < 0.5
    for name, how in FRAGILE.items():
        assert share_of_limit(expectation, attention(case, expectation.inputs, **how)) > 2, name


@pytest.mark.parametrize("keys", [slice(64), slice(-1), slice(64, None), [*range(64), *range(192, 256)]])
def test_a_maximum_over_some_of_the_keys_fails(keys):
    case = make_case(heads=4, kv_heads=1, seq=1, kv_seq=256, head_dim=32, dtype="bfloat16")
    of_some = {"maximum": lambda scores: scores[..., keys].amax(-1, keepdim=True)}
    assert worst_share(case, lambda inputs: attention(case, inputs, **of_some)) > 2


@pytest.mark.parametrize("logits", [{"logit_shift": 1000.0}, {"logit_shift": -30000.0}, {"logit_gain": 100.0}], ids=str)
@pytest.mark.parametrize("feature", [{"alibi": True}, {"bias": "heads"}], ids=str)
def test_large_logits_leave_a_check_that_can_fail(feature, logits):
    shape = {"seq": 64, "head_dim": 32, "dtype": "bfloat16", "mask": "causal", "phase": "fwdbwd"} | logits
    case, featureless = make_case(**shape, **feature), make_case(**shape)
    expectations = expectations_of(Arrays(), case, 0).values()

    def worst(kernel):
        return max(share_of_limit(one, kernel(one.inputs)) for one in expectations)

    assert worst(lambda inputs: attention(case, inputs)) < 0.8
    assert worst(lambda inputs: attention(featureless, inputs | {"bias": 0.0})) > 2
    for name in ("out", "dk"):
        assert worst(lambda inputs, name=name: {name: attention(case, inputs)[name] * 1.05}) > 1, name
    ties = expect(Arrays(), case, "ties", 0)
    assert ties.limit("out") < 0.2


def test_compare_finds_them_with_default_options(box):
    source = """
        def run(q, k, v):
            scores = q.astype("f4") @ k.astype("f4").swapaxes(2, 3) / 4
            weights = {}
            return (weights @ v.astype("f4") / weights.sum(-1, keepdims=True)).astype(q.dtype)
    """
    stable = "np.exp(scores - scores.max(-1, keepdims=True))"
    kernels = {"right": stable, "lost": f"{stable} * (np.arange(32768) != 8191)", "unstable": "np.exp(scores)"}
    plugins = [option for name, weights in kernels.items() for option in box.plugin(name, source.format(weights))]
    rows = box.compare(
        *plugins, *("--heads", 2, "--seq", 1, "--kv-seq", "32k", "--head-dim", 16, "--dtype", "bf16")
    ).rows
    assert rows.status.to_dict() == {"right": "ok", "lost": "wrong", "unstable": "wrong"}
    assert "one lost or doubled key" in rows.reason["lost"]
    assert "logits far above and far below zero" in rows.reason["unstable"]
