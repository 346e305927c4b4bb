"""My linear attention kernel, in PyTorch."""

# /// script
# dependencies = ["torch"]
# ///

from collections.abc import Callable
from typing import Any

import torch

import attnbench

FRAMEWORK = "torch"
LAYOUT = "BSHD"  # batch, sequence, heads, dimension; or "BHSD"
OPERATORS = ("gdn",)
FEATURES = ("scale", "value_dim")  # what it handles beyond the basics; add "ragged" for --requests
CONVENTIONS = ()  # such as "state_vk" for a transposed state, or "gate_decay" to get exp(g) in place of g


def prepare(case: attnbench.Case) -> Callable[..., Any]:
    """Not timed. Raise attnbench.Unsupported("why") for a case that your kernel cannot do."""

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any = None, state: Any = None) -> Any:
        """Timed. Replace this with your kernel. Gradients come from autograd."""
        q, k = (x.float().repeat_interleave(case.group, 2)[..., None] for x in (q, k))
        decay = g.exp().reshape(*v.shape[:3], -1, 1)  # one for each head, or in kda for each channel of k
        if state is None:
            state = q.new_zeros(case.batch, case.heads, case.head_dim, case.value_dim)
        rates = None if beta is None else beta[..., None].unbind(1)  # simple-gla has no beta
        out = []
        tokens = zip(q.unbind(1), k.unbind(1), v.float().unbind(1), decay.unbind(1), strict=True)
        for t, (query, key, value, factor) in enumerate(tokens):
            state = factor * state
            written = value if rates is None else rates[t] * (value - (state * key).sum(2))
            state = state + key * written[:, :, None]
            out.append((state * query).sum(2))
        result = (torch.stack(out, 1) * case.scale).to(v.dtype)
        return (result, state) if case.state else result

    return run
