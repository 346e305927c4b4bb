"""Documents packed into one sequence."""

import bisect
import functools
import itertools
from dataclasses import dataclass
from typing import Any

from attnbench.operators.softmax.masks.base import Mask, moved


@dataclass(frozen=True, eq=False, repr=False)
class Documents(Mask):
    """A query sees its own document, causally unless `bidirectional`. The lengths repeat to fill the keys."""

    kind = "documents"
    _usage = ":LENGTH[:LENGTH...][:bidirectional]"

    lengths: tuple[int, ...]
    bidirectional: bool

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        p = self.position(i)
        own = self._document(p) == self._document(j)
        return own if self.bidirectional else own & (j <= p)

    def _keys_for(self, rows: range) -> list[range]:
        first, last = self.position(rows.start), self.position(rows[-1])
        return [range(self._keys_around(first).start, self._keys_around(last).stop if self.bidirectional else last + 1)]

    def _keys_around(self, token: int) -> range:
        """The keys of the document that holds this token."""
        period = self._starts[-1]
        number = bisect.bisect(self._starts, token % period)
        return moved(range(*self._starts[number - 1 : number + 1]), token // period * period)

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(self.lengths)]

    @property
    def _diagonal(self) -> int | None:
        if self.lengths[0] < self.kv_seq:
            return None
        if not self.bidirectional or self.kv_seq == 1:
            return self.position(0)
        return self.kv_seq if self.seq <= self.kv_seq else None  # queries before the first key are in no document

    def _document(self, token: Any) -> Any:
        period = sum(self.lengths)
        number, start = token // period * len(self.lengths), 0
        for length in self.lengths[:-1]:
            start += length
            number = number + (token % period >= start) * 1
        return number

    def _arguments(self) -> list[Any]:
        return [*self.lengths, *(["bidirectional"] if self.bidirectional else [])]

    @classmethod
    def _parse(cls, arguments: list[str], seq: int, kv_seq: int) -> Mask:
        bidirectional = arguments[-1:] == ["bidirectional"]
        lengths = arguments[:-1] if bidirectional else arguments
        if not lengths:
            raise cls._misspelt()
        return cls(seq, kv_seq, cls._integers(lengths, 1), bidirectional)
