"""A KV cache in xformers. Its split-K op reads pages and FP8, and its FlashAttention 3 op reads pages."""

from collections.abc import Callable
from typing import Any

import torch

import attnbench
from _xformers import fmha, kinds
from attnbench.kit import int32, key_places, offsets, page_table, require_band


def from_the_cache(case: attnbench.Case, op: Any) -> Callable[..., Any]:
    if case.needs_gradients or case.alibi or case.bias or case.dropout or case.top_k:
        raise attnbench.Unsupported("library limit: its split-K op has no gradients, dropout, or bias beside lengths")
    if case.value_dim != case.head_dim:
        raise attnbench.Unsupported("library limit: its split-K op takes no other value dimension")
    if case.kv_dtype and case.memory_layout in ("strided", "unaligned"):
        raise attnbench.Unsupported("library limit: it reads FP8 as int32, which needs contiguous, aligned rows")
    mask, scales = _mask(case), _scales(case)
    attnbench.note(detail=op.NAME)
    kind = fmha.triton_splitk.InputsFp8 if scales else fmha.Inputs

    def run(q: Any, k: Any, v: Any) -> Any:
        k, v = (_by_group(case, x.view(torch.int32) if scales else x) for x in (k, v))  # it takes FP8 four at a time
        inputs = kind(
            q.reshape(1, -1, case.kv_heads, case.group, case.head_dim), k, v, mask, scale=case.scale, **scales
        )
        if not case.lse:
            return fmha._memory_efficient_attention_forward(inputs, op).view(q.shape)
        out, saved = fmha._memory_efficient_attention_forward_requires_grad(inputs, op)
        return out.view(q.shape), saved.lse.reshape(case.heads, *q.shape[:2]).transpose(0, 1)

    return run


def gathered(case: attnbench.Case, attend: Callable[..., Any]) -> Callable[..., Any]:
    """For requests whose cache no op reads in place: their keys are gathered and dequantised inside the call."""
    pages, slots = map(int32, key_places(case))
    attnbench.note(detail="K/V gathered")

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        if case.page_size:
            k, v = k[pages, slots][None], v[pages, slots][None]
        if case.kv_dtype:
            k, v = k.to(q.dtype) * case.k_scale, v.to(q.dtype) * case.v_scale
        return attend(q, k, v, **keywords)

    return run


def _by_group(case: attnbench.Case, x: Any) -> Any:
    return x.reshape(1, -1, case.kv_heads, 1, x.shape[-1]).expand(-1, -1, -1, case.group, -1)


def _mask(case: attnbench.Case) -> Any:
    left, right = require_band(case)
    if left is not None or right or (right == 0 and case.seq > case.kv_seq):
        raise attnbench.Unsupported("library limit: its split-K op has no window over pages or unequal lengths")
    q_lens, kv_lens, causal = list(case.q_lens), list(case.kv_lens), right == 0
    if case.page_size:
        paged = (
            kinds.PagedBlockDiagonalCausalWithOffsetPaddedKeysMask if causal else kinds.PagedBlockDiagonalPaddedKeysMask
        )
        return paged.from_seqlens(q_lens, kv_lens, int32(page_table(case)), case.page_size)
    gappy = kinds.BlockDiagonalCausalWithOffsetGappyKeysMask if causal else kinds.BlockDiagonalGappyKeysMask
    return gappy.from_seqlens(q_lens, offsets(kv_lens), kv_lens)


def _scales(case: attnbench.Case) -> dict[str, Any]:
    """Its FP8 has a scale and a shift for each token and head, as two halves of an int32."""
    if not case.kv_dtype:
        return {}
    slots = case.page_count * case.page_size if case.page_size else sum(case.kv_lens)
    pairs = {"k_fp8_scale_shift": [case.k_scale, 0], "v_fp8_scale_shift": [case.v_scale, 0]}
    halves = {name: torch.tensor(pair, dtype=torch.float16, device=attnbench.device()) for name, pair in pairs.items()}
    return {
        name: _by_group(case, x.repeat(slots * case.kv_heads, 1).view(torch.int32))[..., 0]
        for name, x in halves.items()
    }
