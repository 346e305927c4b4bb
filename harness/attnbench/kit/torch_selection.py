"""Selected keys for a block-sparse kernel: each call turns its indices into the lists of blocks that hold any."""

import math
from collections.abc import Callable
from typing import Any

from attnbench.kit.selection import selection_table
from attnbench.problem.case import Case


def selected_blocks(case: Case, fixed: Any) -> Callable[[Any], tuple[Any, ...]]:
    """Returns a function from a call's `indices` to `selection_table`, followed by the lists of a `BlockMask`.

    `fixed` is a dense case's `block_mask`, and sets the size of the blocks. The lists are the count and the ascending
    indices of the partial blocks, and then of the full ones. A case with gradients gets the same four again, for the
    queries of each block of keys. The function is part of the timed call, so compile it.
    """
    import torch

    partial = _as_table(fixed.kv_num_blocks, fixed.kv_indices)
    full = _as_table(fixed.full_kv_num_blocks, fixed.full_kv_indices)
    size = case.top_k_block or 1
    step = math.gcd(size, *fixed.BLOCK_SIZE)
    rows, columns = (
        (torch.arange(0, count * block, step, device=full.device).clamp(max=length - 1) // size).view(count, -1)
        for count, block, length in zip(full.shape[2:], fixed.BLOCK_SIZE, (case.seq, case.kv_seq), strict=True)
    )

    def tables(indices: Any) -> tuple[Any, ...]:
        table = selection_table(case, indices).contiguous()
        by_block = table[:, :, rows[:, None, :, None], columns[None, :, None, :]].flatten(4)
        is_full = full & by_block.all(-1)
        kinds = (partial | full) & by_block.any(-1) & ~is_full, is_full
        return table, *(
            x for kind in (*kinds, *(kind.mT for kind in kinds if case.needs_gradients)) for x in _as_lists(kind)
        )

    return tables


def _as_table(counts: Any, blocks: Any) -> Any:
    import torch

    is_listed = torch.arange(blocks.shape[-1], device=blocks.device) < counts[..., None]
    return torch.zeros_like(is_listed).scatter(-1, blocks.long(), is_listed)


def _as_lists(table: Any) -> tuple[Any, Any]:
    """Returns how many blocks each row has, and all blocks, with those first. A sort would take minutes to compile."""
    import torch

    so_far, blocks = table.cumsum(-1), torch.arange(table.shape[-1], device=table.device).expand_as(table)
    places = torch.where(table, so_far - 1, so_far[..., -1:] + blocks - so_far)
    order = table.new_empty(table.shape, dtype=torch.int32).scatter(-1, places, blocks.int())
    return so_far[..., -1].int().contiguous(), order
