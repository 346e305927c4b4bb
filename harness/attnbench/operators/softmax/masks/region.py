"""A part of another mask. The harness makes these; there is no command-line spelling."""

from dataclasses import dataclass, replace
from typing import Any

from attnbench.operators.softmax.masks.base import Mask


@dataclass(frozen=True, eq=False, repr=False)
class Region(Mask):
    """`seq` rows of `whole` from `first_row` on, over its first `kv_seq` keys."""

    kind = "region"

    whole: Mask
    first_row: int

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return self.whole.visible(b, h, i + self.first_row, j)

    @property
    def per_batch(self) -> bool:
        return self.whole.per_batch

    @property
    def per_head(self) -> bool:
        return self.whole.per_head

    @property
    def _diagonal(self) -> int | None:
        # A region's queries keep their positions, and the masks that are cut depend on nothing else of a query.
        return replace(self.whole, seq=self.seq, kv_seq=self.kv_seq)._diagonal
