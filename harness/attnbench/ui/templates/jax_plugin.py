"""My attention kernel, in JAX."""

# /// script
# dependencies = ["jax"]
# ///

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import attnbench

FRAMEWORK = "jax"
LAYOUT = "BSHD"  # batch, sequence, heads, dimension; or "BHSD"
FEATURES = ("scale", "value_dim")  # what it handles beyond the basics


def prepare(case: attnbench.Case) -> Callable[..., Any]:
    """Not timed. Raise attnbench.Unsupported("why") for a case that your kernel cannot do."""

    def run(q: Any, k: Any, v: Any) -> Any:
        """Timed. Replace this with your kernel. The harness applies jax.jit and jax.vjp."""
        seen = attnbench.dense_mask(case)
        k, v = (jnp.repeat(x.astype(jnp.float32), case.group, 2) for x in (k, v))
        scores = jnp.einsum("bihd,bjhd->bhij", q.astype(jnp.float32), k) * case.scale
        weights = jax.nn.softmax(jnp.where(seen, scores, -1e30)) * seen  # a row that sees no key gives zeros
        return jnp.einsum("bhij,bjhd->bihd", weights, v).astype(q.dtype)

    return run
