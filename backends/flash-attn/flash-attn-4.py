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

import torch
from flash_attn.cute import flash_attn_func, flash_attn_varlen_func

from _cute_mods import mask_arguments, score_arguments
from _flash import attention, flags, pages
from attnbench.kit import band, on_packed_tokens, segments, selecting_outputs

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = (
    "scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient", "bias", "sinks",
    "ragged", "paged", "latent", "fp8",
)  # fmt: skip
PLUGIN_LACKS = ("score_mod", "top_k", "top_k_block")
REFUSALS = (
    "not supported", "does not support", "Unsupported compute capability", "inputs must be float16", "GQA backward",
)  # fmt: skip
TUNING = {"num_splits": [0]}


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case, num_splits: int = 1) -> Callable[..., Any]:
    """Blackwell GPUs can split the keys. With `num_splits` 0 the library chooses how often."""
    if case.dtype == "fp8" or (case.latent and case.head_dim > 256):
        on_hopper = torch.cuda.get_device_capability()[0] == 9
        whose = "library limit: on Hopper it has" if on_hopper else "plugin limit: it passes on"
        raise attnbench.Unsupported(f"{whose} no FP8, and no wide latent attention")
    options = score_arguments(case)
    options |= {"softmax_scale": case.scale, "return_lse": case.lse, "num_splits": num_splits}
    dense, varlen = (functools.partial(_call, function) for function in (flash_attn_func, flash_attn_varlen_func))
    if case.page_size:
        table, lengths, queries = pages(case)
        options |= {"page_table": table, "seqused_k": lengths, "max_seqlen_k": case.kv_seq, **queries}
        return on_packed_tokens(case, functools.partial(varlen, **flags(case, None), **options))
    # A score_mod's indices start from 0 in each segment.
    needs_places = case.bias or (case.alibi and case.mask.kind == "documents" and case.seq != case.kv_seq)
    if case.packed or band(case) or (segments(case) and not needs_places):
        return attention(case, dense, varlen, no_bound=None, **options)
    options |= mask_arguments(case, options.get("aux_tensors") or [])
    return selecting_outputs(case, functools.partial(dense, **options))


def _call(function: Callable[..., Any], *qkv: Any, bias: Any = None, sinks: Any = None, **options: Any) -> Any:
    if bias is not None:
        bias.__leading_dim__ = -1  # the library cannot tell which axis is contiguous when each has one element
        options["aux_tensors"] = [bias, *(options.get("aux_tensors") or [])]
    return function(*qkv, learnable_sink=sinks, **options)
