"""Tiles that hold only the keys which their queries have selected, so that the cost follows the selected pairs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.features.selection import indices_of
from attnbench.operators.softmax.masks.base import overlap
from attnbench.operators.softmax.reference.tiles import Part, Tile, cut, tiles
from attnbench.problem.definitions import Tensors
from attnbench.reference.arrays import Arrays

# Below this fraction of a full tile, the fixed cost of one more tile exceeds what it saves. On a GPU, the launches and
# waits of a tile take as long as all the scores of a full one.
_SMALL_TILE = {"cpu": 16, "gpu": 1}


@dataclass(frozen=True, eq=False)
class SelectedTile(Tile):
    selected: Any  # the keys that any of its rows selects, in order
    counts: Any  # how often each row selects each of them: (batch, heads or 1, rows, keys)

    def indices(self, arrays: Arrays) -> list[Any]:
        return [*super().indices(arrays)[:3], self.selected.reshape(1, 1, 1, -1)]

    def seen(self, indices: list[Any]) -> Any:
        return super().seen(indices) & (self.counts > 0)

    def repeats(self) -> Any:
        return self.counts if int(self.counts.max()) > 1 else None


def tiles_for(arrays: Arrays, case: SoftmaxCase, part: Part, inputs: Tensors) -> Iterator[Tile]:
    """Yields the tiles of any case. Only a case with `top_k` needs `inputs`."""
    if not case.top_k:
        return tiles(arrays, case, part)
    return (_selecting(arrays, case, tile, inputs["indices"]) for tile in _pieces(arrays, case, part))


def _pieces(arrays: Arrays, case: SoftmaxCase, part: Part) -> Iterator[Tile]:
    """Rows select different keys, so a tile's scores grow with the square of its rows. It gets only a few."""
    size, blocks = case.top_k_block or 1, list(case.mask._blocks(0))
    # With blocks, each head has a list of its own, and a tile has one KV head.
    heads, lists = (case.group, case.group) if case.top_k_block else (len(part.heads), 1)
    chosen = lists * int(case.selected_keys)
    elements = arrays.tile_elements // _SMALL_TILE["cpu" if arrays.device == "cpu" else "gpu"]
    units = max(1, math.isqrt(elements // (heads * size * chosen)))
    if units * chosen >= max(len(block.keys) for block in blocks):  # even so few rows would select most keys
        yield from tiles(arrays, case, part)
        return
    row_elements = units * chosen * max(units * size * case.group, case.head_dim, case.value_dim)
    kv_heads = 1 if case.top_k_block else max(1, arrays.tile_elements // row_elements)
    for block in blocks:
        queries = (overlap(rows, part.rows) for rows in cut(block.queries, units * size))
        for pieces in product(cut(part.batch, 1), cut(part.kv_heads, kv_heads), filter(None, queries)):
            yield Tile(*pieces, case.group, [block.keys[:1]], block.mask)


def _selecting(arrays: Arrays, case: SoftmaxCase, tile: Tile, indices: Any) -> SelectedTile:
    xp, size, i = arrays.xp, case.top_k_block or 1, arrays.arange(tile.rows.start, tile.rows.stop)
    first_unit = tile.rows.start // size
    own = indices[tile.index(indices_of(case))[:2]][:, :, first_unit : tile.rows[-1] // size + 1]
    own, first_keys = arrays.cast(own, "int64"), -tile.mask._within_request(i, i * 0)[1]
    ids = own if case.top_k_block else own + first_keys[:, None]
    is_real = (own >= 0) & (ids * size < case.kv_seq)
    distinct = xp.unique(ids[is_real]) if is_real.any() else arrays.indices([0])
    lists = arrays.arange(0, math.prod(own.shape[:3])).reshape(*own.shape[:3], 1)
    places = xp.broadcast_to(lists, own.shape)[is_real] * len(distinct) + xp.searchsorted(distinct, ids[is_real])
    counts = xp.bincount(places, minlength=math.prod(lists.shape) * len(distinct)).reshape(*own.shape[:3], -1)
    counts = arrays.cast(counts, "int32")
    if not case.top_k_block:
        return SelectedTile(**vars(tile), selected=distinct, counts=counts)
    keys = (distinct[:, None] * size + arrays.arange(0, min(size, case.kv_seq))).reshape(-1)
    keys = keys[keys < case.kv_seq]
    counts = counts[..., xp.searchsorted(distinct, keys // size)][:, :, i // size - first_unit]
    return SelectedTile(**vars(tile), selected=keys, counts=counts)


def take_in_rows(arrays: Arrays, rows: Any, places: Any) -> Any:
    """rows[..., places] for each row. The rows broadcast to the places."""
    starts = arrays.arange(0, math.prod(rows.shape[:-1])).reshape(*rows.shape[:-1], 1) * rows.shape[-1]
    return rows.reshape(-1)[starts + places]
