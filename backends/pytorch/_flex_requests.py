"""Requests for Flex: the keys of the whole batch are one sequence, in which a block mask finds each request's own."""

from typing import Any

import numpy as np
import torch
from torch.nn.attention.flex_attention import BlockMask

import attnbench
from _flex_choices import key_block
from attnbench.kit import int32, key_places, key_spans, make_block_mask, offsets, query_positions


def without_full_blocks(mask: Any, needs_gradients: bool) -> Any:
    """Lists every block as partial, as vLLM does.

    Given full blocks, the decoding kernel divides the whole pool among its splits, so most splits of a request are
    idle. Without them, it divides the request's own blocks.
    """
    past_full = torch.arange(mask.kv_indices.shape[-1], device=attnbench.device()) - mask.full_kv_num_blocks[..., None]
    indices = torch.where(past_full < 0, mask.full_kv_indices, mask.kv_indices.gather(-1, past_full.clamp(min=0)))
    counts = mask.kv_num_blocks + mask.full_kv_num_blocks
    return BlockMask.from_kv_blocks(
        counts, indices, None, None, mask.BLOCK_SIZE, mask.mask_mod, mask.seq_lengths, needs_gradients
    )


class Requests:
    def __init__(self, case: attnbench.Case, block_q: int, block_kv: int) -> None:
        self._case, self.block = case, (block_q, key_block(case, block_kv))
        # A few queries each are a batch, which reaches its decoding kernel. Otherwise they are one sequence.
        self.batch = case.batch if len(set(case.q_lens)) == 1 and case.seq < block_q else 1
        self.seq = sum(case.q_lens) // self.batch
        sm_count = torch.cuda.get_device_properties().multi_processor_count if attnbench.device() == "cuda" else 0
        self._splits_keys = self.batch > 1 and self.batch * case.kv_heads <= sm_count  # as its decoding kernel decides
        self._slots = case.page_count * case.page_size if case.page_size else sum(case.kv_lens)
        self._positions = int32(query_positions(case))
        self._spans = [int32(keys) for keys in key_spans(case) or ()]
        self._mask_mod = lambda b, h, i, j: self._visible(b, h, i, j)  # Flex takes no method
        self._first_keys = int32(np.repeat(offsets(case.kv_lens)[:-1], case.q_lens))  # of each query's request
        self._first_queries = int32(np.repeat(offsets(case.q_lens)[:-1], case.q_lens))
        self._keys = None
        if case.page_size:
            (page, place), keys = key_places(case), np.full(self._slots, -1)
            slots, first_owners = np.unique(page * case.page_size + place, return_index=True)
            keys[slots] = first_owners
            self._keys = int32(keys)

    def store(self, k: Any, v: Any) -> tuple[Any, Any]:
        """One pool, of (1, heads, all slots, dim)."""
        k, v = (x.transpose(0, 1).flatten(1, 2)[None].contiguous() for x in (k, v))
        return k, v

    def block_mask(self) -> Any:
        heads = self._case.heads if self._case.mask.per_head else 1
        mask = make_block_mask(self._mask_mod, (self.batch, heads, self.seq, self._slots), self.block)
        return without_full_blocks(mask, self._case.needs_gradients) if self._splits_keys else mask

    def distance(self, b: Any, i: Any, j: Any) -> Any:
        return self._positions[b * self.seq + i] - self._key(b * self.seq + i, j)

    def within(self, b: Any, i: Any, j: Any) -> tuple[Any, Any]:
        """Returns the indices within the query's request. Another request's key is hidden, but must suit a table."""
        row = b * self.seq + i
        key = self._key(row, j) - self._first_keys[row]
        return row - self._first_queries[row], key.clamp(0, self._case.kv_seq - 1)

    def batched(self, q: Any) -> Any:
        return q[0].unflatten(1, (self.batch, self.seq)).transpose(0, 1)

    def joined(self, x: Any) -> Any:
        return x.transpose(0, 1).flatten(1, 2)[None]

    def _visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        row = b * self.seq + i
        key = self._key(row, j)
        if not self._spans:
            return self._case.mask.visible(b * 0, h, row, key)
        return (key >= self._spans[0][row]) & (key < self._spans[1][row])

    def _key(self, row: Any, slot: Any) -> Any:
        """Returns the slot's packed index, or -1 for a spare one. A shared slot counts as in the row's own request."""
        key = slot if self._keys is None else self._keys[slot]
        if prefix := self._case.shared_prefix:
            return key + ((key >= 0) & (key < prefix)) * self._first_keys[row]
        return key
