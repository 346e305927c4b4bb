"""The reference against PyTorch's autograd in float64, written out here from the contract."""

import math

import numpy as np
import pytest
import torch

from attnbench.operators.softmax import definition
from attnbench.operators.softmax.diagnosis.causes import diagnose
from attnbench.operators.softmax.inputs.drawing import random_inputs
from attnbench.operators.softmax.reference.attention import attend
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.operators.softmax.work import flops
from attnbench.problem.case import flattened
from attnbench.reference.arrays import Arrays
from support import expect, make_case

CASES = [
    {},
    {"mask": "causal", "kv_heads": 2, "kv_seq": 50},
    {"mask": "causal", "kv_seq": 20, "kv_heads": 1},
    {"mask": "window:7", "softcap": 3.0, "value_dim": 8},
    {"mask": "gap:5", "scale": 0.7, "heads": 6, "alibi": True},
    {"mask": "padding:30:0"},
    {"mask": "prefix-action:25:3:4:pad=0-6", "stop_gradient": True, "kv_heads": 2},
    {"mask": "gap:20", "sinks": True, "softcap": 3.0, "kv_heads": 2, "scale": 0.7},
    {"mask": "window:7", "bias": "heads", "bias_gradient": True, "softcap": 3.0, "alibi": True, "kv_seq": 50},
    {"mask": "padding:30:0", "bias": "full", "bias_gradient": True, "sinks": True, "kv_heads": 1},
    {"mask": "prefix-lm:9", "stop_gradient": True, "bias": "full"},
]


def case_of(**values):
    return make_case(**{"batch": 2, "heads": 4, "seq": 37, "head_dim": 16, "phase": "fwdbwd", "lse": True} | values)


