"""Where each request's keys lie in a pool of pages."""

import functools
import itertools
import random

from attnbench.problem.requests import Lengths

MOST_PAGES = 2**22
# The first page and the last. Engines pad a table with page 0, and a number that is off by one reaches either.
_SPARE_PAGES = 2

PageTable = tuple[tuple[int, ...], ...]


def page_count(kv_lens: Lengths, page_size: int, shared: int = 0) -> int:
    """All requests hold their first `shared` keys in the same pages."""
    return shared // page_size + sum(-(-(length - shared) // page_size) for length in kv_lens) + _SPARE_PAGES


@functools.lru_cache(8)
def page_table(kv_lens: Lengths, page_size: int, shared: int, seed: int, /) -> PageTable:
    """The same in every process: of `random`, only `random()` is promised not to change between Pythons."""
    draw, owned = random.Random(seed).random, range(1, page_count(kv_lens, page_size, shared) - 1)
    pages = iter(sorted(owned, key=lambda _: draw()))
    prefix = tuple(itertools.islice(pages, shared // page_size))
    return tuple((*prefix, *itertools.islice(pages, -(-(length - shared) // page_size))) for length in kv_lens)


def slots_of(table: PageTable, lengths: Lengths, page_size: int) -> list[int]:
    """The place in the pool, counted in tokens, of each request's keys, end to end."""
    found: list[int] = []
    for pages, length in zip(table, lengths, strict=True):
        for start, page in zip(range(0, length, page_size), pages, strict=False):
            found += range(page * page_size, page * page_size + min(page_size, length - start))
    return found
