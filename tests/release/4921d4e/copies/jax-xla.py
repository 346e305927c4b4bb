"""jax.nn.dot_product_attention, pinned to XLA's own code."""

# /// script
# dependencies = ["jax"]
# ///

from collections.abc import Callable
from typing import Any

import attnbench
from _jax_attention import attention

FRAMEWORK = "jax"
LAYOUT = "BSHD"
FEATURES = ("scale", "alibi", "stop_gradient")
REFUSALS = ("is not supported by dot_general",)
INSTALL = "pip install jax (on a GPU, 'jax[cuda13]')"


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Callable[..., Any]:
    return attention(case, "xla")
