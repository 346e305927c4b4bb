"""`prepare` with options, in BSHD, which returns its own backward."""

# /// script
# dependencies = ["numpy>=1.20"]
# requires-python = ">=3.11"
# ///

from typing import Literal

import plain
from kernels.layout import swapped

import attnbench

FRAMEWORK = "numpy"
LAYOUT = "BSHD"
DEVICES = ("cpu",)
TUNING = {"block": [2, 4]}


def prepare(case: attnbench.Case, block=8, mode: Literal["a", "b"] = "a", *, exact: bool = False, extra=None):
    seen = attnbench.dense_mask(case)
    attnbench.note(detail=f"{block!r} {mode!r} {exact!r} {extra!r}")

    def run(q, k, v):
        return swapped(plain.attention(*map(swapped, (q, k, v)), seen))

    def backward(*tensors):
        return tuple(map(swapped, plain.gradients(*map(swapped, tensors), seen)))

    return run, backward
