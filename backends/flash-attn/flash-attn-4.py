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

from _cute_latent import latent
from _cute_mods import mask_arguments, score_arguments, selection_arguments
from _flash import attention, flags, pages
from _flash_choices import is_data_centre_blackwell, key_splits, needs_latent_kernel
from attnbench.kit import Segments, band, on_packed_tokens, segments, selecting_outputs, varlen_arguments

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = (
    "scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient", "bias", "sinks",
    "ragged", "paged", "latent", "fp8", "top_k", "top_k_block",
)  # fmt: skip
PLUGIN_LACKS = ("score_mod",)  # torch-flex-flash translates one for this library
REFUSALS = (
    "not supported", "does not support", "Unsupported compute capability", "inputs must be float16", "GQA backward",
)  # fmt: skip
TUNING = {"num_splits": [0, 1]}


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case, num_splits: int | None = None) -> Callable[..., Any]:
    """Blackwell GPUs can split the keys. With `num_splits` 0, their default in inference, the library chooses how."""
    capability = torch.cuda.get_device_capability()
    if case.dtype == "fp8":
        if is_data_centre_blackwell(capability):
            raise attnbench.Unsupported("plugin limit: it passes on no FP8, as the public functions take no scales")
        raise attnbench.Unsupported("library limit: its FP8 needs a data-centre Blackwell GPU")
    splits = key_splits(case, capability) if num_splits is None else num_splits
    options = score_arguments(case)
    options |= {"softmax_scale": case.scale, "return_lse": case.lse, "num_splits": splits}
    is_latent = needs_latent_kernel(case, capability)
    calls = (functools.partial(_call, function) for function in (flash_attn_func, flash_attn_varlen_func))
    dense, varlen = (latent(case, call) if is_latent else call for call in calls)
    if case.top_k:
        return _gathering(case, dense, varlen, options) if is_latent else _block_sparse(case, dense, options)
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


def _gathering(case: attnbench.Case, dense: Any, varlen: Any, options: dict[str, Any]) -> Callable[..., Any]:
    """Selected keys are visible, so the kernel needs no mask."""
    attnbench.note(mask_path="native")
    if not case.packed:
        return selecting_outputs(case, functools.partial(dense, **options))
    sizes = varlen_arguments(Segments(list(case.q_lens), list(case.kv_lens), causal=False))
    return on_packed_tokens(case, functools.partial(varlen, **sizes, **options))


def _block_sparse(case: attnbench.Case, dense: Any, options: dict[str, Any]) -> Callable[..., Any]:
    if case.packed:
        raise attnbench.Unsupported("plugin limit: it selects blocks in dense batches only")
    arguments_for = selection_arguments(case, options.get("aux_tensors") or [])

    def run(q: Any, k: Any, v: Any, indices: Any, **keywords: Any) -> Any:
        return dense(q, k, v, **options | arguments_for(indices), **keywords)

    return selecting_outputs(case, run)


def _call(function: Callable[..., Any], *qkv: Any, bias: Any = None, sinks: Any = None, **options: Any) -> Any:
    if bias is not None:
        bias.__leading_dim__ = -1  # the library cannot tell which axis is contiguous when each has one element
        options["aux_tensors"] = [bias, *(options.get("aux_tensors") or [])]
    return function(*qkv, learnable_sink=sinks, **options)
