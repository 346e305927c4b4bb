"""The size against which each row's error is measured.

A row is a sum whose terms may cancel, and their rounding errors do not. So its size is the largest of its own norm, the
typical norm in its head and request, and the norm of one typical term.
"""

import math
from typing import Any

from attnbench.operators.linear.case import LinearCase
from attnbench.operators.linear.recurrence import CHUNK, by_request
from attnbench.problem.definitions import Tensors
from attnbench.problem.dtypes import DTYPES
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import norms


def row_sizes(arrays: Arrays, case: LinearCase, inputs: Tensors, values: Tensors) -> Tensors:
    rows = {name: norms(x) for name, x in values.items()}
    beta = arrays.cast(inputs["beta"][..., 0], "float64") if case.has_beta else arrays.xp.ones_like(rows["out"])
    sizes = by_request(arrays, case, rows | {"beta": beta}, lambda batch: _of_dense_batch(arrays, case, batch))
    underflow = DTYPES[case.dtype].smallest_normal
    return {name: size + underflow * math.sqrt(values[name].shape[-1]) for name, size in sizes.items()}


def _of_dense_batch(arrays: Arrays, case: LinearCase, rows: Tensors) -> Tensors:
    xp, typical = arrays.xp, {name: _typical(x) for name, x in rows.items()}
    beta = typical.pop("beta")
    # The elements of v and dout are about 1, and those of q and k about 1 / sqrt(head_dim).
    written = math.sqrt(case.value_dim / case.head_dim) * beta
    of_keys = case.scale * math.sqrt(case.value_dim) * _typical(beta.reshape(len(beta), case.qk_heads, case.group))
    terms = {"final_state": written, "out": case.scale * written, "dv": case.scale * written}
    terms |= {"dq": of_keys, "dk": of_keys, "dbeta": case.scale * written / beta}
    if "dg" in rows:
        # Kernels add up q * dq - k * dk over a chunk, and most of that cancels.
        term = xp.maximum(xp.maximum(typical["dq"], typical["dk"]), of_keys) / math.sqrt(case.head_dim * case.group)
        terms["dg"] = term[:, arrays.arange(0, case.heads) // case.group] * math.sqrt(min(rows["dg"].shape[2], CHUNK))
    sizes = {name: xp.maximum(rows[name], xp.maximum(size, terms[name])) for name, size in typical.items()}
    # A gate's gradient is often one number for each token, so its error does not average out over a row.
    return sizes | {name: 2 * sizes[name] for name in ("dg", "dbeta") if name in sizes}


def _typical(rows: Any) -> Any:
    return (rows * rows).mean(2)[..., None] ** 0.5
