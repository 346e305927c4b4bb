"""PyTorch's scaled_dot_product_attention, with whichever kernel it picks."""

# /// script
# dependencies = ["torch"]
# ///

from collections.abc import Callable
from typing import Any, Literal

import torch

import attnbench
from _sdpa import sdpa
from attnbench.kit import as_dense_batches

FRAMEWORK = "torch"
LAYOUT = "BHSD"
FEATURES = (
    "scale", "value_dim", "alibi", "lse", "stop_gradient", "bias", "bias_gradient",
    "ragged", "paged", "latent", "fp8_kv", "top_k", "top_k_block", "dropout",
)  # fmt: skip
PLUGIN_LACKS = ()
REFUSALS = ("is not correctly aligned",)
INSTALL = "pip install torch"


@as_dense_batches(FRAMEWORK, LAYOUT, pad=True)
@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(
    case: attnbench.Case,
    repeat_kv: bool | None = None,
    compile: Literal["off", "default", "max-autotune-no-cudagraphs"] = "off",
    mask_tensor: bool = False,
    fused: bool = True,
) -> Callable[..., Any]:
    run = sdpa(case, None if fused else "math", repeat_kv, mask_tensor)
    return run if compile == "off" else torch.compile(run, mode=compile, dynamic=False, fullgraph=True)
