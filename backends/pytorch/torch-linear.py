"""Linear attention in plain PyTorch: chunks of matrix products in float32."""

# /// script
# dependencies = ["torch"]
# ///

from collections.abc import Callable
from typing import Any, Literal

import torch

import attnbench
from attnbench.kit import each_sequence

FRAMEWORK = "torch"
LAYOUT = "BHSD"
OPERATORS = ("gdn", "kda", "simple-gla")
FEATURES = ("scale", "value_dim", "ragged")
INSTALL = "pip install torch"


def prepare(case: attnbench.Case, chunk_size: Literal[16, 32, 64] | None = None) -> Callable[..., Any]:
    size = chunk_size or (16 if case.operator == "kda" else 64)  # kda holds a decay for each pair and channel
    so_far = torch.ones(size, size, dtype=torch.bool, device=attnbench.device()).tril()[..., None]

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any = None, state: Any = None) -> Any:
        q, k = (x.float().repeat_interleave(case.group, 1) for x in (q, k))
        if state is None:
            state = q.new_zeros(len(q), case.heads, case.head_dim, case.value_dim)
        per_token = [q * case.scale, k, v.float(), g if g.ndim == 4 else g[..., None]]
        per_token += [] if beta is None else [beta[..., None]]
        parts = []
        for chunk in zip(*(x.split(size, 2) for x in per_token), strict=True):
            part, state = step(so_far, state, *chunk)
            parts.append(part)
        out = torch.cat(parts, 2).to(v.dtype)
        return (out, state) if case.state else out

    return each_sequence(case, LAYOUT, run)


def step(so_far: Any, state: Any, q: Any, k: Any, v: Any, g: Any, beta: Any = None) -> tuple[Any, Any]:
    """Returns one chunk's result, and the state after it."""
    length, sums = q.shape[2], g.cumsum(2)
    # The decay from token j to token i. Masking the exponent, and not the product, keeps the gradients finite.
    between = (sums[:, :, :, None] - sums[:, :, None]).where(so_far[:length, :length], -torch.inf).exp()

    def scores(x: Any) -> Any:
        return x @ k.mT * between[..., 0] if g.shape[-1] == 1 else (x[:, :, :, None] * k[:, :, None] * between).sum(-1)

    if beta is not None:
        missing = beta * (v - k * sums.exp() @ state)
        v = torch.linalg.solve_triangular(beta * scores(k), missing, upper=False, unitriangular=True)
    out = q * sums.exp() @ state + scores(q) @ v
    return out, sums[:, :, -1, :, None].exp() * state + (k * between[:, :, -1]).mT @ v
