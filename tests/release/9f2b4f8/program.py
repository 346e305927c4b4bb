"""A program that calls the API as docs/api.md of this release describes it."""

import numpy as np

import attnbench


def mine(q, k, v):
    scores = q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


named = attnbench.Function(mine, name="named", framework="numpy", layout="BHSD")
table = attnbench.compare(
    ["plugin.py", named], heads=2, seq=[6], head_dim=8, options={"block": [2]}, device="cpu", timeout=99, seed=3
)
loaded = attnbench.load(table.attrs["path"], "results/every-key.csv")
