"""A batch of requests in the forms that kernels take, as NumPy arrays."""

from typing import Any

from attnbench.kit.masks import band, offsets
from attnbench.problem.case import Case


def page_table(case: Case, width: int = 0) -> Any:
    """Returns the page table as int32, of shape (requests, the most pages of any or `width`), padded with page 0."""
    import numpy as np

    table = np.zeros((case.batch, max(width, *map(len, case.page_table))), np.int32)
    for row, pages in zip(table, case.page_table, strict=True):
        row[: len(pages)] = pages
    return table


def key_places(case: Case) -> tuple[Any, Any]:
    """Returns where each key lies in k and v: its index along B, and along S. Both have the shape (all keys,).

    With a paged KV cache, those are its page and its slot in the page. So `k[key_places(case)]` gathers a BSHD cache.
    """
    import numpy as np

    request, own = np.repeat(np.arange(case.batch), case.kv_lens), _within(case.kv_lens)
    if case.page_size:
        return page_table(case)[request, own // case.page_size], own % case.page_size
    return (request * 0, np.arange(len(own))) if case.packed else (request, own)


def query_positions(case: Case) -> Any:
    """Returns each query's position among the keys of all requests, laid end to end. The shape is (all queries,)."""
    import numpy as np

    firsts = np.subtract(offsets(case.kv_lens)[1:], case.q_lens)
    return np.repeat(firsts, case.q_lens) + _within(case.q_lens)


def key_spans(case: Case) -> tuple[Any, Any] | None:
    """Returns the first key that each query sees, and the one after its last, or None if the mask is no band.

    Both have the shape (all queries,), and count the keys of all requests, laid end to end.
    """
    import numpy as np

    if not (sides := band(case)):
        return None
    bounds, (left, right) = np.array(offsets(case.kv_lens)), sides
    starts, ends = np.repeat(bounds[:-1], case.q_lens), np.repeat(bounds[1:], case.q_lens)
    return (
        starts if left is None else np.maximum(starts, query_positions(case) - left),
        ends if right is None else np.minimum(ends, query_positions(case) + right + 1),
    )


def _within(lengths: tuple[int, ...]) -> Any:
    import numpy as np

    return np.concatenate([np.arange(length) for length in lengths])
