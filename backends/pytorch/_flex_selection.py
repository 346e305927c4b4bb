"""Selected keys for Flex: each call turns its indices into a block mask, which skips the blocks that hold none."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention.flex_attention import BlockMask

import attnbench
from attnbench.kit import block_mask, selection_table


def selecting(
    case: attnbench.Case, block_q: int, block_kv: int, compiled: Callable[[Any], Any]
) -> Callable[[Any], Any]:
    """Returns the function from a call's indices to its `BlockMask`."""
    if case.packed:
        raise attnbench.Unsupported("plugin limit: it selects keys in dense batches only")
    fixed, size = block_mask(case, block_q, block_kv), case.top_k_block or 1
    partial, full = (
        _as_table(fixed.kv_num_blocks, fixed.kv_indices),
        _as_table(fixed.full_kv_num_blocks, fixed.full_kv_indices),
    )
    step = math.gcd(size, block_q, block_kv)
    rows, columns = (
        (torch.arange(0, count * block, step, device=attnbench.device()).clamp(max=length - 1) // size).view(count, -1)
        for count, block, length in zip(full.shape[2:], (block_q, block_kv), (case.seq, case.kv_seq), strict=True)
    )

    @compiled
    def tables(indices: Any) -> tuple[Any, ...]:
        table = selection_table(case, indices).contiguous()
        by_block = table[:, :, rows[:, None, :, None], columns[None, :, None, :]].flatten(4)
        is_full = full & by_block.all(-1)
        kinds = (partial | full) & by_block.any(-1) & ~is_full, is_full
        return table, *(
            x for kind in (*kinds, *(kind.mT for kind in kinds if case.needs_gradients)) for x in _as_lists(kind)
        )

    def block_mask_of(indices: Any) -> Any:
        table, *lists = tables(indices)

        def mask_mod(b: Any, h: Any, i: Any, j: Any) -> Any:
            return table[b, h if case.top_k_block else h * 0, i // size, j // size] & fixed.mask_mod(b, h, i, j)

        return BlockMask((case.seq, case.kv_seq), *lists, *[None] * (8 - len(lists)), (block_q, block_kv), mask_mod)

    return block_mask_of


def _as_table(counts: Any, blocks: Any) -> Any:
    is_listed = torch.arange(blocks.shape[-1], device=blocks.device) < counts[..., None]
    return torch.zeros_like(is_listed).scatter(-1, blocks.long(), is_listed)


def _as_lists(table: Any) -> tuple[Any, Any]:
    """Returns how many blocks each row has, and all blocks, with those first."""
    order = table.int().argsort(dim=-1, descending=True, stable=True)
    return table.sum(-1).int().contiguous(), order.int().contiguous()
