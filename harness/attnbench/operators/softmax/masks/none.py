"""No mask."""

from typing import Any

from attnbench.operators.softmax.masks.base import Mask


class NoMask(Mask):
    kind = "none"

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return j >= 0

    @property
    def _diagonal(self) -> int | None:
        return self.kv_seq
