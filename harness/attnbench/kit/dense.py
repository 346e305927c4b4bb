"""A case's mask and its ALiBi as whole arrays, in the plugin's own framework."""

from typing import Any

from attnbench.errors import Unsupported
from attnbench.problem.case import Case, flattened
from attnbench.runtime.authoring import active_framework, note


def dense_mask(case: Case) -> Any:
    """The mask as booleans, true where visible, of shape (batch or 1, heads or 1, seq, kv_seq), on the device.

    Requests lie end to end, so for them it is (1, heads or 1, all queries, all keys).
    """
    b, h, i, j = index_arrays(case := flattened(case))
    note(mask_path="dense")
    try:
        seen = case.mask.visible(b, h, i, j)
    except Unsupported:  # JAX cannot trace it
        import numpy as np

        sizes = (case.batch, case.heads, case.seq, case.kv_seq)
        seen = active_framework().constant(case.mask.visible(*np.ix_(*(np.arange(n, dtype="int32") for n in sizes))))
    return seen & (i >= 0) & (j >= 0)


def alibi_bias(case: Case) -> Any:
    """What ALiBi adds to the scores: float32, of shape (1, heads, seq, kv_seq), on the device."""
    _, _, i, j = index_arrays(flattened(case))
    slopes = active_framework().vector(case.alibi_slopes).reshape(1, -1, 1, 1)
    return -slopes * active_framework().single(abs(case.mask.position(i) - j))


def index_arrays(case: Case) -> list[Any]:
    """Returns b, h, i and j, each along its own axis."""
    sizes = (case.batch, case.heads, case.seq, case.kv_seq)
    arange = active_framework().arange
    return [arange(size).reshape([-1 if n == axis else 1 for n in range(4)]) for axis, size in enumerate(sizes)]
