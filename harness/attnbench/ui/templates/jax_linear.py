"""My linear attention kernel, in JAX."""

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
OPERATORS = ("gdn",)
FEATURES = ("scale", "value_dim")  # what it handles beyond the basics; add "ragged" for --requests
CONVENTIONS = ()  # such as "state_vk" for a transposed state, or "gate_decay" to get exp(g) in place of g


def prepare(case: attnbench.Case) -> Callable[..., Any]:
    """Not timed. Raise attnbench.Unsupported("why") for a case that your kernel cannot do."""

    def step(state: Any, token: tuple[Any, ...]) -> tuple[Any, Any]:
        query, key, value, factor, beta = token
        state = factor * state
        written = value if beta is None else beta[..., None] * (value - (state * key).sum(2))  # simple-gla has no beta
        state = state + key * written[:, :, None]
        return state, (state * query).sum(2)

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any = None, state: Any = None) -> Any:
        """Timed, under jax.jit. Replace this with your kernel. Gradients come from jax.vjp."""
        q, k = (jnp.repeat(x, case.group, 2)[..., None] for x in (q, k))
        decay = jnp.exp(g).reshape(*v.shape[:3], -1, 1)  # one for each head, or in kda for each channel of k
        if state is None:
            state = jnp.zeros((case.batch, case.heads, case.head_dim, case.value_dim), jnp.float32)
        tokens = jax.tree.map(lambda x: x.swapaxes(0, 1).astype(jnp.float32), (q, k, v, decay, beta))
        state, out = jax.lax.scan(step, state, tokens)
        result = (out.swapaxes(0, 1) * case.scale).astype(v.dtype)
        return (result, state) if case.state else result

    return run
