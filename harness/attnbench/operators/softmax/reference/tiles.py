"""Cutting the score matrix into pieces, so that memory stays bounded and the work follows the visible keys."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from attnbench.errors import CaseCodeError
from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.masks import Mask
from attnbench.operators.softmax.masks.base import Block, overlap
from attnbench.problem.definitions import Tensor
from attnbench.reference.arrays import Arrays

_ALL = slice(None)
_FEW_ROWS = 1024  # and yet enough to repay converting K and V for each tile
_SHARED_TILE = 16  # small requests share this fraction of a tile, since most of its scores are then hidden
_SMALL_TILE = 8  # below this fraction of a full tile, the fixed cost of one more tile exceeds what it saves
_MOST_WIDENING = 1.25  # a larger tile may have this many times the keys that its middle row needs
_COUNTED_ROWS = 128
_SELECTION_WASTE = 8  # a tile of selected keys has about this many times the scores that its rows select


@dataclass(frozen=True)
class Part:
    """Some batch elements, some key/value heads with their query heads, and some query rows."""

    batch: range
    kv_heads: range
    rows: range
    group: int

    @classmethod
    def whole(cls, case: SoftmaxCase) -> "Part":
        return cls(range(case.batch), range(case.kv_heads), range(case.seq), case.group)

    @property
    def heads(self) -> range:
        return range(self.kv_heads.start * self.group, self.kv_heads.stop * self.group)

    def shape(self, tensor: Tensor, case: SoftmaxCase) -> tuple[int, ...]:
        """Returns the shape of the piece of the tensor that this part spans."""
        spans = self._spans()
        sizes = zip(tensor.axes, tensor.shape(case), strict=True)
        return tuple(len(spans[axis]) if axis in spans else size for axis, size in sizes)

    def index(self, tensor: Tensor, within: "Part | None" = None, keys: Any = _ALL) -> tuple[Any, ...]:
        """Where this part lies in the tensor, or in the piece of it that covers `within`.

        `keys` is a slice or an array of indices.
        """
        places: dict[str | None, Any] = {"kv_seq": keys}
        for axis, span in self._spans().items():
            start = within._spans()[axis].start if within else 0
            places[axis] = slice(span.start - start, span.stop - start)
        return tuple(places.get(axis, _ALL) for axis in tensor.axes)

    def _spans(self) -> dict[str | None, range]:
        return {"batch": self.batch, "heads": self.heads, "kv_heads": self.kv_heads, "seq": self.rows}


@dataclass(frozen=True)
class Tile(Part):
    """A part, with the keys that its rows may see."""

    keys: list[range]
    mask: Mask

    def indices(self, arrays: Arrays) -> list[Any]:
        """b, h, i and j, each along its own axis."""
        b, h, i, *keys = (arrays.arange(x.start, x.stop) for x in (self.batch, self.heads, self.rows, *self.keys))
        shapes = [[-1 if n == axis else 1 for n in range(4)] for axis in range(4)]
        return [x.reshape(shape) for x, shape in zip((b, h, i, arrays.xp.hstack(keys)), shapes, strict=True)]

    def seen(self, indices: list[Any]) -> Any:
        """The mask: full along queries and keys, and along batch and heads only where it varies."""
        _, _, i, j = indices
        return self.mask.visible(*indices) & (i >= 0) & (j >= 0)

    def repeats(self) -> Any:
        """How often each row counts each key, if some key counts twice. Only a mistaken selection does that."""
        return None


def tiles(arrays: Arrays, case: SoftmaxCase, part: Part) -> Iterator[Tile]:
    for block in case.mask._blocks(arrays.tile_elements // (_SHARED_TILE * len(part.heads))):
        queries = overlap(part.rows, block.queries)
        while queries:
            rows = queries[: _row_count(arrays, case, part, block, queries)]
            queries, keys = queries[len(rows) :], _keys(block, rows)
            room = _room(arrays, case, _width(block, rows))
            slices = max(1, room // max(len(rows) * case.group, case.head_dim, case.value_dim))
            kv_heads = min(len(part.kv_heads), slices)
            for pieces in product(cut(part.batch, slices // kv_heads), cut(part.kv_heads, kv_heads)):
                yield Tile(*pieces, rows, case.group, keys, block.mask)


def scores_per_head(case: SoftmaxCase) -> int:
    """Roughly how many scores the reference computes for one head of one batch element."""
    blocks = case.mask._blocks(0)
    most = _SELECTION_WASTE * case.selected_keys
    widths = ((rows, _width(block, rows)) for block in blocks for rows in cut(block.queries, _COUNTED_ROWS))
    return sum(len(rows) * int(min(width, most)) for rows, width in widths)


def _row_count(arrays: Arrays, case: SoftmaxCase, part: Part, block: Block, queries: range) -> int:
    """How many of these queries, from the first, share their tiles."""
    heads = len(part.batch) * len(part.heads)

    def is_too_many(count: int) -> bool:
        width = _width(block, queries[:count])
        room = _room(arrays, case, width)
        # Few rows of many heads are better than many rows of one head, because the heads can share a mask.
        if count > min(room // case.group, max(room // heads, _FEW_ROWS // case.group)):
            return True
        is_small = heads * count * width <= arrays.tile_elements // _SMALL_TILE
        return not is_small and width > _MOST_WIDENING * _width(block, queries[count // 2 :][:1])

    if not is_too_many(len(queries)):
        return len(queries)
    return max(1, bisect.bisect(range(1, len(queries)), False, key=is_too_many))


def _room(arrays: Arrays, case: SoftmaxCase, width: int) -> int:
    """How many rows of this many keys a tile holds, over all its heads. The rows of q must fit too."""
    return arrays.tile_elements // max(width, case.head_dim, case.value_dim)


def _keys(block: Block, rows: range) -> list[range]:
    """Rows that see nothing get one hidden key, so that no tile is empty."""
    spans = (overlap(span, block.keys) for span in block.mask._keys_for(rows))
    return [span for span in spans if span] or [block.keys[:1]]


def _width(block: Block, rows: range) -> int:
    return sum(map(len, _keys(block, rows)))


def require_index_width_not_to_matter(arrays: Arrays, case: SoftmaxCase) -> None:
    """Kernels index with 32 bits. A mask that overflows them is another mask there, through no backend's fault."""
    if case.mask.kind != "custom":
        return
    for tile in tiles(arrays, case, Part.whole(case)):
        wide = tile.indices(arrays)
        if (tile.seen(wide) != tile.seen([arrays.cast(index, "int32") for index in wide])).any():
            raise CaseCodeError(
                f"mask {case.mask} overflows 32-bit indices; use smaller factors, or a modulo before them"
            )


def cut(span: range, size: int) -> list[range]:
    return [span[start : start + size] for start in range(0, len(span), size)]
