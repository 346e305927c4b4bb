"""What all masks share."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from attnbench.errors import InputError


class Block(NamedTuple):
    """Some queries, and all the keys that they may see."""

    queries: range
    keys: range
    mask: Mask  # right within the block, and cheaper there than the whole one
    single: Mask  # of one attention problem in it


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask, bound to its case's lengths. It equals its command-line spelling."""

    kind: ClassVar[str]
    _usage: ClassVar[str] = ""
    _smallest: ClassVar[int] = 0

    seq: int
    kv_seq: int

    def visible(self, b: Any, h: Any, i: Any, j: Any) -> Any:
        """Whether query i sees key j. The indices are arrays of any framework, and the result broadcasts over them.

        The built-in masks use operators alone, with no table look-up, so that any compiler can trace them.
        """
        raise NotImplementedError

    def position(self, i: Any) -> Any:
        """Where query i stands among the keys."""
        return i + (self.kv_seq - self.seq)

    def same_as(self, spelling: str) -> bool:
        """Whether a kernel's flag for "none", "causal" or "causal-top-left" gives this mask at these lengths."""
        if self == spelling:
            return True
        last = self.kv_seq - 1  # any higher diagonal hides nothing either
        flag = {"none": last, "causal": self.position(0), "causal-top-left": 0}.get(spelling)
        return flag is not None and self._diagonal is not None and min(self._diagonal, last) == flag

    @property
    def per_batch(self) -> bool:
        """Whether the mask differs between batch elements."""
        return False

    @property
    def per_head(self) -> bool:
        """Whether the mask differs between heads."""
        return False

    if TYPE_CHECKING:  # each kind has its own parameters

        def __getattr__(self, parameter: str) -> Any: ...

    def __str__(self) -> str:
        return ":".join(map(str, [self.kind, *self._arguments()]))

    def __repr__(self) -> str:
        return repr(str(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | Mask) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def _diagonal(self) -> int | None:
        """The d for which the mask is `j <= i + d` in every batch element and head, as each of the flags is."""
        return None

    def _within_request(self, i: Any, j: Any) -> tuple[Any, Any]:
        """The indices of query i and key j, counted from the start of the query's own request."""
        return i, j

    def _get_ready(self, batch: int, heads: int, device: str) -> None:
        """Called in each process that works on the case, before anything traces the mask. `device` is torch's."""

    def _blocks(self, scores: int) -> Iterator[Block]:
        """They share no query. Problems that are far smaller than `scores` come several to a block."""
        yield Block(range(self.seq), range(self.kv_seq), self, self)

    def _keys_for(self, rows: range) -> list[range]:
        """Disjoint spans, in order, that hold every key which these queries see in any batch element and head.

        Like `visible`, it accepts queries outside the case, and the spans may reach past the case's keys.
        """
        return [range(sys.maxsize)]

    def _arguments(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)[2:]]

    def _identity(self) -> str:
        """What stands for the mask in a case's id."""
        return str(self)

    def _closed_prefix(self) -> int:
        """The number of leading tokens that see only each other. A stop-gradient cuts there."""
        return 0

    @classmethod
    def _parse(cls, arguments: list[str], seq: int, kv_seq: int) -> Mask:
        if len(arguments) != len(fields(cls)) - 2:
            raise cls._misspelt()
        return cls(seq, kv_seq, *cls._integers(arguments, cls._smallest))

    @classmethod
    def _integers(cls, texts: list[str], smallest: int) -> tuple[int, ...]:
        if not all(text.isdecimal() and len(text) < 10 and int(text) >= smallest for text in texts):
            raise InputError(f"write it as {cls.kind}{cls._usage}, with whole numbers from {smallest} to 999999999.")
        return tuple(map(int, texts))

    @classmethod
    def _misspelt(cls) -> InputError:
        return InputError(f"write it as {cls.kind}{cls._usage}.")


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def moved(span: range, by: int) -> range:
    return range(span.start + by, span.stop + by)


def pick(values: tuple[int, ...], index: Any) -> Any:
    """values[index % len(values)], in arithmetic."""
    if len(values) == 1:
        return values[0]
    return sum((index % len(values) == n) * value for n, value in enumerate(values))
