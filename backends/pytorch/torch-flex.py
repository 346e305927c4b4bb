"""PyTorch's FlexAttention, compiled."""

# /// script
# dependencies = ["torch>=2.9"]
# ///

from typing import Any, Literal

import attnbench
from _flex import flex
from attnbench.kit import split_mixed_batch

FRAMEWORK = "torch"
LAYOUT = "BHSD"
FEATURES = (
    "scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient", "bias", "bias_gradient", "sinks",
    "ragged", "paged", "latent", "score_mod", "top_k", "top_k_block",
)  # fmt: skip
PLUGIN_LACKS = ()
REFUSALS = (
    "must be divisible by",  # the forward tile does not divide the mask's block
    "No choices to select",  # nor the backward tile
    "out of resource",  # the tile overflows shared memory
    "NYI",
    "NotImplementedError",
)
INSTALL = "pip install torch"
TUNING = {"compile": ["max-autotune-no-cudagraphs"]}


@split_mixed_batch(LAYOUT)
@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(
    case: attnbench.Case,
    compile: Literal["off", "default", "max-autotune-no-cudagraphs"] = "default",
    block_q: int = 128,
    block_kv: int = 128,
    kernel_options: dict[str, Any] | None = None,
) -> Any:
    return flex(case, compile, block_q, block_kv, kernel_options)
