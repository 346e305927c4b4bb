"""Masks, selected keys, ALiBi and a bias as the functions that flash-attn-4 compiles into its kernel.

Their indices are vectors of one. `aux_tensors` holds whichever the case has of these, in this order: the bias, the
slopes, the table of selected keys, and a custom mask's table.
"""

from collections.abc import Callable
from typing import Any

import cutlass
import torch
from cutlass import cute
from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch
from flash_attn.cute.utils import create_softcap_scoremod, create_softcap_scoremod_bwd, scalar_to_ssa

import attnbench
from _flash_choices import sparse_blocks
from attnbench.kit import block_mask, selected_blocks


def score_arguments(case: attnbench.Case) -> dict[str, Any]:
    if not (case.alibi or case.bias):
        return {"softcap": case.softcap or 0.0}
    cap = create_softcap_scoremod(case.softcap) if case.softcap else lambda score, *_: score
    cap_gradient = create_softcap_scoremod_bwd(case.softcap) if case.softcap else lambda gradient, *_: gradient

    def score_mod(score: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any) -> Any:
        score = cap(score, b, h, q_idx, kv_idx, seqlen_info, aux_tensors)
        if case.alibi:
            is_right_aligned = case.packed or case.mask.kind == "left-padding"  # within each request or segment
            offset = seqlen_info.seqlen_k - seqlen_info.seqlen_q if is_right_aligned else case.mask.position(0)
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
    blocks = block_mask(case, *sparse_blocks(case, torch.cuda.get_device_capability()))
    mask_mod, tables = _mask_mod(case, blocks.BLOCK_SIZE)
    forward = blocks.kv_num_blocks, blocks.kv_indices, blocks.full_kv_num_blocks, blocks.full_kv_indices
    backward = blocks.q_num_blocks, blocks.q_indices, blocks.full_q_num_blocks, blocks.full_q_indices
    return _sparse(_named(mask_mod, case), aux_tensors + tables, [*forward, *backward], blocks.BLOCK_SIZE)


def selection_arguments(case: attnbench.Case, aux_tensors: list[Any]) -> Callable[[Any], dict[str, Any]]:
    """Returns the function from a call's indices to the same arguments. A block is full if all of it is selected."""
    blocks, size = block_mask(case, *sparse_blocks(case, torch.cuda.get_device_capability())), case.top_k_block or 1
    (visible, tables), lists_of = _mask_mod(case, blocks.BLOCK_SIZE), selected_blocks(case, blocks)
    is_unmasked, place = case.mask.same_as("none"), -1 - len(tables)
    needs_mod = not is_unmasked or any(size % block for block in blocks.BLOCK_SIZE)
    spare_rows, spare_columns = (-(-block // size) for block in blocks.BLOCK_SIZE)  # it reads whole blocks

    def selected(b: Any, h: Any, i: Any, j: Any, seqlen_info: Any, aux_tensors: Any) -> Any:
        entry = aux_tensors[place][b[0], h[0] if case.top_k_block else 0, i[0] // size, j[0] // size]
        is_selected = scalar_to_ssa(entry, cutlass.Int8) > 0
        return is_selected if is_unmasked else is_selected & visible(b, h, i, j, seqlen_info, aux_tensors)

    def converted(indices: Any) -> tuple[list[Any], list[Any]]:
        table, *lists = lists_of(indices)
        padded = [torch.nn.functional.pad(table.to(torch.int8), (0, spare_columns, 0, spare_rows))] if needs_mod else []
        return padded, lists

    convert, mask_mod = torch.compile(converted, dynamic=False, fullgraph=True), _named(selected, case)

    def arguments_for(indices: Any) -> dict[str, Any]:
        padded, lists = convert(indices)
        return _sparse(mask_mod if needs_mod else None, aux_tensors + padded + tables, lists, blocks.BLOCK_SIZE)

    return arguments_for


def _sparse(mask_mod: Any, aux_tensors: list[Any], lists: list[Any], size: tuple[int, int]) -> dict[str, Any]:
    return {
        "mask_mod": mask_mod,
        "aux_tensors": aux_tensors or None,
        "block_sparse_tensors": BlockSparseTensorsTorch(*lists[:4], block_size=size),
        "block_sparse_tensors_bwd": BlockSparseTensorsTorch(*lists[4:], block_size=size) if lists[4:] else None,
        "num_splits": 1,
    }


def _mask_mod(case: attnbench.Case, size: tuple[int, int]) -> tuple[Callable[..., Any], list[Any]]:
    """Returns the case's mask, and its table if it needs one."""

    def traced(b: Any, h: Any, i: Any, j: Any, seqlen_info: Any, aux_tensors: Any) -> Any:
        return case.mask.visible(b, h, i, j)

    def from_table(b: Any, h: Any, i: Any, j: Any, seqlen_info: Any, aux_tensors: Any) -> Any:
        return scalar_to_ssa(aux_tensors[-1][b[0], h[0], i[0], j[0]], cutlass.Int8) > 0

    if case.mask.kind != "custom":  # which may use torch's functions, and CuTe cannot trace those
        return traced, []
    attnbench.note(detail="mask read from a table")
    seen = attnbench.dense_mask(case).to(torch.int8)
    whole_blocks = torch.nn.functional.pad(seen, (0, -case.kv_seq % size[1], 0, -case.seq % size[0]))
    return from_table, [whole_blocks.expand(case.batch, case.heads, -1, -1)]


def _named(function: Callable[..., Any], case: attnbench.Case) -> Callable[..., Any]:
    """The library keys its kernels by a function's source and the repr of its closure, which misses the lengths."""
    function.__cute_hash__ = f"{function.__name__} {case.id}"  # type: ignore[attr-defined]
    return function
