"""Right kernels that round differently must all pass. Run with -s to see how near they come to the limit."""

import collections
import operator
import os
import random

import pytest
import torch

from attnbench.operators.softmax.inputs.drawing import random_inputs
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.reference.arrays import Arrays, TorchArrays
from support import expect, expectations_of, make_case

CASES_FOR_EACH_DTYPE = int(os.environ.get("ATTNBENCH_TEST_CASES", 30))  # the manual has the margins of 200
WITH_MORE_INPUTS = [
    {"sinks": True},
    {"bias": "heads", "bias_gradient": True},
    {"bias": "full", "bias_gradient": True, "sinks": True},
]


def random_case(draw, dtype, **more):
    kv_heads, seq = draw.choice([1, 2]), draw.choice([1, 2, 7, draw.randint(8, 70), draw.randint(71, 160)])
    kv_seq = draw.choice([seq, seq, draw.randint(1, 300)])
    n = draw.randint(1, kv_seq)
    masks = ["none", "causal", "causal-top-left", f"window:{n}", f"gap:{n // 2}", f"prefix-lm:{n}", f"padding:{n}:0"]
    head_dim = draw.choice([8, 16, 40, 64, 128])
    sometimes = {"softcap": draw.choice([5.0, 30.0]), "alibi": True, "value_dim": 24, "scale": 0.3, "logit_gain": 4.0}
    return make_case(
        **{"batch": draw.randint(1, 2), "heads": kv_heads * draw.choice([1, 1, 3]), "kv_heads": kv_heads},
        **{"seq": seq, "kv_seq": kv_seq, "head_dim": head_dim, "dtype": dtype, "phase": "fwdbwd", "lse": True},
        mask=draw.choice([*masks, f"documents:{n}:9"]),
        **{name: value for name, value in sometimes.items() if draw.random() < 0.15},
        **more,
    )


class Problem:
    def __init__(self, case, inputs, device):
        self.case, self.dtype = case, getattr(torch, case.dtype)
        self.q, k, v, self.dout = (torch.as_tensor(inputs[name] + 0).to(self.dtype) for name in ("q", "k", "v", "dout"))
        self.k, self.v = k.repeat_interleave(case.group, 1), v.repeat_interleave(case.group, 1)
        sizes = (case.batch, case.heads, case.seq, case.kv_seq)
        b, h, i, j = torch.meshgrid(*(torch.arange(size, device=device) for size in sizes), indexing="ij")
        self.seen = case.mask.visible(b, h, i, j)
        slopes = torch.tensor(case.alibi_slopes, device=device)
        self.bias = -slopes[h] * (i + case.kv_seq - case.seq - j).abs() * case.alibi
        self.learned = torch.as_tensor(inputs.get("bias", 0.0) + 0, device=device).to(self.dtype)
        self.sinks = torch.as_tensor(inputs.get("sinks", -torch.inf) + 0, device=device)

    def low(self, x):
        return x.to(self.dtype).float()

    def scores(self, raw, learned=None):
        cap = self.case.softcap
        capped = torch.tanh(raw / cap) * cap if cap else raw
        capped = capped + (self.learned if learned is None else learned)
        return (capped + self.bias.to(raw.dtype)).masked_fill(~self.seen, -torch.inf)

    def results(self, out, lse, dq, dk, dv, dbias, dsinks):
        dk, dv = (x.to(self.dtype).unflatten(1, (-1, self.case.group)).sum(2) for x in (dk, dv))
        found = {"out": out.to(self.dtype), "lse": lse.float(), "dq": dq.to(self.dtype), "dk": dk, "dv": dv}
        if self.case.bias_gradient:
            found["dbias"] = dbias.to(self.dtype).sum_to_size(self.learned.shape)
        return found | ({"dsinks": dsinks.sum_to_size(self.sinks.shape)} if self.case.sinks else {})

    def flash_backward(self, raw, out, lse):
        """From the rounded output and the log-sum-exp, with probabilities and their gradients in the low dtype."""
        q, k, v, dout = (x.float() for x in (self.q, self.k, self.v, self.dout))
        if self.case.sinks:
            out, lse = out * torch.sigmoid(lse[..., None] - self.sinks), torch.logaddexp(lse, self.sinks[..., 0])
        p = (self.scores(raw) - lse.nan_to_num(neginf=0)[..., None]).exp()
        delta = (dout * self.low(out)).sum(-1, keepdim=True)
        dbias = ds = p * (dout @ v.mT - delta)
        dsinks = -(self.sinks - lse[..., None]).exp() * delta
        if self.case.softcap:
            ds = ds * (1 - torch.tanh(raw / self.case.softcap) ** 2)
        ds, scale = self.low(ds), self.case.scale
        return self.results(out, lse, ds @ k * scale, ds.mT @ q * scale, self.low(p).mT @ dout, dbias, dsinks)


