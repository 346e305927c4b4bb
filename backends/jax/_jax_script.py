"""The calls of the JAX backends, as code for the scripts of `attnbench repro`. It must not import jax."""

from typing import Any

import attnbench
from attnbench.kit import band

Lines = list[str]


def call(backend: str, case: attnbench.Case, options: dict[str, Any], notes: list[str]) -> tuple[Lines, Lines]:
    """Returns the imports, and the code that defines `attention(q, k, v)`."""
    if case.packed:
        raise attnbench.Unsupported("on requests")
    if backend == "jax-naive":
        body = _naive(case)
    elif backend in ("jax-xla", "jax-cudnn") and "JAX's private interface" not in notes:
        arguments = f'{_mask_arguments(case)}scale=scale, implementation="{backend.removeprefix("jax-")}"'
        body = [f"return jax.nn.dot_product_attention(q, k, v, {arguments})"]
    else:
        raise attnbench.Unsupported
    if any("shown" in line for line in body):
        b = f"np.arange({case.batch if case.mask.per_batch else 1})[:, None, None, None]"
        body[:0] = [  # a constant mask would take XLA minutes to fold
            f"i, j = jnp.arange({case.seq})[None, None, :, None], jnp.arange({case.kv_seq})",
            f"shown = visible({b}, 0, i, j) & (i >= 0)",
        ]
    return [], ["", "", "def attention(q, k, v):", *(f"    {line}" for line in body)]


def _mask_arguments(case: attnbench.Case) -> str:
    window = band(case)
    if case.mask.same_as("none"):
        return ""
    if case.mask.same_as("causal-top-left"):
        return "is_causal=True, "
    if window and window[1] == 0 and case.seq == case.kv_seq:
        return f"is_causal=True, local_window_size={window}, "
    return "key_value_seq_lengths=jnp.array(key_counts), " if case.mask.kind == "padding" else "mask=shown, "


def _naive(case: attnbench.Case) -> Lines:
    body = [f"k, v = jnp.repeat(k, {case.group}, 2), jnp.repeat(v, {case.group}, 2)"] * (case.group > 1)
    body.append('scores = jnp.einsum("bihd,bjhd->bhij", q * scale, k)')
    weights = "weights"
    if not case.mask.same_as("none"):
        body.append("empty = ~shown.any(-1, keepdims=True)  # a query that sees no key gives zeros")
        body.append("scores = jnp.where(shown | empty, scores, -jnp.inf)")
        weights = "jnp.where(empty, 0, weights)"
    body.append("weights = jax.nn.softmax(scores.astype(jnp.float32)).astype(scores.dtype)")
    return [*body, f'return jnp.einsum("bhij,bjhd->bihd", {weights}, v)']
