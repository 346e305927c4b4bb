"""Masks that are a band along the diagonal."""

from dataclasses import dataclass
from typing import Any

from attnbench.operators.softmax.masks.base import Mask


class Causal(Mask):
    kind = "causal"

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return j <= self.position(i)

    def _keys_for(self, rows: range) -> list[range]:
        return [range(self.position(rows.stop))]

    @property
    def _diagonal(self) -> int | None:
        return self.position(0)


class CausalTopLeft(Mask):
    kind = "causal-top-left"

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return j <= i

    def _keys_for(self, rows: range) -> list[range]:
        return [range(rows.stop)]

    @property
    def _diagonal(self) -> int | None:
        return 0


@dataclass(frozen=True, eq=False, repr=False)
class Window(Mask):
    """A sliding window: a query sees the last `window` keys, the query's own included."""

    kind = "window"
    _usage = ":KEYS"
    _smallest = 1

    window: int

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        p = self.position(i)
        return (j <= p) & (j > p - self.window)

    def _keys_for(self, rows: range) -> list[range]:
        return [range(self.position(rows.start) - self.window + 1, self.position(rows.stop))]

    @property
    def _diagonal(self) -> int | None:
        return self.position(0) if self.window >= self.kv_seq else None


@dataclass(frozen=True, eq=False, repr=False)
class Band(Mask):
    """A query sees its own key, `left` keys before it and `right` keys after it."""

    kind = "band"
    _usage = ":LEFT:RIGHT"

    left: int
    right: int

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        p = self.position(i)
        return (j >= p - self.left) & (j <= p + self.right)

    def _keys_for(self, rows: range) -> list[range]:
        return [range(self.position(rows.start) - self.left, self.position(rows.stop) + self.right)]

    @property
    def _diagonal(self) -> int | None:
        return self.position(self.right) if self.left >= self.kv_seq - 1 else None


@dataclass(frozen=True, eq=False, repr=False)
class Gap(Mask):
    """A query sees only the keys more than `gap` behind the query."""

    kind = "gap"
    _usage = ":DISTANCE"

    gap: int

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return j < self.position(i) - self.gap

    def _keys_for(self, rows: range) -> list[range]:
        return [range(self.position(rows[-1]) - self.gap)]

    @property
    def _diagonal(self) -> int | None:
        return self.position(0) - self.gap - 1
