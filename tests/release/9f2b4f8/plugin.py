"""A plugin that uses the protocol as docs/plugins.md of this release describes it."""

# /// script
# dependencies = ["numpy>=1.20"]
# ///

from typing import Literal

import numpy as np

import attnbench

FRAMEWORK = "numpy"
LAYOUT = "BSHD"
DEVICES = ("cpu",)
FEATURES = ("scale", "softcap")
LIBRARY_LACKS = ("sinks",)
TUNING = {"block": [2, 4]}


def prepare(case: attnbench.Case, block=8, mode: Literal["right", "wrong"] = "right", extra=None):
    if case.needs_gradients:
        raise attnbench.Unsupported("plugin limit: forward only, déjà vu")
    visible = attnbench.dense_mask(case)
    attnbench.note(mask_path="dense", detail=f"block {block}")

    def run(q, k, v):
        k, v = (np.repeat(x, case.group, axis=2) for x in (k, v))
        scores = np.einsum("bihd,bjhd->bhij", q, k) * (case.scale if mode == "right" else 1)
        if case.softcap:
            scores = case.softcap * np.tanh(scores / case.softcap)
        scores = np.where(visible, scores, -1e30)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return np.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdims=True), v)

    return attnbench.Kernel(run)
