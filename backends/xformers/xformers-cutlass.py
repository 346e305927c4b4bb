"""xformers' memory_efficient_attention, pinned to its cutlass op."""

# /// script
# dependencies = ["torch", "xformers", "nvidia-cuda-runtime-cu12"]
# tool.attnbench.tested = ["xformers==0.0.35"]
# ///

from collections.abc import Callable
from typing import Any

import attnbench
from _xformers import attention

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = (
    "scale", "value_dim", "alibi", "lse", "stop_gradient", "bias", "bias_gradient",
    "ragged", "latent", "top_k", "top_k_block", "dropout",
)  # fmt: skip
PLUGIN_LACKS = ()
REFUSALS = ("is not supported because",)
INSTALL = "pip install xformers==0.0.35 nvidia-cuda-runtime-cu12"


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Callable[..., Any]:
    return attention(case, "cutlass")