def online_softmax(problem, prescale=False):
    q, k, scale = problem.q.float(), problem.k.float(), problem.case.scale
    raw = problem.low(q * scale) @ k.mT if prescale else q @ k.mT * scale
    top, total, out = torch.full_like(q[..., :1], -1e30), 0, 0
    for scores, v in zip(problem.scores(raw).split(32, -1), problem.v.float().split(32, 2), strict=True):
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, shrink, top = (scores - new_top).exp(), (top - new_top).exp(), new_top
        total = total * shrink + weights.sum(-1, keepdim=True)
        out = out * shrink + problem.low(weights) @ v
    return problem.flash_backward(raw, (out / total).nan_to_num(), (top + total.log())[..., 0])


def prescaled_queries(problem):
    return online_softmax(problem, prescale=True)


def split_keys(problem):
    raw = problem.q.float() @ problem.k.float().mT * problem.case.scale
    size = -(-problem.case.kv_seq // 3)
    pieces = list(zip(problem.scores(raw).split(size, -1), problem.v.float().split(size, 2), strict=True))
    outs = torch.stack([problem.low(problem.low(scores.softmax(-1).nan_to_num()) @ v) for scores, v in pieces])
    lses = torch.stack([scores.logsumexp(-1) for scores, _ in pieces])
    out = (outs * lses.softmax(0).nan_to_num()[..., None]).sum(0)
    return problem.flash_backward(raw, out, lses.logsumexp(0))


def low_precision_probabilities(problem):
    """Every step in the low dtype, the exponentials and their sum included, and differentiated by autograd."""
    inputs = problem.q, problem.k, problem.v, problem.learned, problem.sinks
    q, k, v, learned, sinks = leaves = [x.clone().requires_grad_() for x in inputs]
    empty = ~problem.seen.any(-1, keepdim=True)
    scores = problem.scores(q @ k.mT * problem.case.scale, learned)
    if problem.case.sinks:  # as one more column, which is dropped after the softmax
        scores = torch.cat([scores, sinks.to(q.dtype).expand_as(scores[..., :1])], -1)
        empty = torch.zeros_like(empty)
    scores = scores.masked_fill(empty, 0)
    weights = (scores - scores.amax(-1, keepdim=True).detach()).exp()
    out = (weights / weights.sum(-1, keepdim=True)).masked_fill(empty, 0)[..., : problem.case.kv_seq] @ v
    lse = scores.float().logsumexp(-1).masked_fill(empty[..., 0], -torch.inf)
    gradients = torch.autograd.grad(out, leaves, problem.dout, allow_unused=True)
    return problem.results(out.detach(), lse.detach(), *gradients)


KERNELS = (online_softmax, prescaled_queries, split_keys, low_precision_probabilities)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.slow
def test_right_kernels_pass(dtype, device):
    torch.set_num_threads(1)
    arrays = Arrays() if device == "cpu" else TorchArrays(device)
    count = CASES_FOR_EACH_DTYPE
    draw, nearest = random.Random(dtype), collections.defaultdict(lambda: (0.0, ""))
    for seed, more in enumerate([{}] * count + WITH_MORE_INPUTS * (count // 10)):
        case = random_case(draw, dtype, **more)
        for input_set, expectation in expectations_of(arrays, case, seed).items():
            problem = Problem(case, expectation.inputs, device)
            for kernel in KERNELS:
                for name, value in kernel(problem).items():
                    got = value.float().numpy() if device == "cpu" else value
                    share = operator.truediv(*expectation.verdict(name, got))
                    where = f"{name}, {input_set}, seed {seed}, {case}"
                    nearest[kernel.__name__] = max(nearest[kernel.__name__], (share, where))
    print(f"\nmargins, {device}, {dtype}:", {kernel: round(share, 2) for kernel, (share, _) in nearest.items()})
    assert len(nearest) == len(KERNELS)
    assert {kernel: found for kernel, found in nearest.items() if found[0] > 1} == {}


def scores_in_the_dtype(problem):
    """As most unfused code has it: q is scaled and multiplied in the low dtype, and the softmax is in float32."""
    q, k, v, sinks = leaves = [x.clone().requires_grad_() for x in (problem.q, problem.k, problem.v, problem.sinks)]
    scores = problem.scores(q * problem.case.scale @ k.mT).float()
    scores = torch.cat([scores, sinks.expand_as(scores[..., :1])], -1)
    out = scores.softmax(-1)[..., :-1].to(v.dtype) @ v
    dq, dk, dv, dsinks = torch.autograd.grad(out, leaves, problem.dout)
    return problem.results(out.detach(), scores.logsumexp(-1).detach(), dq, dk, dv, None, dsinks)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "logits",
    [
        *({"logit_shift": shift, "sinks": sinks} for shift in (500.0, 3000.0, 20000.0) for sinks in (False, True)),
        {"logit_gain": 256.0},
    ],
    ids=str,
)
def test_large_logits_leave_room_on_both_sides(dtype, logits):
    for seed, (seq, kv_seq) in enumerate([(2, 2), (3, 3), (1, 17), (20, 40)] * 3):
        shape = {"heads": 3, "seq": seq, "kv_seq": kv_seq, "head_dim": 128, "mask": "causal"}
        case = make_case(**shape, **logits, dtype=dtype, phase="fwdbwd", lse=True)
        expectations = expectations_of(Arrays(), case, seed)
        for input_set, expectation in expectations.items():
            problem = Problem(case, expectation.inputs, "cpu")
            for kernel in (online_softmax, prescaled_queries, scores_in_the_dtype):
                for name, value in kernel(problem).items():
                    error, limit = expectation.verdict(name, value.float().numpy())
                    assert error <= limit, (kernel.__name__, name, input_set, seed)
        ties = expectations["ties"]
        error, limit = ties.verdict("out", ties.values["out"] * 1.2)
        assert error > limit


def softmax_gradient_rounded_twice(problem):
    """As PyTorch has it on a GPU: p * dp is rounded, and then a row's constant is subtracted. That errs one way."""
    q, k, v, dout = (x.float() for x in (problem.q, problem.k, problem.v, problem.dout))
    p = problem.low(problem.low(problem.low(q * problem.case.scale) @ k.mT).softmax(-1))
    product = problem.low(p * problem.low(dout @ v.mT))
    return problem.low(problem.low(product - p * product.sum(-1, keepdim=True)) @ k) * problem.case.scale


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_that_adds_up_along_a_constant_channel_of_k_raises_no_false_alarm(dtype):
    case = make_case(heads=1, seq=32, kv_seq=16384, head_dim=16, dtype=dtype, logit_shift=500.0, phase="fwdbwd")
    expectation = expect(Arrays(), case, "ties", 0)
    dq = softmax_gradient_rounded_twice(Problem(case, expectation.inputs, "cpu"))
    error, limit = expectation.verdict("dq", dq.numpy())
    assert error <= limit


def sinks_by_rescaling(problem):
    """A kernel without sinks, its result scaled by the keys' share. Fused, delta sees dout before it is rounded."""
    q, k, v, dout = (x.float() for x in (problem.q, problem.k, problem.v, problem.dout))
    scores = problem.scores(q @ k.mT * problem.case.scale)
    p, share = scores.softmax(-1), torch.sigmoid(scores.logsumexp(-1, keepdim=True) - problem.sinks)
    delta = (dout * problem.low(problem.low(p) @ v)).sum(-1, keepdim=True) * share * share
    ds = problem.low(p * (problem.low(dout * share) @ v.mT - delta))
    return problem.low(ds @ k * problem.case.scale)


def test_a_sink_that_takes_nearly_all_of_a_short_row_raises_no_false_alarm():
    """Among many rows of one key, some dp cancels. Its size before that does not shrink with the keys' share."""
    case = make_case(heads=2048, seq=1, kv_seq=1, head_dim=64, dtype="bfloat16", sinks=True, phase="fwdbwd")
    inputs = random_inputs(arrays := Arrays(), case, 0)
    expectation = SoftmaxExpectation(arrays, case, inputs | {"sinks": inputs["sinks"] + 5})
    error, limit = expectation.verdict("dq", sinks_by_rescaling(Problem(case, expectation.inputs, "cpu")).numpy())
    assert error <= limit < 0.1


@pytest.mark.parametrize("input_set", ["random", "edges"])
@pytest.mark.parametrize(
    "more",
    [{}, {"softcap": 50.0}, {"softcap": 30.0, "logit_gain": 16.0}, {"logit_gain": 16.0, "mask": "padding:0:40"}],
    ids=str,
)
def test_a_sink_rivals_the_keys_of_the_longest_row_whatever_their_scores(arrays, input_set, more):
    """Or its gradient would vanish, or the keys' would, and right and wrong kernels could not be told apart."""
    case = make_case(batch=2, heads=4, kv_heads=2, seq=48, head_dim=16, sinks=True, phase="fwdbwd", **more)
    problem = Problem(case, expect(arrays, case, input_set, 0).inputs, "cpu")
    lse = problem.scores(problem.q @ problem.k.mT * case.scale).logsumexp(-1, keepdim=True)
    share = torch.sigmoid(problem.sinks - lse)[:, :, -1, 0]
    assert ((share > 0.1) & (share < 0.9)).all(1).any()
