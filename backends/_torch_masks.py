"""Masks as torch tensors, built once for a case."""

from collections.abc import Callable
from typing import Any

import torch

import attnbench
from _masks import band, key_ranges, segments

_MOST_UNCOMPILED = 2**26  # elements of a mask


def int32(values: list[int]) -> Any:
    return torch.tensor(values, dtype=torch.int32, device=attnbench.device())


def additive_mask(case: attnbench.Case) -> Any:
    """The mask and ALiBi as a bias that kernels read as it is. A boolean one would be converted on every call."""
    seen, dtype = attnbench.dense_mask(case), getattr(torch, case.dtype)
    if case.mask.kind == "padding":
        seen = seen[:, :, :1]  # the same for all queries
    bias = attnbench.alibi_bias(case).to(dtype) if case.alibi else seen.new_zeros((), dtype=dtype)
    aligned = torch.nn.functional.pad(torch.where(seen, bias, -torch.inf), (0, -case.kv_seq % 8))  # rows of 16 bytes
    return aligned[..., : case.kv_seq]


def block_mask(case: attnbench.Case, block_q: int, block_kv: int) -> Any:
    from torch.nn.attention.flex_attention import create_block_mask  # it takes seconds, and few cases need it

    mask, visible = case.mask, _mask_mod(case)
    batch, heads = case.batch if mask.per_batch else 1, case.heads if mask.per_head else 1
    attnbench.note(mask_path="block")
    # Uncompiled, it holds the whole mask at 8 bytes an element.
    is_large = batch * heads * case.seq * case.kv_seq > _MOST_UNCOMPILED
    create = torch.compile(create_block_mask, dynamic=False) if is_large else create_block_mask
    return create(visible, batch, heads, case.seq, case.kv_seq, attnbench.device(), (block_q, block_kv))


def _mask_mod(case: attnbench.Case) -> Callable[..., Any]:
    mask = case.mask
    if mask.same_as("causal"):
        return lambda b, h, i, j: j <= mask.position(i)
    if mask.kind == "documents" and (cut := segments(case)):  # a look-up beats arithmetic on every length
        starts, ends = (int32(keys[: case.seq]) for keys in key_ranges(case, cut))
        return lambda b, h, i, j: (j >= starts[i]) & (j <= mask.position(i) if cut.causal else j < ends[i])
    return lambda b, h, i, j: mask.visible(b, h, i, j)


def marking_empty_rows(case: attnbench.Case, run: Callable[..., Any]) -> Callable[..., Any]:
    """The log-sum-exp of a row that sees no key is -inf. Kernels put 0 or +inf there."""
    if not case.lse or not (empty := _empty_rows(case)).any():
        return run

    def run_and_mark(q: Any, k: Any, v: Any) -> tuple[Any, Any]:
        out, lse = run(q, k, v)
        return out, lse.masked_fill(empty, -torch.inf)

    return run_and_mark


def _empty_rows(case: attnbench.Case) -> Any:
    if cut := segments(case):
        return (int32(cut.kv_lens) == 0).repeat_interleave(int32(cut.q_lens)).view(case.batch, 1, case.seq)
    # Under these masks a row sees some key if it sees the one nearest to it.
    if band(case) or case.mask.same_as("causal-top-left"):
        i = torch.arange(case.seq, device=attnbench.device())
        nearest = case.mask.position(i).clamp(min=0) if band(case) else i * 0
        return ~case.mask.visible(i * 0, i * 0, i, nearest)
    return ~attnbench.dense_mask(case).any(-1)
