"""Turns what is known of an attention call into a case, or says why it cannot.

Every source of calls ends here: a hook, a library's wrapper, a compiled graph and a trace. It imports no framework.
"""

import functools
from collections.abc import Sequence
from typing import Any

from attnbench.errors import InputError, Unsupported, located
from attnbench.operators.grid import checked_case
from attnbench.operators.registry import PROPERTIES
from attnbench.problem.case import Case

Sizes = Sequence[Sequence[int]]  # the shapes or the strides of q, k and v, in BHSD


class Inexpressible(Unsupported):
    """No case computes what this call computes. The message says why."""


@functools.lru_cache(256)
def case_of(**values: Any) -> Case:
    """Checks the values as `--shapes` does. Those that are None stay at their defaults."""
    parsed = {}
    try:
        for name, value in values.items():
            if value is not None:
                with located(f"its {name} fits no case"):
                    parsed[name] = PROPERTIES[name].parse(value)
        return checked_case(parsed)
    except InputError as error:
        raise Inexpressible(str(error)) from None


def dense_values(shapes: Sizes, strides: Sizes | None = None) -> dict[str, Any]:
    """Returns the sizes and the memory layout of a dense call. Without strides, the layout is BSHD."""
    (batch, heads, seq, head_dim), (_, k_heads, _, _), (_, kv_heads, kv_seq, value_dim) = shapes
    if k_heads != kv_heads or heads % kv_heads:
        raise Inexpressible(f"q, k and v have {heads}, {k_heads} and {kv_heads} heads, which is not GQA")
    values = {"batch": batch, "heads": heads, "kv_heads": kv_heads, "seq": seq, "kv_seq": kv_seq, "head_dim": head_dim}
    return values | {"value_dim": value_dim, "memory_layout": _layout(shapes, strides) if strides else "bshd"}


def top_left(seq: int, kv_seq: int) -> str:
    """Returns the spelling of a causal mask that is aligned with the first key, as SDPA's `is_causal` is."""
    return "causal" if seq == kv_seq else "causal-top-left"


def _layout(shapes: Sizes, strides: Sizes) -> str:
    (_, heads, seq, head_dim), (_, head_step, token_step, step) = shapes[0], strides[0]
    if step > 1 and head_dim > 1:
        return "strided"
    width = sum(shape[1] * shape[3] for shape in shapes)
    if seq == shapes[1][2] > 1 and all(own[2] == width for own in strides):
        return "fused"
    return "bshd" if token_step > head_step and min(seq, heads) > 1 else "bhsd"
