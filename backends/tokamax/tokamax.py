"""tokamax's attention, the successor of Pallas `mha`: Mosaic GPU on a GPU, XLA on a CPU."""

# /// script
# dependencies = ["jax", "tokamax"]
# tool.attnbench.tested = ["tokamax==0.0.17"]
# ///

from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp

# What tokamax.dot_product_attention calls. That itself takes no range of keys for a query, and returns no residuals.
from tokamax._src.ops.attention.api import IMPLEMENTATIONS
from tokamax._src.ops.attention.base import Mask

import attnbench
from attnbench.kit import band, key_ranges, key_spans, segments, total_bias

FRAMEWORK = "jax"
LAYOUT = "BSHD"
FEATURES = (
    "scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient", "bias", "bias_gradient",
    "ragged", "latent",
)  # fmt: skip
PLUGIN_LACKS = ("fp8", "fp8_kv", "top_k", "top_k_block")
REFUSALS = (
    "is not supported by dot_general",
    "exceeds available shared memory",
    "a multiple of its tiling",
    "requires all GMEM strides",
)
TUNING = {"implementation": ["mosaic", "triton"]}


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(
    case: attnbench.Case, implementation: Literal["mosaic", "triton", "cudnn", "xla", "xla_chunked"] | None = None
) -> Callable[..., Any]:
    if (case.alibi or case.bias) and case.softcap:
        raise attnbench.Unsupported("library limit: it caps the scores after the bias, not before")
    # Pinned, because its own choice falls back to a slower kernel without a word.
    chosen = implementation or ("mosaic" if attnbench.device() == "cuda" else "xla")
    attnbench.note(detail=chosen)
    attention = IMPLEMENTATIONS[chosen.replace("mosaic", "mosaic_gpu")]
    options = {"logits_scale": case.scale, "logits_soft_cap": case.softcap, "return_residuals": case.lse}

    def run(q: Any, k: Any, v: Any, bias: Any = None) -> Any:
        result = attention(q, k, v, bias=total_bias(case, bias), mask=_mask(case), precision=None, **options)
        if not case.lse:
            return result
        out, (largest, total) = result
        return out, largest + jnp.log(total)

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
