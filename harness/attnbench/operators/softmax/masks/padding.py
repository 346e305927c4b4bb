"""Key padding."""

from dataclasses import dataclass
from typing import Any

from attnbench.operators.softmax.masks.base import Mask, pick


@dataclass(frozen=True, eq=False, repr=False)
class Padding(Mask):
    """Batch element b sees its first `lengths[b]` keys. The list repeats over a longer batch."""

    kind = "padding"
    _usage = ":KEYS[:KEYS...]"

    lengths: tuple[int, ...]

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return j < pick(self.lengths, b)

    def _keys_for(self, rows: range) -> list[range]:
        return [range(max(self.lengths))]

    @property
    def per_batch(self) -> bool:
        return len(self.lengths) > 1

    @property
    def _diagonal(self) -> int | None:
        if min(self.lengths) >= self.kv_seq:
            return self.kv_seq
        return self.lengths[0] - 1 if self.seq == 1 and len(set(self.lengths)) == 1 else None

    def _arguments(self) -> list[Any]:
        return list(self.lengths)

    @classmethod
    def _parse(cls, arguments: list[str], seq: int, kv_seq: int) -> Mask:
        if not arguments:
            raise cls._misspelt()
        return cls(seq, kv_seq, cls._integers(arguments, 0))
