"""Kernels of linear attention in PyTorch, right and wrong, and a way to judge them in this process."""

import itertools

import numpy as np
import torch

from attnbench.errors import WrongResult
from attnbench.judge.check import Check
from attnbench.operators.registry import build_case
from attnbench.problem.case import operator_of
from attnbench.problem.tensors import gradients_of
from attnbench.reference.arrays import Arrays

ARRAYS = Arrays()


def linear_case(operator="gdn", **values):
    usual = {"batch": 1, "heads": 4, "seq": 70, "head_dim": 16, "dtype": "float32"}
    return build_case(usual | {"operator": operator} | values)


def outputs_of(kernel, case, inputs, dtype=torch.float32):
    """`kernel` takes a dense batch, as the definition does. Its gradients come from autograd."""
    given = {name: torch.tensor(np.asarray(x), dtype=dtype) for name, x in inputs.items()}
    leaves = {one.name: given[one.name[1:]].requires_grad_() for one in gradients_of(case)}
    states = given.get("state", torch.zeros(case.request_count, case.heads, case.head_dim, case.value_dim, dtype=dtype))
    ends = list(itertools.accumulate(case.q_lens, initial=0)) if case.packed else [0, case.seq]
    pieces = []
    for n, (start, end) in enumerate(itertools.pairwise(ends)):
        own = (given[name][:, :, start:end] if name in given else None for name in ("q", "k", "v", "g", "beta"))
        pieces.append(kernel(*own, states[n : n + 1] if case.packed else states, case.scale))
    outs, finals = zip(*pieces, strict=True)
    found = {"out": torch.cat(outs, 2)} | ({"final_state": torch.cat(finals)} if case.state else {})
    if leaves:
        gradients = torch.autograd.grad(found["out"], list(leaves.values()), given["dout"], materialize_grads=True)
        found |= zip(leaves, gradients, strict=True)
    return {name: x.detach().numpy() for name, x in found.items()}


class Kernel:
    """A subject of the judge. Its results are rounded to the case's dtype."""

    def __init__(self, kernel, case, spoil=lambda outputs: outputs):
        self._kernel, self._case, self._spoil = kernel, case, spoil

    def call(self, inputs, poison=None):
        found = self._spoil(outputs_of(self._kernel, self._case, inputs))
        single = ("final_state", "dg", "dbeta")
        self._last = {name: x if name in single else ARRAYS.held(x, self._case.dtype) for name, x in found.items()}
        return self._last

    def outputs_again(self):
        return self._last


def checked(kernel, case, seed=0, **options):
    """Returns the check, and why it failed, if it did."""
    check = Check(operator_of(case).input_sets(ARRAYS, case, seed), Kernel(kernel, case, **options))
    try:
        check.run()
    except WrongResult as error:
        return check, error
    return check, None


def chunked(size=64, dtype=torch.bfloat16, scales_first=False, normalises=False, low_gates=False):
    """Like the GPU libraries, it rounds the operands of its products, and so their gradients, and sums in float32."""

    def low(x):
        return x.to(dtype).float()

    def kernel(q, k, v, g, beta, state, scale):
        q, k = (x.repeat_interleave(v.shape[1] // x.shape[1], 1) for x in (q, k))
        if normalises:
            q, k = (low(x / x.norm(dim=-1, keepdim=True).detach()) for x in (q, k))
        q, scale = (low(q * scale), 1) if scales_first else (q, scale)
        if low_gates:
            g, beta = low(g), None if beta is None else low(beta)
        outs = []
        for start in range(0, v.shape[2], size):
            query, key, value, gate = (x[:, :, start : start + size] for x in (q, k, v, g))
            sums, identity = gate.cumsum(2), torch.eye(value.shape[2])
            hidden = ~torch.ones_like(identity).tril().bool()[..., None]
            between = (sums[:, :, :, None] - sums[:, :, None]).masked_fill(hidden, -torch.inf).exp()

            def scores(x, key=key, between=between):
                if between.shape[-1] == 1:
                    return low(x) @ low(key).mT * between[..., 0]
                return (low(x)[:, :, :, None] * low(key)[:, :, None] * between).sum(-1)

            if beta is not None:
                rate = beta[:, :, start : start + size]
                inverse = low(torch.linalg.inv(identity + scores(key * rate).tril(-1)))
                values, keys = (low(inverse @ low(x * rate)) for x in (value, key * sums.exp()))
                value = low(values - keys @ low(state))
            outs.append(scale * (low(query * sums.exp()) @ low(state) + low(scores(query)) @ value))
            state = state * sums[:, :, -1, :, None].exp() + low(key * between[:, :, -1]).mT @ value
        return torch.cat(outs, 2), state

    return kernel


def recurrent(bug):
    """One token at a time, with the mistake of this name."""

    def kernel(q, k, v, g, beta, given, scale):
        group = v.shape[1] // q.shape[1]
        q, k = (x.repeat(1, group, 1, 1) if bug == "round robin" else x.repeat_interleave(group, 1) for x in (q, k))
        gates = {"no gate": g * 0 + 1, "no exp": g, "exp twice": g.exp().exp(), "exp2": g.exp2()}
        gates |= {"raw gate": (-g).sigmoid(), "first sequence's gate": g[:1].exp()}
        gates |= {"slow gates are 1": g.exp().where(g < -0.02, 1), "first head's gate": g[:, :1].exp()}
        gates |= {"clamped gate": g.clamp(min=-3).exp()}
        decays = (gates | {"mean gate": g.mean(-1, keepdim=True).exp()}).get(bug, g.exp())
        beta = beta * 0 + 1 if bug == "no beta" else beta.sigmoid() if bug == "raw beta" else beta
        state = {"no state": given * 0, "transposed": given.mT}.get(bug, given)
        outs = []
        for t in range(v.shape[2]):
            key, value, decay = k[:, :, t, :, None], v[:, :, t], decays[:, :, t, :, None]
            before = state = state * 0 if (bug, t % 32) == ("chunk edge", 0) and t else state
            state = state.detach() if (bug, t % 32) == ("gradient stops at chunks", 0) else state
            state = state if bug == "late gate" else (decay.detach() if (bug, t) == ("lost dg", 63) else decay) * state
            if beta is not None:
                value = beta[:, :, t] * (value - ((before if bug == "stale delta" else state) * key).sum(2))
            state = state + key * value[:, :, None] * ((bug, t) != ("lost token", 40))
            state = decay * state if bug == "late gate" else state
            outs.append((state * q[:, :, t, :, None]).sum(2) * (1 if bug == "no scale" else scale))
        return torch.stack(outs, 2), {"old state": given, "transposed": state.mT}.get(bug, state)

    return kernel
