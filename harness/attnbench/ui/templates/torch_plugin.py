"""My attention kernel, in PyTorch."""

# /// script
# dependencies = ["torch"]
# ///

from collections.abc import Callable
from typing import Any

import torch

import attnbench

FRAMEWORK = "torch"
LAYOUT = "BHSD"  # batch, heads, sequence, dimension; or "BSHD"
FEATURES = ("scale", "value_dim")  # what it handles beyond the basics


def prepare(case: attnbench.Case) -> Callable[..., Any]:
    """Not timed. Raise attnbench.Unsupported("why") for a case that your kernel cannot do."""
    hidden = ~attnbench.dense_mask(case)

    def run(q: Any, k: Any, v: Any) -> Any:
        """Timed. Replace this with your kernel. Gradients come from autograd."""
        k, v = k.repeat_interleave(case.group, 1), v.repeat_interleave(case.group, 1)
        scores = q.float() @ k.float().transpose(2, 3) * case.scale
        weights = scores.masked_fill(hidden, torch.finfo(scores.dtype).min).softmax(-1)
        return (weights.masked_fill(hidden, 0) @ v.float()).to(q.dtype)  # a row that sees no key gives zeros

    return run
