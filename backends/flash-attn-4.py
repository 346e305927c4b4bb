"""FlashAttention 4, written in CuTe DSL and compiled at its first call."""

# It shares the name flash_attn with version 2, and xformers does not import beside it: keep it in its own environment.
# /// script
# dependencies = ["torch", "flash-attn-4[cu13]>=4.0.0b36"]
# tool.attnbench.tested = ["flash-attn-4==4.0.0b36", "nvidia-cutlass-dsl==4.7.1", "apache-tvm-ffi==0.1.16"]
# ///

import functools
import os
from collections.abc import Callable
from typing import Any

import attnbench

os.environ.setdefault("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")  # keeps its kernels between runs; read on import

from flash_attn.cute import flash_attn_func, flash_attn_varlen_func

from _cute_mods import mask_arguments, score_arguments
from _flash import attention, outputs
from _masks import band, segments

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = ("scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient", "bias", "sinks")
LIBRARY_LACKS = ("bias_gradient",)
REFUSALS = ("not supported", "Unsupported compute capability", "inputs must be float16")
TUNING = {"num_splits": [0]}


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case, num_splits: int = 1) -> Callable[..., Any]:
    """Blackwell cards can split the keys. With `num_splits` 0 the library chooses how often."""
    options = score_arguments(case)
    options |= {"softmax_scale": case.scale, "return_lse": case.lse, "num_splits": num_splits}
    dense, varlen = (functools.partial(_call, function) for function in (flash_attn_func, flash_attn_varlen_func))
    # A score_mod's indices start from 0 in each segment.
    needs_places = case.bias or (case.alibi and case.mask.kind == "documents" and case.seq != case.kv_seq)
    if band(case) or (segments(case) and not needs_places):
        return attention(case, dense, varlen, no_bound=None, **options)
    options |= mask_arguments(case, options.get("aux_tensors") or [])
    return outputs(case, functools.partial(dense, **options))


def _call(function: Callable[..., Any], *qkv: Any, bias: Any = None, sinks: Any = None, **options: Any) -> Any:
    if bias is not None:
        options["aux_tensors"] = [bias, *(options.get("aux_tensors") or [])]
    return function(*qkv, learnable_sink=sinks, **options)
