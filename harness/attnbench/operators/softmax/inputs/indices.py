"""Drawing the indices of selected keys: distinct, visible, in no order, and padded with -1."""

import math
from typing import Any, Literal

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.features.selection import indices_of
from attnbench.operators.softmax.masks import Mask
from attnbench.operators.softmax.reference.selected import take_in_rows
from attnbench.operators.softmax.reference.tiles import cut
from attnbench.reference.arrays import Arrays

# "nearest" gives each row the last keys that it sees. "edges" reaches one end of them, and misses the other by one key.
Choice = Literal["random", "nearest", "edges"]


def drawn_indices(arrays: Arrays, case: SoftmaxCase, choice: Choice) -> Any:
    """Draws the indices of a flattened case. A unit is one token, or one block with `top_k_block`."""
    size, indices = case.top_k_block or 1, arrays.zeros(indices_of(case).shape(case), "int32")
    lists = math.prod(indices.shape[:2])
    for block in case.mask._blocks(0):
        mask, first = block.single, block.queries.start
        heads = case.heads if mask.per_head else 1
        # Under a plain diagonal, the visible keys can be counted without looking at each.
        width = 0 if mask._diagonal is not None else case.batch * heads * min(size, mask.seq) * mask.kv_seq
        for units in cut(range(-(-mask.seq // size)), max(1, arrays.tile_elements // max(width, lists * case.top_k))):
            piece = indices[:, :, first + units.start : first + units.stop]
            count, order = _visible(arrays, case, mask, units)
            ranks = _ranks(arrays, count[..., None], tuple(piece.shape), choice)
            piece[...] = (
                ranks
                if order is None
                else arrays.xp.where(ranks < 0, -1, take_in_rows(arrays, order, ranks.clip(0, None)))
            )
    return indices


def _visible(arrays: Arrays, case: SoftmaxCase, mask: Mask, units: range) -> tuple[Any, Any]:
    """How many units of keys each unit of queries sees, and those units, or None if they are the first ones."""
    xp, size = arrays.xp, case.top_k_block or 1

    def tokens(span: range, length: int) -> Any:
        """(units, tokens). A partial block repeats its last token."""
        starts = arrays.arange(span.start, span.stop)[:, None] * size
        return (starts + arrays.arange(0, min(size, length))).clip(None, length - 1)

    i = tokens(units, mask.seq)
    if mask._diagonal is not None:
        return ((i[:, -1] + mask._diagonal + 1).clip(0, mask.kv_seq) + size - 1) // size, None
    spans = mask._keys_for(range(units.start * size, min(units.stop * size, mask.seq)))
    start = min(max(0, spans[0].start), mask.kv_seq - 1)
    columns = range(start // size, -(-max(start + 1, min(spans[-1].stop, mask.kv_seq)) // size))
    j = tokens(columns, mask.kv_seq)
    b, h = arrays.arange(0, case.batch).reshape(-1, 1, 1, 1), arrays.arange(0, case.heads).reshape(1, -1, 1, 1)
    flat_i, flat_j = i.reshape(1, 1, -1, 1), j.reshape(1, 1, 1, -1)
    seen = mask.visible(b, h, flat_i, flat_j) & (flat_i >= 0) & (flat_j >= 0)
    seen = seen.reshape(*seen.shape[:2], *i.shape, *j.shape).any(5).any(3)
    seen = seen if case.top_k_block else seen.all(1)[:, None]  # the heads share their keys
    place = arrays.arange(0, len(columns))
    return seen.sum(-1), xp.where(seen, place, place + len(columns)).argsort(-1) + columns.start


def _ranks(arrays: Arrays, count: Any, shape: tuple[int, ...], choice: Choice) -> Any:
    """Returns, in each row, distinct numbers below its count, shuffled, and then -1.

    One is drawn from each of equal spans.
    """
    xp, noise = arrays.xp, arrays.normal(shape, "float32")
    slot, taken = arrays.arange(0, shape[-1]), count.clip(1, shape[-1])
    bits = arrays.cast(abs(noise) * 2.0**22, "int64")

    def spread(length: Any) -> Any:
        start, stop = slot * length // taken, (slot + 1) * length // taken
        return start + bits % (stop - start).clip(1, None)

    if choice == "nearest":
        ranks = bits * 0 + count - taken + slot
    elif choice == "edges":
        spare = (count > taken) * 1
        ranks = xp.where(slot == 0, 0, xp.where(slot == taken - 1, count - spare - 1, spread(count - spare)))
        ranks = ranks + spare * (arrays.arange(0, math.prod(shape[:3])).reshape(*shape[:3], 1) % 2)
    else:
        ranks = (spread(count) + bits[..., :1] // 3) % count.clip(1, None)
    ranks = xp.where(slot < count, ranks, -1)
    return take_in_rows(arrays, ranks, (noise + 100.0 * (ranks < 0)).argsort(-1))
