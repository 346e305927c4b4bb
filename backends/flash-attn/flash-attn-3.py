"""FlashAttention 3, for Hopper GPUs."""

# Its makers' wheels are not on PyPI, so --install must not fetch whatever has that name there.
# /// script
# dependencies = ["torch>=2.9", "flash-attn-3"]
# tool.uv.no-build-isolation-package = ["flash-attn-3"]
# ///

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import flash_attn_interface as flash
import torch

import attnbench
from _flash import attention, flags, pages
from _flash_choices import require_version_3
from attnbench.kit import on_packed_tokens, segments

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = ("scale", "value_dim", "softcap", "lse", "stop_gradient", "ragged", "paged", "latent", "fp8", "fp8_kv")
PLUGIN_LACKS = ("top_k",)
REFUSALS = ("only support", "Only Hopper supports", "should be a multiple of", "V headdim", "contiguous last dimension")
BUILD_REFUSALS = ("build does not support",)
INSTALL = "make flash-attn-3 in attnbench's checkout, or pip install flash-attn-3 from PyTorch's wheel index"
TUNING = {"pack_gqa": [True, False]}

FP8 = torch.float8_e4m3fn


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(
    case: attnbench.Case, num_splits: int | None = None, pack_gqa: bool | None = None, quantise_q: bool = False
) -> Any:
    """`quantise_q` serves an FP8 KV cache as vLLM does, by rounding q to FP8 inside the call. That is lossy."""
    require_version_3(torch.cuda.get_device_capability(), _is_built_for_ampere())
    if case.kv_dtype and not quantise_q:
        raise attnbench.Unsupported(
            "library limit: FP8 K/V need an FP8 q; for vLLM's way, add --option quantise_q=true --tolerance 0.1"
        )
    if quantise_q and not case.kv_dtype:
        raise attnbench.Unsupported("plugin limit: quantise_q applies only where just the KV cache is in FP8")
    if num_splits is None:  # as engines do, inference leaves it to the library, which 0 means
        num_splits = 1 if case.needs_gradients else 0
    choices = {"num_splits": num_splits, "pack_gqa": pack_gqa}
    options = {"softmax_scale": case.scale, "softcap": case.softcap or 0.0, **choices, **_descales(case)}
    if case.page_size:
        return _paged(case, choices, options)
    dense, varlen = (_adapted(case, function) for function in (flash.flash_attn_func, flash.flash_attn_varlen_func))
    return attention(case, dense, varlen, no_bound=-1, return_attn_probs=case.lse, **options)


def _paged(case: attnbench.Case, choices: dict[str, Any], options: dict[str, Any]) -> attnbench.Kernel:
    (table, lengths, queries), mask, step = pages(case), flags(case, -1), {}
    options |= {"page_table": table, "cache_seqlens": lengths, "return_softmax_lse": case.lse, **queries, **mask}
    sizes = case.batch, case.seq, table.shape[1] * case.page_size, case.heads, case.kv_heads, _own_dim(case)
    dtype = FP8 if "fp8" in (case.dtype, case.kv_dtype) else getattr(torch, case.dtype)
    schedule = functools.partial(flash.get_scheduler_metadata, page_size=case.page_size, has_softcap=bool(case.softcap))
    call = _adapted(case, flash.flash_attn_with_kvcache)

    def plan() -> None:
        step["scheduler_metadata"] = schedule(
            *sizes, lengths, dtype, case.value_dim, queries["cu_seqlens_q"], **mask, **choices
        )

    return attnbench.Kernel(on_packed_tokens(case, lambda q, k, v: call(q, k, v, **options, **step)), plan=plan)


def _is_built_for_ampere() -> bool:
    """Older builds do not record their switches."""
    config = importlib.import_module("flash_attn_config") if importlib.util.find_spec("flash_attn_config") else None
    return not (config and config.CONFIG["build_flags"].get("FLASHATTENTION_DISABLE_SM8x"))


def _adapted(case: attnbench.Case, function: Callable[..., Any]) -> Callable[..., Any]:
    call = _latent(case, function)
    if not case.kv_dtype:
        return call
    attnbench.note(detail="q quantised to FP8")
    largest, dtype = torch.finfo(FP8).max, getattr(torch, case.dtype)
    # One kernel, with a fixed scale of 1, which is vLLM's for a checkpoint that brings none.
    quantised = torch.compile(lambda q: q.clamp(-largest, largest).to(FP8), dynamic=False)

    def run(q: Any, k: Any, v: Any, **options: Any) -> Any:
        result = call(quantised(q), k, v, **options)  # it is bfloat16
        return (result[0].to(dtype), result[1]) if case.lse else result.to(dtype)

    return run


def _descales(case: attnbench.Case) -> dict[str, Any]:
    if "fp8" not in (case.dtype, case.kv_dtype):
        return {}
    shape = len(cut.q_lens) if (cut := segments(case)) else case.batch, case.kv_heads
    return {
        f"{name}_descale": torch.full(shape, getattr(case, f"{name}_scale"), device=attnbench.device())
        for name in "qkv"
    }


def _own_dim(case: attnbench.Case) -> int:
    """The columns of q and k that are passed as such. Of a wide latent, those that k shares with v go in `qv`."""
    rest = case.head_dim - case.value_dim
    return rest if case.latent and 0 < rest <= 64 and case.value_dim >= 256 else case.head_dim


def _latent(case: attnbench.Case, function: Callable[..., Any]) -> Callable[..., Any]:
    if not (shared := case.head_dim - _own_dim(case)):
        return function
    if case.needs_gradients:
        raise attnbench.Unsupported("library limit: wide latent attention has no backward pass")
    return lambda q, k, v, **options: function(q[..., shared:], k[..., shared:], v, qv=q[..., :shared], **options)
