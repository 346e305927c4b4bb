"""Masks, ALiBi and a bias as the functions that flash-attn-4 compiles into its kernel.

Their indices are vectors of one. `aux_tensors` holds whichever the case has of the bias, the slopes and a mask's table.
"""

from collections.abc import Callable
from typing import Any

import cutlass
import torch
from cutlass import cute
from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch
from flash_attn.cute.utils import create_softcap_scoremod, create_softcap_scoremod_bwd, scalar_to_ssa

import attnbench
from attnbench.kit import block_mask


def score_arguments(case: attnbench.Case) -> dict[str, Any]:
    if not (case.alibi or case.bias):
        return {"softcap": case.softcap or 0.0}
    cap = create_softcap_scoremod(case.softcap) if case.softcap else lambda score, *_: score
    cap_gradient = create_softcap_scoremod_bwd(case.softcap) if case.softcap else lambda gradient, *_: gradient

    def score_mod(score: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any) -> Any:
        score = cap(score, b, h, q_idx, kv_idx, seqlen_info, aux_tensors)
        if case.alibi:
            offset = seqlen_info.seqlen_k - seqlen_info.seqlen_q if case.packed else case.mask.position(0)
            distance = (q_idx + offset - kv_idx).to(cutlass.Float32)
            score -= cute.where(distance < 0, -distance, distance) * aux_tensors[1 if case.bias else 0][h[0]]
        if case.bias:
            score += aux_tensors[0][b[0] if case.bias == "full" else 0, h[0], q_idx[0], kv_idx[0]].to(cutlass.Float32)
        return score

    def score_mod_bwd(gradient: Any, score: Any, b: Any, h: Any, **where: Any) -> Any:
        return cap_gradient(gradient, score, b, h, *where.values())

    slopes = [torch.tensor(case.alibi_slopes, device="cuda")] if case.alibi else None
    return {"score_mod": _named(score_mod, case), "score_mod_bwd": _named(score_mod_bwd, case), "aux_tensors": slopes}


def mask_arguments(case: attnbench.Case, aux_tensors: list[Any]) -> dict[str, Any]:
    """The kernel skips empty blocks, and applies the mask only in partial ones."""
    block_q = 128 if torch.cuda.get_device_capability()[0] == 9 else 256
    block_kv = 128 if case.head_dim <= 128 else 96 if case.head_dim <= 192 else 64  # the backward kernel's tile
    blocks, size = block_mask(case, block_q, block_kv), (block_q, block_kv)
    forward = blocks.kv_num_blocks, blocks.kv_indices, blocks.full_kv_num_blocks, blocks.full_kv_indices
    backward = blocks.q_num_blocks, blocks.q_indices, blocks.full_q_num_blocks, blocks.full_q_indices

    def traced(b: Any, h: Any, i: Any, j: Any, seqlen_info: Any, aux_tensors: Any) -> Any:
        return case.mask.visible(b, h, i, j)

    def from_table(b: Any, h: Any, i: Any, j: Any, seqlen_info: Any, aux_tensors: Any) -> Any:
        return scalar_to_ssa(aux_tensors[-1][b[0], h[0], i[0], j[0]], cutlass.Int8) > 0

    if is_custom := case.mask.kind == "custom":  # it may use torch's functions, which CuTe cannot trace
        attnbench.note(detail="mask read from a table")
        seen = attnbench.dense_mask(case).to(torch.int8)
        whole_blocks = torch.nn.functional.pad(seen, (0, -case.kv_seq % block_kv, 0, -case.seq % block_q))
        aux_tensors = [*aux_tensors, whole_blocks.expand(case.batch, case.heads, -1, -1)]
    return {
        "mask_mod": _named(from_table if is_custom else traced, case),
        "aux_tensors": aux_tensors or None,
        "block_sparse_tensors": BlockSparseTensorsTorch(*forward, block_size=size),
        "block_sparse_tensors_bwd": BlockSparseTensorsTorch(*backward, block_size=size),
    }


def _named(function: Callable[..., Any], case: attnbench.Case) -> Callable[..., Any]:
    """The library keys its kernels by a function's source and the repr of its closure, which misses the lengths."""
    function.__cute_hash__ = f"{function.__name__} {case.id}"  # type: ignore[attr-defined]
    return function
