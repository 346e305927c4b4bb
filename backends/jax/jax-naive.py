"""Plain attention in JAX: two einsums in the inputs' dtype, and a softmax."""

# /// script
# dependencies = ["jax"]
# ///

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import attnbench
from attnbench.kit import as_dense_batches, modified_scores, selection_mask

FRAMEWORK = "jax"
LAYOUT = "BSHD"
FEATURES = (
    "scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient", "bias", "bias_gradient", "sinks",
    "ragged", "paged", "latent", "fp8_kv", "fp8", "score_mod", "top_k", "top_k_block", "dropout",
)  # fmt: skip
INSTALL = "pip install jax (on a GPU, 'jax[cuda13]')"


@as_dense_batches(FRAMEWORK, LAYOUT, pad=False)
@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Callable[..., Any]:
    masked = not case.mask.same_as("none")
    has_empty_rows = (
        case.score_mod or case.top_k or (masked and not jax.jit(lambda: attnbench.dense_mask(case).any(-1).all())())
    )

    def run(q: Any, k: Any, v: Any, bias: Any = None, sinks: Any = None, indices: Any = None, key: Any = None) -> Any:
        k, v = jnp.repeat(k, case.group, 2), jnp.repeat(v, case.group, 2)
        scores = jnp.einsum("bihd,bjhd->bhij", q * case.scale, k)  # unscaled, they could overflow float16
        if case.score_mod:
            scores = modified_scores(case, scores.astype(jnp.float32))
        if case.softcap:
            scores = jnp.tanh(scores / case.softcap) * case.softcap
        if case.alibi:
            scores += attnbench.alibi_bias(case).astype(scores.dtype)
        if case.bias:
            scores += bias
        if masked:
            scores = jnp.where(attnbench.dense_mask(case), scores, -jnp.inf)
        if case.top_k:
            scores = jnp.where(selection_mask(case, indices), scores, -jnp.inf)
        if has_empty_rows:  # a softmax over nothing is NaN: let those rows see everything, and blank them afterwards
            empty = jnp.isneginf(scores).all(-1, keepdims=True)
            scores = jnp.where(empty, 0, scores)
        # Its derivative divides by the square of a row's sum, which overflows float16 in a long row.
        weights = jax.nn.softmax(scores.astype(jnp.float32)).astype(v.dtype)
        if case.dropout:
            weights = jnp.where(jax.random.bernoulli(key, case.dropout, weights.shape), 0, weights / (1 - case.dropout))
        out = jnp.einsum("bhij,bjhd->bihd", jnp.where(empty, 0, weights) if has_empty_rows else weights, v)
        if not (case.lse or case.sinks):
            return out
        lse = jax.nn.logsumexp(scores.astype(jnp.float32), -1)
        lse = jnp.where(empty[..., 0], -jnp.inf, lse) if has_empty_rows else lse
        if case.sinks:  # a sink takes its share from every key alike
            share = jax.nn.sigmoid(lse - sinks[:, None]).swapaxes(1, 2)
            out, lse = (out * share[..., None]).astype(out.dtype), jnp.logaddexp(lse, sinks[:, None])
        return (out, lse) if case.lse else out

    return run
