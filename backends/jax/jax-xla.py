"""jax.nn.dot_product_attention, pinned to XLA's own code."""

# /// script
# dependencies = ["jax"]
# ///

from collections.abc import Callable
from typing import Any

import attnbench
from _jax_attention import attention
from attnbench.kit import as_dense_batches

FRAMEWORK = "jax"
LAYOUT = "BSHD"
FEATURES = (
    "scale", "alibi", "lse", "stop_gradient", "bias", "bias_gradient", "ragged", "paged", "fp8_kv",
    "top_k", "top_k_block",
)  # fmt: skip
PLUGIN_LACKS = ()
REFUSALS = ("is not supported by dot_general",)
INSTALL = "pip install jax (on a GPU, 'jax[cuda13]')"


@as_dense_batches(FRAMEWORK, LAYOUT, pad=True)
@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Callable[..., Any]:
    if case.lse and case.dtype != "float32":
        raise attnbench.Unsupported("library limit: it rounds the log-sum-exp to the inputs' dtype")
    return attention(case, "xla")
