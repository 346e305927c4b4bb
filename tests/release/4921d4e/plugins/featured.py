"""Every feature, forward only."""

import numpy as np

import attnbench

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
FEATURES = ("scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient")


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case):
    seen = attnbench.dense_mask(case)
    bias = attnbench.alibi_bias(case) if case.alibi else 0

    def run(q, k, v):
        assert q.dtype == case.dtype
        k, v = (x.astype(np.float32).repeat(case.group, 1) for x in (k, v))
        scores = q.astype(np.float32) @ k.swapaxes(2, 3) * case.scale
        if case.softcap:
            scores = case.softcap * np.tanh(scores / case.softcap)
        scores = np.where(seen, scores + bias, -np.inf)
        lse = np.logaddexp.reduce(scores, -1, keepdims=True)
        out = (np.exp(scores - np.where(np.isinf(lse), 0, lse)) @ v).astype(q.dtype)
        return (out, lse[..., 0].astype(np.float32)) if case.lse else out

    return run
