"""How a tensor's real values are stored for a plugin. A reference sees only the real values."""

import functools
from dataclasses import dataclass
from typing import Any

from attnbench.problem import pages
from attnbench.problem.dtypes import FP8
from attnbench.problem.requests import Lengths

POISON = 256.0  # stored wherever memory is no part of a tensor. FP8 holds it, and a product with it seldom overflows.


@dataclass(frozen=True)
class Encoding:
    """The dense encoding, which the others change. `arrays` is the reference's array library."""

    @property
    def scale(self) -> float:
        """A real value is the stored one times this."""
        return 1.0

    @property
    def is_quantised(self) -> bool:
        return self.scale != 1

    def stored_dtype(self, real_dtype: str) -> str:
        return real_dtype

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def nearest(self, arrays: Any, x: Any) -> Any:
        """The real values nearest to these float32 ones that it can store."""
        return x

    def encode(self, arrays: Any, x: Any, poison: float) -> Any:
        return x

    def stand_in(self) -> bytes | None:
        """What a worker repeats to fill the tensor while it compiles, if noise would not be valid."""
        return None


DENSE = Encoding()


@dataclass(frozen=True)
class ScaledFp8(Encoding):
    """FP8, with one scale for the whole tensor."""

    factor: float

    @property
    def scale(self) -> float:
        return self.factor

    def stored_dtype(self, real_dtype: str) -> str:
        return FP8

    def nearest(self, arrays: Any, x: Any) -> Any:
        return arrays.in_fp8(x / self.factor) * self.factor

    def encode(self, arrays: Any, x: Any, poison: float) -> Any:
        return x / self.factor


class Integers(Encoding):
    """int32 values, for which noise would not be valid."""

    def stand_in(self) -> bytes:
        return bytes(4)


@dataclass(frozen=True)
class Paged(Encoding):
    """A pool of pages. The pages take the place of the batch, and a page's slots that of the sequence."""

    elements: Encoding
    lengths: Lengths  # of the requests
    page_size: int
    shared: int = 0  # the first tokens of all requests are stored once, so their real values must be equal

    @property
    def scale(self) -> float:
        return self.elements.scale

    @property
    def table(self) -> pages.PageTable:
        return pages.page_table(self.lengths, self.page_size, self.shared, 0)

    @property
    def page_count(self) -> int:
        return pages.page_count(self.lengths, self.page_size, self.shared)

    def stored_dtype(self, real_dtype: str) -> str:
        return self.elements.stored_dtype(real_dtype)

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.page_count, shape[1], self.page_size, shape[3]

    def nearest(self, arrays: Any, x: Any) -> Any:
        return self.elements.nearest(arrays, x)

    def encode(self, arrays: Any, x: Any, poison: float) -> Any:
        by_page = self.pool(arrays, x, poison).reshape(x.shape[1], self.page_count, self.page_size, -1).swapaxes(0, 1)
        return self.elements.encode(arrays, by_page, poison)

    def pool(self, arrays: Any, x: Any, poison: float = POISON) -> Any:
        """The real values of all slots, with the pages end to end along the sequence axis.

        The sign of the poison alternates, so that one of any two spare slots has a large logit, whatever the query.
        """
        pool = x[:, :, arrays.arange(0, self.page_count * self.page_size) * 0]
        pool[:, :, 0::2], pool[:, :, 1::2] = poison * self.scale, -poison * self.scale
        pool[:, :, _owned_slots(arrays, self)] = x
        return pool


@functools.lru_cache(4)
def _owned_slots(arrays: Any, pool: Paged) -> Any:
    return arrays.indices(pages.slots_of(pool.table, pool.lengths, pool.page_size))
