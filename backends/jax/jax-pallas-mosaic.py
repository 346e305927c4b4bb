"""JAX's Pallas attention kernel for Hopper, compiled through Mosaic GPU."""

# /// script
# dependencies = ["jax", "absl-py"]
# ///

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.pallas.ops.gpu.attention_mgpu import TuningConfig, attention

import attnbench
from attnbench.kit import NO_SUCH_MASK

FRAMEWORK = "jax"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = ("scale", "lse", "stop_gradient")
PLUGIN_LACKS = ()
REFUSALS = ("must be a multiple of", "must be divisible by", "exceeds available shared memory")
INSTALL = "pip install 'jax[cuda13]' absl-py"
TUNING = {"block_q": [64, 128], "block_kv": [64, 128, 256], "steps": [2, 3]}


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case, block_q: int = 64, block_kv: int | None = None, steps: int = 2) -> Callable[..., Any]:
    if jax.devices()[0].compute_capability != "9.0":
        raise attnbench.Unsupported("library limit: it needs a Hopper GPU")
    causal = not case.mask.same_as("none")
    if causal and not (case.mask.same_as("causal-top-left") and case.seq <= case.kv_seq):
        raise attnbench.Unsupported(NO_SUCH_MASK)
    if case.lse and case.needs_gradients:
        raise attnbench.Unsupported("library limit: it returns the log-sum-exp only without gradients")
    attnbench.note(mask_path="native", detail="q pre-scaled")
    backward_blocks = dict.fromkeys(("block_q_dkv", "block_kv_dkv", "block_q_dq", "block_kv_dq"), 64)
    config = TuningConfig(
        block_q=block_q,
        block_kv=block_kv or (128 if case.head_dim <= 128 else 64),  # wider rows overflow shared memory
        max_concurrent_steps=steps,
        causal=causal,
        compute_wgs_bwd=2,
        **backward_blocks,
    )

    def run(q: Any, k: Any, v: Any) -> Any:
        try:
            result = attention(q * case.scale, k, v, config, case.lse)  # the kernel has no scale
        except ValueError as error:
            if "Expected dtypes to match" in str(error):
                raise attnbench.Unsupported("build limit: this JAX declares the kernel's buffers as float16") from None
            raise
        return (result[0], result[1][0] * math.log(2)) if case.lse else result  # it is in base 2

    return run
