"""A mask that applies within each request of a batch, whose tokens lie end to end. The harness makes these."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from attnbench.operators.softmax.masks.base import Block, Mask, moved, overlap


@dataclass(frozen=True)
class EqualRequests:
    """Neighbouring requests of equal lengths."""

    count: int
    first_query: int
    first_key: int
    mask: Mask  # of one of them

    @property
    def queries(self) -> range:
        return range(self.first_query, self.first_query + self.count * self.mask.seq)

    @property
    def keys(self) -> range:
        return range(self.first_key, self.first_key + self.count * self.mask.kv_seq)

    def locate(self, i: Any) -> tuple[Any, Any, Any]:
        """Whether query i is one of these; if so, its index within its request, and that request's first key."""
        inside = (i >= self.first_query) & (i < self.first_query + self.count * self.mask.seq)
        offset = (i - self.first_query) * inside
        return inside, offset % self.mask.seq, self.first_key + offset // self.mask.seq * self.mask.kv_seq

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        inside, own_i, first_key = self.locate(i)
        inside = inside & (j >= first_key) & (j < first_key + self.mask.kv_seq)
        return inside & self.mask.visible(b, h, own_i, (j - first_key) * inside)  # a table has no entry beyond

    def keys_for(self, rows: range) -> list[range]:
        """The mask's own spans if the rows lie in one request, and otherwise all keys of their requests."""
        seq, kv_seq = self.mask.seq, self.mask.kv_seq
        first, last = ((i - self.first_query) // seq for i in (rows.start, rows[-1]))
        keys = range(self.first_key + first * kv_seq, self.first_key + (last + 1) * kv_seq)
        if first < last:
            return [keys]
        spans = self.mask._keys_for(moved(rows, -self.first_query - first * seq))
        return [moved(overlap(span, range(kv_seq)), keys.start) for span in spans]


@dataclass(frozen=True, eq=False, repr=False)
class Packed(Mask):
    """It has the kind, the parameters and the spelling of the requests' own mask."""

    _runs: tuple[EqualRequests, ...]

    @classmethod
    def of(cls, mask: Mask, q_lens: tuple[int, ...], kv_lens: tuple[int, ...]) -> Packed:
        runs, queries, keys = [], 0, 0
        for (seq, kv_seq), alike in itertools.groupby(zip(q_lens, kv_lens, strict=True)):
            runs.append(run := EqualRequests(len(list(alike)), queries, keys, replace(mask, seq=seq, kv_seq=kv_seq)))
            queries, keys = run.queries.stop, run.keys.stop
        return cls(queries, keys, tuple(runs))

    @property
    def requests(self) -> tuple[Mask, ...]:
        """Each request's own mask, which takes indices within that request."""
        return tuple(run.mask for run in self._runs for _ in range(run.count))

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        return functools.reduce(operator.or_, (run.visible(b, h, i, j) for run in self._runs))

    def position(self, i: Any) -> Any:
        places = ((run.mask, *run.locate(i)) for run in self._runs)
        return sum(inside * (first_key + mask.position(own_i)) for mask, inside, own_i, first_key in places)

    def same_as(self, spelling: str) -> bool:
        return all(run.mask.same_as(spelling) for run in self._runs)

    @property
    def per_head(self) -> bool:
        return self._runs[0].mask.per_head

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pickle asks before there are any runs
            raise AttributeError(name)
        return getattr(self._runs[0].mask, name)

    def __str__(self) -> str:
        return str(self._runs[0].mask)

    def _identity(self) -> str:
        return self._runs[0].mask._identity()

    def _within_request(self, i: Any, j: Any) -> tuple[Any, Any]:
        places = [run.locate(i) for run in self._runs]
        return sum(own_i for _, own_i, _ in places), j - sum(inside * first_key for inside, _, first_key in places)

    def _get_ready(self, batch: int, heads: int, device: str) -> None:
        for run in self._runs:
            run.mask._get_ready(1, heads, device)

    def _keys_for(self, rows: range) -> list[range]:
        return [span for run in self._runs if (own := overlap(rows, run.queries)) for span in run.keys_for(own)]

    def _blocks(self, scores: int) -> Iterator[Block]:
        for run in self._runs:
            seq, kv_seq = run.mask.seq, run.mask.kv_seq
            step = max(1, math.isqrt(scores // (seq * kv_seq)))
            for n in range(0, run.count, step):
                some = EqualRequests(
                    min(step, run.count - n), run.first_query + n * seq, run.first_key + n * kv_seq, run.mask
                )
                yield Block(some.queries, some.keys, replace(self, _runs=(some,)), run.mask)
