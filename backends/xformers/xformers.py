"""xformers' memory_efficient_attention, with whichever op it picks."""

# /// script
# dependencies = ["torch", "xformers", "nvidia-cuda-runtime-cu12"]
# tool.attnbench.tested = ["xformers==0.0.35"]
# ///

from collections.abc import Callable
from typing import Any

import attnbench
from _xformers import attention, fmha
from _xformers_cache import from_the_cache, gathered
from _xformers_choices import part_of_batch, route
from attnbench.kit import split_mixed_batch

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = (
    "scale", "value_dim", "alibi", "lse", "stop_gradient", "bias", "bias_gradient",
    "ragged", "paged", "latent", "fp8_kv", "top_k", "top_k_block", "dropout",
)  # fmt: skip
PLUGIN_LACKS = ()
REFUSALS = ("is not supported because",)
INSTALL = "pip install xformers==0.0.35 nvidia-cuda-runtime-cu12"


@split_mixed_batch(LAYOUT, by=part_of_batch)
@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case, split_keys: bool | None = None) -> Callable[..., Any]:
    """Its own choice never reaches the split-K op for requests, so those that gain from it are sent there."""
    match route(case, fmha.dispatch.fa3_available(), split_keys):
        case "split-k":
            return from_the_cache(case, fmha.triton_splitk.FwOp)
        case "paged flash 3":
            return from_the_cache(case, fmha.flash3.FwOp)
        case "gathered":
            return gathered(case, attention(case, None))
    return attention(case, None)
