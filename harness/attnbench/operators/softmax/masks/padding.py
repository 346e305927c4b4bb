"""Batches whose sequences are padded to one length."""

from dataclasses import dataclass
from typing import Any

from attnbench.operators.softmax.masks.base import Mask, pick


@dataclass(frozen=True, eq=False, repr=False)
class _Padded(Mask):
    """Batch element b has `lengths[b]` real keys. The list repeats over a longer batch."""

    _usage = ":KEYS[:KEYS...]"

    lengths: tuple[int, ...]

    @property
    def per_batch(self) -> bool:
        return len(self.lengths) > 1

    def _arguments(self) -> list[Any]:
        return list(self.lengths)

    @classmethod
    def _parse(cls, arguments: list[str], seq: int, kv_seq: int) -> Mask:
        if not arguments:
            raise cls._misspelt()
        return cls(seq, kv_seq, cls._integers(arguments, 0))


class Padding(_Padded):
    """The real keys come first, and every query sees all of them."""

    kind = "padding"

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return j < pick(self.lengths, b)

    def _keys_for(self, rows: range) -> list[range]:
        return [range(max(self.lengths))]

    @property
    def _diagonal(self) -> int | None:
        if min(self.lengths) >= self.kv_seq:
            return self.kv_seq
        return self.lengths[0] - 1 if self.seq == 1 and len(set(self.lengths)) == 1 else None


class LeftPadding(_Padded):
    """The real keys come last, and the mask is causal, as in batched generation."""

    kind = "left-padding"

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return (j <= self.position(i)) & (j >= self.kv_seq - pick(self.lengths, b))

    def _keys_for(self, rows: range) -> list[range]:
        return [range(self.kv_seq - max(self.lengths), self.position(rows.stop))]

    @property
    def _diagonal(self) -> int | None:
        return self.position(0) if min(self.lengths) >= self.kv_seq else None
