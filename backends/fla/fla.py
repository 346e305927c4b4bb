"""flash-linear-attention's Triton kernels: chunked for prefill and training, and recurrent for decoding."""

# /// script
# dependencies = ["torch", "triton", "fla-core>=0.6"]
# tool.attnbench.tested = ["fla-core==0.6.0"]
# ///

import importlib.util
import os
from typing import Any, Literal

import attnbench

os.environ["FLA_FLASH_QLA"] = "0"  # or it would hand gdn over to FlashQLA, which is a backend of its own

import torch
import triton
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from fla.ops.kda import chunk_kda, fused_recurrent_kda
from fla.ops.simple_gla import chunk_simple_gla, fused_recurrent_simple_gla

from _fla_choices import SAFE_GATE, kernel_for, require_right_gradients
from attnbench.kit import offsets

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
OPERATORS = ("gdn", "kda", "simple-gla")
FEATURES = ("scale", "value_dim", "ragged")
REFUSALS = ("only support key headdim", "does not support head dimension", "out of resource")
BUILD_REFUSALS = ("produces incorrect results",)
INSTALL = "pip install fla-core"
TUNING = {"state_v_first": [False, True]}

KERNELS = {
    "gdn": {"chunk": chunk_gated_delta_rule, "recurrent": fused_recurrent_gated_delta_rule},
    "kda": {"chunk": chunk_kda, "recurrent": fused_recurrent_kda},
    "simple-gla": {"chunk": chunk_simple_gla, "recurrent": fused_recurrent_simple_gla},
}


def prepare(
    case: attnbench.Case, kernel: Literal["chunk", "recurrent"] | None = None, state_v_first: bool | None = None
) -> attnbench.Kernel:
    chosen = kernel_for(case, kernel)
    if chosen == "chunk" and attnbench.device() == "cuda":
        has_tilelang = bool(importlib.util.find_spec("tilelang"))
        require_right_gradients(case, torch.cuda.get_device_capability(), triton.__version__, has_tilelang)
    if state_v_first is None:  # the faster layout of the state; in decoding, the other takes a third longer
        state_v_first = chosen == "recurrent" and case.operator != "kda"
    function = KERNELS[case.operator][chosen]
    options = {"scale": case.scale, "output_final_state": case.state, "state_v_first": state_v_first}
    if case.packed:
        starts = torch.tensor(offsets(case.q_lens))
        options["cu_seqlens"] = starts.to(attnbench.device())
        options |= {"cu_seqlens_cpu": starts} if chosen == "chunk" else {}
    if function is chunk_kda and case.min_gate >= SAFE_GATE:
        options["safe_gate"] = True  # the bound lets it use tensor cores within a chunk
    repeats = case.group if case.operator == "simple-gla" else 1
    attnbench.note(detail=chosen + ", safe_gate" * ("safe_gate" in options) + ", q and k repeated" * (repeats > 1))

    def run(q: Any, k: Any, v: Any, state: Any = None, **gates: Any) -> Any:
        if repeats > 1:
            q, k = q.repeat_interleave(repeats, 2), k.repeat_interleave(repeats, 2)
        out, state = function(q, k, v, initial_state=state, **gates, **options)
        return (out, state) if case.state else out

    return attnbench.Kernel(run, conventions=("state_vk",) if state_v_first else ())
