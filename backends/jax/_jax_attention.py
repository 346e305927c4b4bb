"""What the JAX backends share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import attnbench
from attnbench.kit import band, key_counts, selection_mask, total_bias


def attention(case: attnbench.Case, implementation: str) -> Callable[..., Any]:
    def run(q: Any, k: Any, v: Any, bias: Any = None, indices: Any = None) -> Any:
        options = {"scale": case.scale, "implementation": implementation, **mask_arguments(case, indices)}
        if not case.lse:
            out = jax.nn.dot_product_attention(q, k, v, total_bias(case, bias), **options)
            return without_left_padding(case, out, None)
        out, lse = jax.nn.dot_product_attention(q, k, v, total_bias(case, bias), return_residual=True, **options)
        return without_left_padding(case, out, lse.swapaxes(1, 2))

    return run


def mask_arguments(case: attnbench.Case, indices: Any = None) -> dict[str, Any]:
    """Call this while tracing: XLA would spend minutes folding a dense mask that is a captured constant."""
    arguments = _fixed_mask(case)
    if case.top_k:
        attnbench.note(mask_path="dense")
        arguments["mask"] = selection_mask(case, indices) & arguments.get("mask", True)
    return arguments


def real_tokens(case: attnbench.Case) -> Any:
    """Under left padding, which queries are no padding, as (batch, seq)."""
    return jnp.arange(case.seq) >= case.seq - jnp.array(key_counts(case))[:, None]


def without_left_padding(case: attnbench.Case, out: Any, lse: Any) -> Any:
    """Returns what the case asks for. These kernels leave values in the rows of padding, which must be empty."""
    if case.mask.kind == "left-padding" and min(key_counts(case)) < case.seq:
        real = real_tokens(case)
        out = jnp.where(real[:, :, None, None], out, 0)
        lse = jnp.where(real[:, None], lse, -jnp.inf) if case.lse else None
    return (out, lse) if case.lse else out


def _fixed_mask(case: attnbench.Case) -> dict[str, Any]:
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
