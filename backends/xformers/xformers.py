"""xformers' memory_efficient_attention, with whichever op it picks."""

# /// script
# dependencies = ["torch", "xformers", "nvidia-cuda-runtime-cu12"]
# ///

from collections.abc import Callable
from typing import Any

import attnbench
from _xformers import attention
from _xformers_splitk import split_k

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = (
    "scale", "value_dim", "alibi", "lse", "stop_gradient", "bias", "bias_gradient",
    "ragged", "paged", "latent", "fp8_kv",
)  # fmt: skip
PLUGIN_LACKS = ("top_k", "top_k_block", "dropout")
REFUSALS = ("is not supported because",)
INSTALL = "pip install xformers nvidia-cuda-runtime-cu12"


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case, split_keys: bool | None = None) -> Callable[..., Any]:
    """Its own choice never reaches the split-K op on a large batch, so requests that decode are sent there."""
    if split_keys is None:
        is_plain = case.mask.same_as("none") and not (case.needs_gradients or case.alibi or case.latent)
        split_keys = case.packed and case.seq == 1 and is_plain
    return split_k(case) if split_keys or case.page_size or case.kv_dtype else attention(case, None)