def by_autograd(case, inputs):
    q, k, v, dout = (torch.as_tensor(inputs[name]).double() for name in ("q", "k", "v", "dout"))
    bias, sinks = (torch.as_tensor(inputs.get(name, 0)).double() for name in ("bias", "sinks"))
    leaves = {"dq": q, "dk": k, "dv": v} | ({"dbias": bias} if case.bias_gradient else {})
    leaves = {name: x.requires_grad_() for name, x in (leaves | ({"dsinks": sinks} if case.sinks else {})).items()}
    outs, lses = torch.zeros_like(dout), torch.full(dout.shape[:3], -math.inf, dtype=torch.float64)
    keys = torch.arange(case.kv_seq)
    for b, h, i in np.ndindex(case.batch, case.heads, case.seq):
        own_k, own_v = (x[b, h // (case.heads // case.kv_heads)] for x in (k, v))
        if case.stop_gradient and i >= case.mask.prefix:
            own_k, own_v = (torch.where(keys[:, None] < case.mask.prefix, x.detach(), x) for x in (own_k, own_v))
        scores = own_k @ q[b, h, i] * case.scale
        if case.softcap:
            scores = case.softcap * torch.tanh(scores / case.softcap)
        if case.alibi:
            scores = scores - case.alibi_slopes[h] * (i + case.kv_seq - case.seq - keys).abs().double()
        if case.bias:
            scores = scores + bias[b if case.bias == "full" else 0, h, i]
        seen = case.mask.visible(b, h, i, keys)
        logits = torch.cat([scores[seen], sinks[0, h, 0]]) if case.sinks else scores[seen]
        if len(logits):
            outs[b, h, i] = logits.softmax(0)[: int(seen.sum())] @ own_v[seen]
            lses[b, h, i] = logits.logsumexp(0).detach()
    gradients = torch.autograd.grad(outs, list(leaves.values()), dout)
    return {"out": outs.detach(), "lse": lses, **dict(zip(leaves, gradients, strict=True))}


@pytest.mark.parametrize("values", CASES, ids=str)
def test_matches_autograd_whatever_the_tile_size(arrays, values):
    case = case_of(**values)
    inputs = random_inputs(arrays, case, 1)
    expected = by_autograd(case, inputs)
    for arrays.tile_elements in (200, 4000, 1 << 20):
        found = attend(arrays, case, inputs).values
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_allclose(found[name], value, rtol=1e-10, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    "values", [*(one for one in CASES if "stop_gradient" not in one), {"requests": "q5_q2s9", "alibi": True}], ids=str
)
def test_matches_the_operators_plain_definition(values):
    case = flattened(case_of(**values))
    inputs = random_inputs(Arrays(), case, 1)
    leaves = {name: torch.tensor(x).double().requires_grad_() for name, x in inputs.items() if name != "dout"}
    out, lse = definition.attention(case, **leaves)
    out.backward(torch.tensor(inputs["dout"]).double())
    expected = {"out": out, "lse": lse} | {f"d{name}": x.grad for name, x in leaves.items()}
    for name, found in attend(Arrays(), case, inputs).values.items():
        np.testing.assert_allclose(found, expected[name].detach(), rtol=1e-10, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    ("values", "pairs", "keys"),
    [
        ({"mask": "none", "seq": 3, "kv_seq": 5}, 2 * 4 * 15, 2 * 4 * 5),
        ({"mask": "causal", "seq": 4}, 2 * 4 * 10, 2 * 4 * 4),
        ({"mask": "window:2", "seq": 1, "kv_seq": 9, "kv_heads": 2}, 2 * 4 * 2, 2 * 2 * 2),
        ({"mask": "padding:1:3", "seq": 4}, 4 * 4 * (1 + 3), 4 * (1 + 3)),
    ],
)
def test_counts_visible_pairs_and_keys(arrays, values, pairs, keys):
    case = case_of(**values)
    found = SoftmaxExpectation(arrays, case, random_inputs(arrays, case, 0))
    assert (found.visible_pairs, found.keys_seen.sum()) == (pairs, keys)


@pytest.mark.parametrize(("phase", "expected"), [("fwd", 480), ("bwd", 1280), ("fwdbwd", 1760)])
def test_flops_of_ten_pairs(phase, expected):
    assert flops(make_case(head_dim=16, value_dim=8, phase=phase), 10) == expected


def test_alibi_slopes_are_the_papers():
    assert make_case(heads=8).alibi_slopes == tuple(1 / 2**n for n in range(1, 9))
    assert make_case(heads=6).alibi_slopes == (1 / 4, 1 / 16, 1 / 64, 1 / 256, 1 / 2, 1 / 8)


def test_bfloat16_rounding_is_torchs():
    values = np.random.default_rng(0).standard_normal(100_000, "float32")
    np.testing.assert_array_equal(Arrays().rounded(values, "bfloat16"), torch.tensor(values).bfloat16().float())


def test_one_lost_key_among_131072_shows_on_the_edge_inputs(arrays):
    case = make_case(heads=2, seq=1, kv_seq=131072, head_dim=64, dtype="bfloat16")
    short = make_case(heads=2, seq=1, kv_seq=131072, head_dim=64, dtype="bfloat16", mask="padding:131071")
    ratios = []
    for input_set in ("random", "edges"):
        expectation = expect(arrays, case, input_set, 0)
        lossy = attend(arrays, short, expectation.inputs).values["out"]
        ratios.append(expectation.error("out", lossy) / expectation.limit("out"))
    assert ratios[0] < 1 < ratios[1]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({"scale": 1.0}, "no scale"), ({"mask": "window:9"}, "window off by +1"), ({"dtype": "bfloat16"}, "bfloat16")],
)
def test_both_array_libraries_diagnose(arrays, mistake, cause):
    case = case_of(mask="window:8", kv_heads=2)
    inputs = random_inputs(arrays, case, 0)
    outputs = attend(arrays, case_of(**{"mask": "window:8", "kv_heads": 2} | mistake), inputs, plain=True).values
    assert cause in diagnose(SoftmaxExpectation(arrays, case, inputs), outputs)[0]


@pytest.mark.parametrize(
    ("computed", "cause"),
    [("band:9:4", "+1 on the left"), ("band:8:1", "-3 on the right"), ("band:7:3", "-1 on both sides")],
)
def test_the_side_on_which_a_band_is_off_is_named(arrays, computed, cause):
    case = case_of(mask="band:8:4")
    inputs = random_inputs(arrays, case, 0)
    outputs = attend(arrays, case_of(mask=computed), inputs, plain=True).values
    assert diagnose(SoftmaxExpectation(arrays, case, inputs), outputs)[0].startswith(f"band off by {cause}: {computed}")


@pytest.mark.slow
def test_memory_is_not_quadratic():
    import tracemalloc

    arrays, case = Arrays(), make_case(heads=1, seq=32768, head_dim=8, mask="window:64")
    inputs = random_inputs(arrays, case, 0)
    tracemalloc.start()
    pairs = attend(arrays, case, inputs).visible_pairs
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pairs == 32768 * 64 - 63 * 64 // 2
    assert peak < 64 << 20  # the mask alone would be 1 GiB
