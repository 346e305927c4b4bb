"""A call's `indices` as booleans, for kernels that take a mask. The indices change, so this is part of the call."""

from typing import Any

from attnbench.kit.dense import index_arrays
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
