"""SageAttention: scores in INT8. It is lossy, so it runs only when it is named, or with --tolerance."""

# /// script
# dependencies = ["torch", "triton", "sageattention>=1.0.6"]
# tool.attnbench.tested = ["sageattention==1.0.6"]
# ///

from collections.abc import Callable
from typing import Any

from sageattention import sageattn  # type: ignore[attr-defined]

import attnbench

FRAMEWORK = "torch"
LAYOUT = "BHSD"
DEVICES = ("cuda",)
DEFAULT_FOR = ("tolerance",)
FEATURES = ("scale",)
PLUGIN_LACKS = ("ragged", "lse", "stop_gradient")
REFUSALS = ("headdim should be in", "Unsupported head_dim", "must be in dtype", "must be contiguous")
INSTALL = "pip install sageattention"


def prepare(case: attnbench.Case) -> Callable[..., Any]:
    if case.needs_gradients:
        raise attnbench.Unsupported("library limit: it has no backward pass")
    causal = not case.mask.same_as("none")
    if causal and not (case.mask.same_as("causal") and case.seq == case.kv_seq):
        raise attnbench.Unsupported("library limit: it takes no mask but a causal one, on equal lengths")
    attnbench.note(mask_path="native")

    def run(q: Any, k: Any, v: Any) -> Any:
        # Its own smoothing subtracts this mean in place, from the caller's K.
        return sageattn(q, k - k.mean(2, keepdim=True), v, is_causal=causal, sm_scale=case.scale, smooth_k=False)

    return run
