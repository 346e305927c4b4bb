"""PyTorch's scaled_dot_product_attention, pinned to its memory-efficient kernel."""

# /// script
# dependencies = ["torch"]
# ///

from collections.abc import Callable
from typing import Any

import attnbench
from _sdpa import sdpa
from attnbench.kit import as_dense_batches

FRAMEWORK = "torch"
LAYOUT = "BHSD"
DEVICES = ("cuda",)
FEATURES = (
    "scale", "value_dim", "alibi", "lse", "stop_gradient", "bias", "bias_gradient",
    "ragged", "paged", "latent", "fp8_kv", "top_k", "top_k_block", "dropout",
)  # fmt: skip
PLUGIN_LACKS = ()
REFUSALS = ("is not correctly aligned",)
INSTALL = "pip install torch"


@as_dense_batches(FRAMEWORK, LAYOUT, pad=True)
@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case, repeat_kv: bool | None = None) -> Callable[..., Any]:
    return sdpa(case, "efficient", repeat_kv)
