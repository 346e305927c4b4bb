"""PyTorch's varlen_attn, which runs its copy of FlashAttention 2 on sequences of unequal length."""

# /// script
# dependencies = ["torch>=2.11"]
# ///

import inspect
from collections.abc import Callable
from typing import Any

from torch.nn.attention.varlen import AuxRequest, varlen_attn

import attnbench
from attnbench.kit import NO_SUCH_MASK, Segments, band, marking_empty_rows, on_packed_tokens, segments, varlen_arguments

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = ("scale", "lse", "stop_gradient", "ragged")
PLUGIN_LACKS = ("paged",)
REFUSALS = ("only support", "multiple of 8", "contiguous last dimension")
INSTALL = "pip install 'torch>=2.11'"


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Callable[..., Any]:
    if window := band(case):
        cut = Segments(list(case.q_lens), list(case.kv_lens), causal=False)
    elif found := segments(case):
        cut, window = found, (None, 0 if found.causal else None)
    else:
        raise attnbench.Unsupported(NO_SUCH_MASK)
    attnbench.note(mask_path="native")
    sizes = varlen_arguments(cut, case.lse).values()
    options = {
        "scale": case.scale,
        "window_size": tuple(-1 if side is None else side for side in window),
        "return_aux": AuxRequest(lse=case.lse),
    }
    if "enable_gqa" in inspect.signature(varlen_attn).parameters:  # 2.11 takes grouped heads unasked
        options["enable_gqa"] = case.group > 1
    return marking_empty_rows(case, on_packed_tokens(case, lambda q, k, v: varlen_attn(q, k, v, *sizes, **options)))
