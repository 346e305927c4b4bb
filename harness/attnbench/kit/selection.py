"""A call's `indices` in the forms that kernels take. The indices change, so converting them is part of the call."""

from collections.abc import Callable
from typing import Any

from attnbench.kit.dense import index_arrays
from attnbench.kit.masks import offsets
from attnbench.kit.requests import key_places, key_spans
from attnbench.kit.torch_masks import int32
from attnbench.problem.case import Case


def selection_table(case: Case, indices: Any) -> Any:
    """Returns which keys are selected in a dense batch, as (batch, 1, seq, kv_seq), in the framework of `indices`.

    With `top_k_block`, it is (batch, heads, blocks of queries, blocks of keys).
    """
    indices = indices if case.top_k_block else indices[:, None]
    shape = (*indices.shape[:3], -(-case.kv_seq // (case.top_k_block or 1)) + 1)  # -1 lands in the extra column
    library, places = type(indices).__module__, indices % shape[3]
    if library.startswith("torch"):
        import torch

        return indices.new_zeros(shape, dtype=torch.bool).scatter(3, places.long(), True)[..., :-1]
    if library.startswith("jax"):
        import jax.numpy as jnp

        return jnp.put_along_axis(jnp.zeros(shape, bool), places, True, 3, inplace=False)[..., :-1]
    import numpy as np

    np.put_along_axis(table := np.zeros(shape, bool), places, True, 3)
    return table[..., :-1]


def selection_mask(case: Case, indices: Any) -> Any:
    """Returns the selection by token, as (batch, heads or 1, seq, kv_seq). The case's mask applies on top."""
    table = selection_table(case, indices)
    if not (size := case.top_k_block):
        return table
    _, _, i, j = index_arrays(case)
    return table[:, :, i[0, 0] // size, j[0, 0] // size]


def selection_counts(case: Case) -> Any:
    """Returns how many keys each query selects by token, in NumPy as (all queries,), or None if the mask is no band."""
    spans = key_spans(case)
    return spans and (spans[1] - spans[0]).clip(0, case.top_k)


def selected_rows(case: Case) -> Callable[[Any], Any]:
    """Returns a function from a call's `indices` by token, in torch, to rows of `k.flatten(0, 1)` in BSHD.

    Its result is int32, (all queries, K), and keeps each -1. It serves dense, ragged and paged batches.
    """
    import numpy as np

    if case.batch == 1 and not case.page_size:
        return lambda indices: indices[0]
    first_keys, (pages, places) = int32(np.repeat(offsets(case.kv_lens)[:-1], case.q_lens)[:, None]), key_places(case)
    slots = int32(pages * case.page_size + places) if case.page_size else None

    def rows_of(indices: Any) -> Any:
        rows = (indices := indices.flatten(0, 1)) + first_keys
        return (rows if slots is None else slots[rows]).masked_fill(indices < 0, -1)

    return rows_of
