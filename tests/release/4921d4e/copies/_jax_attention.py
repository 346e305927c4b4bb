"""What the backends with the interface of jax.nn.dot_product_attention share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import attnbench


def attention(case: attnbench.Case, implementation: str) -> Callable[..., Any]:
    def run(q: Any, k: Any, v: Any) -> Any:
        # Built while tracing: as a captured constant, XLA would spend minutes folding a large mask.
        bias = attnbench.alibi_bias(case).astype(q.dtype) if case.alibi else None
        return jax.nn.dot_product_attention(
            q, k, v, bias, scale=case.scale, implementation=implementation, **mask_arguments(case)
        )

    return run


def mask_arguments(case: attnbench.Case) -> dict[str, Any]:
    mask = case.mask
    flags: dict[str, Any]
    if mask.same_as("none"):
        flags = {}
    elif mask.same_as("causal-top-left"):  # is_causal and the window are both top-left
        flags = {"is_causal": True}
    elif mask.kind == "window" and case.seq == case.kv_seq:
        flags = {"is_causal": True, "local_window_size": (mask.window - 1, 0)}
    elif mask.kind == "padding":
        lengths = jnp.resize(jnp.array(mask.lengths, jnp.int32), case.batch)
        flags = {"key_value_seq_lengths": lengths.clip(max=case.kv_seq)}
    else:
        return {"mask": attnbench.dense_mask(case)}
    attnbench.note(mask_path="native")
    return flags
