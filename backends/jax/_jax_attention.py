"""What the backends that call jax.nn.dot_product_attention share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import attnbench
from attnbench.kit import band, key_counts, selection_mask, total_bias


def attention(case: attnbench.Case, implementation: str) -> Callable[..., Any]:
    def run(q: Any, k: Any, v: Any, bias: Any = None, indices: Any = None) -> Any:
        options = {"scale": case.scale, "implementation": implementation, **mask_arguments(case)}
        if case.top_k:
            attnbench.note(mask_path="dense")
            options["mask"] = selection_mask(case, indices) & options.get("mask", True)
        if not case.lse:
            return jax.nn.dot_product_attention(q, k, v, total_bias(case, bias), **options)
        out, lse = jax.nn.dot_product_attention(q, k, v, total_bias(case, bias), return_residual=True, **options)
        return out, lse.swapaxes(1, 2)

    return run


def mask_arguments(case: attnbench.Case) -> dict[str, Any]:
    """Call this while tracing: XLA would spend minutes folding a dense mask that is a captured constant."""
    mask, window = case.mask, band(case)
    flags: dict[str, Any]
    if mask.same_as("none"):
        flags = {}
    elif mask.same_as("causal-top-left"):  # is_causal and the window are both top-left
        flags = {"is_causal": True}
    elif window and window[1] == 0 and case.seq == case.kv_seq:  # JAX gives cuDNN no keys to the right
        flags = {"is_causal": True, "local_window_size": window}
    elif mask.kind == "padding":
        flags = {"key_value_seq_lengths": jnp.array(key_counts(case), jnp.int32)}
    else:
        return {"mask": attnbench.dense_mask(case)}
    attnbench.note(mask_path="native")
    return flags
