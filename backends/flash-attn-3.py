"""FlashAttention 3, for Hopper cards."""

# Its makers' wheels are not on PyPI, so --install must not fetch whatever has that name there.
# /// script
# dependencies = ["torch>=2.9", "flash-attn-3"]
# tool.uv.no-build-isolation-package = ["flash-attn-3"]
# ///

from collections.abc import Callable
from typing import Any

from flash_attn_interface import flash_attn_func, flash_attn_varlen_func

import attnbench
from _flash import attention

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = ("scale", "value_dim", "softcap", "lse", "stop_gradient")
LIBRARY_LACKS = ("alibi", "bias", "bias_gradient", "sinks")
REFUSALS = ("only support", "Only Hopper supports", "should be a multiple of")
BUILD_REFUSALS = ("build does not support",)
INSTALL = "pip install flash-attn-3 from PyTorch's wheel index for your CUDA version, or build hopper/ of its source"
TUNING = {"pack_gqa": [True, False]}


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case, num_splits: int | None = None, pack_gqa: bool | None = None) -> Callable[..., Any]:
    if num_splits is None:  # as engines do, inference leaves it to the library, which 0 means
        num_splits = 1 if case.needs_gradients else 0
    options = {"softmax_scale": case.scale, "softcap": case.softcap or 0.0, "return_attn_probs": case.lse}
    return attention(
        case, flash_attn_func, flash_attn_varlen_func, no_bound=-1, num_splits=num_splits, pack_gqa=pack_gqa, **options
    )
