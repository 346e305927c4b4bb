"""Linear attention in plain JAX: a scan over chunks of matrix products in float32."""

# /// script
# dependencies = ["jax"]
# ///

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp

import attnbench
from attnbench.kit import each_sequence

FRAMEWORK = "jax"
LAYOUT = "BHSD"
OPERATORS = ("gdn", "kda", "simple-gla")
FEATURES = ("scale", "value_dim", "ragged")
INSTALL = "pip install jax (on a GPU, 'jax[cuda13]')"


def prepare(case: attnbench.Case, chunk_size: Literal[16, 32, 64] | None = None) -> Callable[..., Any]:
    longest = chunk_size or (16 if case.operator == "kda" else 64)  # kda holds a decay for each pair and channel

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any = None, state: Any = None) -> Any:
        batch, heads, length, _ = v.shape
        size = min(longest, length)

        def chunks(x: Any) -> Any:
            """A token of zeros leaves the state as it is."""
            padded = jnp.pad(x.astype(jnp.float32), ((0, 0), (0, 0), (0, -length % size), (0, 0)))
            return jnp.moveaxis(padded.reshape(batch, heads, -1, size, x.shape[-1]), 2, 0)

        q, k = (chunks(jnp.repeat(x, case.group, 1)) for x in (q, k))
        gates = chunks(g if g.ndim == 4 else g[..., None]), None if beta is None else chunks(beta[..., None])
        if state is None:
            state = jnp.zeros((batch, heads, case.head_dim, case.value_dim), jnp.float32)
        state, parts = jax.lax.scan(step, state, (q * case.scale, k, chunks(v), *gates))
        out = jnp.moveaxis(parts, 0, 2).reshape(batch, heads, -1, case.value_dim)[:, :, :length].astype(v.dtype)
        return (out, state) if case.state else out

    return each_sequence(case, LAYOUT, run)


def step(state: Any, chunk: tuple[Any, ...]) -> tuple[Any, Any]:
    """Returns the state after one chunk, and the chunk's result."""
    q, k, v, g, beta = chunk
    sums, so_far = g.cumsum(2), jnp.tri(q.shape[2], dtype=bool)[..., None]
    # The decay from token j to token i. Masking the exponent, and not the product, keeps the gradients finite.
    between = jnp.exp(jnp.where(so_far, sums[:, :, :, None] - sums[:, :, None], -jnp.inf))

    def scores(x: Any) -> Any:
        return x @ k.mT * between[..., 0] if g.shape[-1] == 1 else (x[:, :, :, None] * k[:, :, None] * between).sum(-1)

    if beta is not None:
        missing = beta * (v - k * jnp.exp(sums) @ state)
        v = unit_lower_inverse(beta * scores(k)) @ missing
    out = q * jnp.exp(sums) @ state + scores(q) @ v
    return jnp.exp(sums[:, :, -1, :, None]) * state + (k * between[:, :, -1]).mT @ v, out


def unit_lower_inverse(x: Any) -> Any:
    """Inverts I + tril(x, -1), from diagonal blocks that double in size. It needs only matrix products."""
    j = jnp.arange(size := x.shape[-1])
    i, inverse = j[:, None], jnp.eye(size)
    for level in range((size - 1).bit_length()):
        inverse -= inverse @ jnp.where((j < i) & ((i ^ j) >> level == 1), x, 0) @ inverse
    return inverse
