"""My attention kernel, in NumPy."""

# /// script
# dependencies = ["numpy"]
# ///

from collections.abc import Callable
from typing import Any

import numpy as np

import attnbench

FRAMEWORK = "numpy"
LAYOUT = "BHSD"  # batch, heads, sequence, dimension; or "BSHD"
DEVICES = ("cpu",)
FEATURES = ("scale", "value_dim")  # what it handles beyond the basics


def prepare(case: attnbench.Case) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Not timed. Raise attnbench.Unsupported("why") for a case that your kernel cannot do."""
    seen = attnbench.dense_mask(case)

    def widened(q: Any, k: Any, v: Any) -> list[Any]:
        return [x.astype(np.float32) for x in (q, k.repeat(case.group, 1), v.repeat(case.group, 1))]

    def weights_of(q: Any, k: Any) -> Any:
        """Computes the attention weights in place, since new arrays of this size cost more than the arithmetic."""
        scores = q @ k.swapaxes(2, 3)
        scores *= case.scale
        np.copyto(scores, -1e30, where=~seen)
        scores -= scores.max(-1, keepdims=True)
        weights = np.exp(scores, out=scores)
        weights *= seen.any(-1, keepdims=True) / weights.sum(-1, keepdims=True)  # a row that sees no key gives zeros
        return weights

    def run(q: Any, k: Any, v: Any) -> Any:
        """Timed. Replace this with your kernel."""
        q32, k32, v32 = widened(q, k, v)
        return (weights_of(q32, k32) @ v32).astype(q.dtype)

    def backward(q: Any, k: Any, v: Any, out: Any, dout: Any) -> list[Any]:
        """NumPy has no automatic gradients. Return `run` alone to do without them."""
        (q32, k32, v32), dout = widened(q, k, v), dout.astype(np.float32)
        weights = weights_of(q32, k32)
        dscores = dout @ v32.swapaxes(2, 3)
        dscores -= (weights * dscores).sum(-1, keepdims=True)
        dscores *= weights * case.scale
        dk, dv = dscores.swapaxes(2, 3) @ q32, weights.swapaxes(2, 3) @ dout
        dk, dv = (x.reshape(len(x), case.kv_heads, case.group, *x.shape[2:]).sum(2) for x in (dk, dv))
        return [x.astype(q.dtype) for x in (dscores @ k32, dk, dv)]

    return run, backward
