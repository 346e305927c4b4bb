"""FlashAttention 3 in FP8, as a drop-in for a 16-bit model: quantising q, k and v is part of its time and its error.

attnbench compare --inputs acts --tolerance 0.2 --backend examples/fp8_flash_attn_3.py --backend flash-attn-3
"""

from collections.abc import Callable
from typing import Any

import flash_attn_interface as flash
import torch

import attnbench

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = ("scale",)
FP8 = torch.float8_e4m3fn


def quantised(x: torch.Tensor, kv_heads: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The library takes one scale for each sequence and K/V head."""
    groups = x.float().unflatten(2, (kv_heads, -1))
    scale = groups.abs().amax((1, 3, 4)).clamp(min=1e-12) / torch.finfo(FP8).max
    return (groups / scale[:, None, :, None, None]).flatten(2, 3).to(FP8), scale


def prepare(case: attnbench.Case) -> Callable[..., Any]:
    causal = case.mask.same_as("causal")
    if case.needs_gradients or case.dtype != "bfloat16" or not (causal or case.mask.same_as("none")):
        raise attnbench.Unsupported("plugin limit: it takes bfloat16 inference, with a causal mask or none")

    compiled = torch.compile(quantised, dynamic=False)

    def run(*qkv: torch.Tensor) -> Any:
        (q, q_scale), (k, k_scale), (v, v_scale) = (compiled(x, case.kv_heads) for x in qkv)
        scales = {"q_descale": q_scale, "k_descale": k_scale, "v_descale": v_scale}
        return flash.flash_attn_func(q, k, v, softmax_scale=case.scale, causal=causal, **scales)

    return run
