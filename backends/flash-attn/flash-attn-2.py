"""FlashAttention 2, from the flash-attn package."""

# /// script
# dependencies = ["torch", "flash-attn"]
# tool.uv.no-build-isolation-package = ["flash-attn"]
# ///

import functools
from collections.abc import Callable
from typing import Any

import flash_attn
import torch

import attnbench
from _flash import attention, flags, pages
from attnbench.kit import int32, key_ranges, marking_empty_rows, segments

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = ("scale", "softcap", "alibi", "lse", "stop_gradient", "ragged", "paged", "dropout")
PLUGIN_LACKS = ()
REFUSALS = ("only support", "must be divisible by", "contiguous last dimension", "does not support dropout")
BUILD_REFUSALS = ("build does not support",)
INSTALL = "make flash-attn in attnbench's checkout, or pip install flash-attn==2.8.3.post2 --no-build-isolation"

if not getattr(flash_attn, "__version__", "").startswith("2."):
    raise ImportError("the flash_attn package here is not version 2")


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Callable[..., Any]:
    masked = not case.mask.same_as("none")
    if case.alibi and masked and case.mask.kind == "padding":
        raise attnbench.Unsupported("library limit: its ALiBi counts positions from the last real key")
    if case.alibi and masked and case.lse:
        raise attnbench.Unsupported("library limit: under a causal mask its ALiBi shifts each row's log-sum-exp")
    options: dict[str, Any] = {
        "softmax_scale": case.scale,
        "softcap": case.softcap or 0.0,
        "alibi_slopes": torch.tensor(case.alibi_slopes, device="cuda") if case.alibi else None,
    }
    is_decoding = case.seq == 1 and not (case.needs_gradients or case.dropout)
    if masked and is_decoding and (cut := segments(case)):  # this function splits the keys
        attnbench.note(mask_path="native", detail="K/V cache")
        starts, ends = map(int32, key_ranges(case, cut))
        options |= {"cache_leftpad": starts, "cache_seqlens": ends, "return_softmax_lse": case.lse}
        return marking_empty_rows(case, functools.partial(flash_attn.flash_attn_with_kvcache, **options))
    if case.page_size and len(set(case.q_lens)) == 1:
        return _from_the_cache(case, options)
    options |= {"block_table": pages(case)[0]} if case.page_size else {}
    dense, varlen = flash_attn.flash_attn_func, flash_attn.flash_attn_varlen_func
    return attention(case, dense, varlen, no_bound=-1, return_attn_probs=case.lse, dropout_p=case.dropout, **options)


def _from_the_cache(case: attnbench.Case, options: dict[str, Any]) -> Callable[..., Any]:
    """This function splits the keys, but needs as many queries in every request."""
    attnbench.note(detail="K/V cache")
    table, lengths, _ = pages(case)
    options |= {"block_table": table, "cache_seqlens": lengths, "return_softmax_lse": case.lse, **flags(case, -1)}

    def run(q: Any, k: Any, v: Any) -> Any:
        result = flash_attn.flash_attn_with_kvcache(q[0].unflatten(0, (case.batch, case.seq)), k, v, **options)
        if not case.lse:
            return result.flatten(0, 1)[None]
        return result[0].flatten(0, 1)[None], result[1].transpose(0, 1).flatten(1)[None]

    return run
