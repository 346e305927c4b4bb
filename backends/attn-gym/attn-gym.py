"""Attention Gym's linear attention: chunked for prefill and training, and recurrent for decoding."""

# /// script
# dependencies = ["torch", "triton", "attn-gym[linear]>=0.0.17"]
# tool.attnbench.tested = ["attn-gym==0.0.17", "nvidia-cutlass-dsl==4.7.1", "apache-tvm-ffi==0.1.16"]
# ///

from collections.abc import Callable
from typing import Any, Literal

from attn_gym import linear

import attnbench
from _attn_gym_choices import kernel_for
from attnbench.kit import int32, offsets

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
OPERATORS = ("gdn", "kda")
CONVENTIONS = ("state_vk",)
FEATURES = ("scale", "value_dim", "ragged")
REFUSALS = (
    "requires K=V", "requires K in", "requires matching float16", "CUDA capability 8.0", "is inference-only",
    "int64 tensor offsets", "finite and positive",
)  # fmt: skip
BUILD_REFUSALS = ("requires the optional CuTeDSL backend",)
INSTALL = "pip install 'attn-gym[linear]'"


def prepare(case: attnbench.Case, kernel: Literal["chunk", "recurrent"] | None = None) -> Callable[..., Any]:
    chosen = kernel_for(case, kernel)
    function = getattr(linear, f"{chosen}_{case.operator}")
    starts = int32(offsets(case.q_lens)) if case.packed else None
    repeats = case.group if function is linear.chunk_kda else 1
    attnbench.note(detail=chosen + ", q and k repeated" * (repeats > 1))

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any = None) -> Any:
        if repeats > 1:
            q, k = q.repeat_interleave(repeats, 2), k.repeat_interleave(repeats, 2)
        out, state = function(
            q, k, v, g, beta, state, cu_seqlens=starts, scale=case.scale, output_final_state=case.state
        )
        return (out, state) if case.state else out

    return run
