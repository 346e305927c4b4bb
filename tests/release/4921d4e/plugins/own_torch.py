"""Autograd cannot see through its forward pass, so only its own backward can be right."""

import torch

import attnbench

FRAMEWORK = "torch"
LAYOUT = "BSHD"


def prepare(case):
    sizes = (case.batch, case.heads, case.seq, case.kv_seq)
    seen = case.mask.visible(*torch.meshgrid(*map(torch.arange, sizes), indexing="ij"))
    assert attnbench.device() == "cpu"

    def attention(q, k, v):
        k, v = (x.repeat_interleave(case.group, 2) for x in (k, v))
        scores = torch.einsum("bihd,bjhd->bhij", q, k) * case.scale
        return torch.einsum("bhij,bjhd->bihd", scores.masked_fill(~seen, -torch.inf).softmax(-1), v)

    def backward(q, k, v, out, dout):
        with torch.enable_grad():
            inputs = [x.detach().requires_grad_() for x in (q, k, v)]
            return torch.autograd.grad(attention(*inputs), inputs, dout)

    return lambda q, k, v: attention(q.detach(), k.detach(), v.detach()), backward
