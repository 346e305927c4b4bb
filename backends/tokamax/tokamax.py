"""tokamax's attention, the successor of Pallas `mha`, pinned to its best kernel for the device."""

# Python 3.11 gets only very old releases of it, and 3.14 has no device timer. It imports flax, whose newest
# release fails to import beside JAX 0.12.2.
# /// script
# dependencies = ["jax!=0.12.2", "tokamax>=0.0.17"]
# requires-python = ">=3.12,<3.14"
# tool.attnbench.tested = ["tokamax==0.0.17", "jax==0.11.2", "jaxlib==0.11.2"]
# ///

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp

# What tokamax.dot_product_attention calls. That itself takes no range of keys for a query, and returns no residuals.
from tokamax._src.ops.attention.api import IMPLEMENTATIONS
from tokamax._src.ops.attention.base import Mask

import attnbench
from _tokamax_choices import implementation_for
from _tokamax_tuning import tuned
from attnbench.kit import band, key_counts, key_ranges, key_spans, segments, selection_mask, total_bias

FRAMEWORK = "jax"
LAYOUT = "BSHD"
FEATURES = (
    "scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient", "bias", "bias_gradient",
    "ragged", "latent", "top_k", "top_k_block", "dropout",
)  # fmt: skip
PLUGIN_LACKS = ("fp8", "fp8_kv")
REFUSALS = (
    "is not supported by dot_general",
    "exceeds available shared memory",
    "a multiple of its tiling",
    "requires all GMEM strides",
)
TUNING = {"implementation": ["mosaic", "triton"], "autotune": [True]}


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(
    case: attnbench.Case,
    implementation: Literal["mosaic", "triton", "cudnn", "xla", "xla_chunked"] | None = None,
    autotune: bool = False,
) -> Callable[..., Any]:
    """Without `autotune`, the tiles come from the library's own table of tuned shapes, or from its heuristics."""
    if case.top_k and case.packed:
        raise attnbench.Unsupported("plugin limit: it selects keys in dense batches only")
    if (case.alibi or case.bias) and case.softcap:
        raise attnbench.Unsupported("library limit: it caps the scores after the bias, not before")
    major = int(jax.devices()[0].compute_capability.partition(".")[0]) if attnbench.device() == "cuda" else None
    # Pinned, because its own choice falls back to a slower kernel without a word.
    chosen = implementation or implementation_for(case, major)
    attnbench.note(detail=chosen)
    op = IMPLEMENTATIONS[chosen.replace("mosaic", "mosaic_gpu")]
    if autotune and chosen in ("mosaic", "triton"):  # the others have nothing to tune
        op = tuned(case, op, lambda one: _calling(case, one))
    return _calling(case, op)


def _calling(case: attnbench.Case, attention: Any) -> Callable[..., Any]:
    def run(q: Any, k: Any, v: Any, bias: Any = None, indices: Any = None, key: Any = None) -> Any:
        options = {"logits_scale": case.scale, "logits_soft_cap": case.softcap, "return_residuals": case.lse}
        mask = _mask(case)
        if case.top_k:
            attnbench.note(mask_path="dense")
            shown = True if mask.bool_mask is None else mask.bool_mask
            mask = dataclasses.replace(mask, bool_mask=selection_mask(case, indices) & shown)
        if case.dropout:  # it has no generator of its own
            kept = jax.random.bernoulli(key, 1 - case.dropout, (len(q), case.heads, q.shape[1], k.shape[1]))
            options |= {"dropout_mask": kept, "dropout_rate": case.dropout}
        result = attention(q, k, v, bias=total_bias(case, bias), mask=mask, precision=None, **options)
        out, lse = (result[0], result[1][0] + jnp.log(result[1][1])) if case.lse else (result, None)
        if case.mask.kind == "left-padding" and min(key_counts(case)) < case.seq:  # it leaves values in those rows
            real = jnp.arange(case.seq) >= case.seq - jnp.array(key_counts(case))[:, None]
            out = jnp.where(real[:, :, None, None], out, 0)
            lse = jnp.where(real[:, None], lse, -jnp.inf) if case.lse else None
        return (out, lse) if case.lse else out

    return run


def _mask(case: attnbench.Case) -> Any:
    mask = case.mask
    flags: dict[str, Any]
    if case.packed:
        if not (spans := key_spans(case)):
            return Mask(attnbench.dense_mask(case))
        flags = {"k_start": jnp.asarray(spans[0], jnp.int32)[None], "k_end": jnp.asarray(spans[1], jnp.int32)[None]}
    elif mask.same_as("none") or mask.same_as("causal-top-left"):
        flags = {"is_causal": not mask.same_as("none")}
    elif window := band(case):
        (left, right), position = window, mask.position(jnp.arange(case.seq))[None]
        flags = {"k_start": None if left is None else position - left, "k_end": position + right + 1}
    elif cut := segments(case):
        starts, ends = (jnp.array(keys).reshape(case.batch, 1, case.seq) for keys in key_ranges(case, cut))
        flags = {"k_end": ends[..., :1]} if mask.kind == "padding" else {"k_start": starts, "k_end": ends}
    else:
        return Mask(attnbench.dense_mask(case))
    attnbench.note(mask_path="native")
    return Mask(**flags)
