"""FlashQLA, Qwen's chunked gated delta rule, written in TileLang for Hopper and Blackwell."""

# /// script
# dependencies = ["torch>=2.8", "flash-qla>=0.1.3"]
# tool.attnbench.tested = ["flash-qla==0.1.3", "tilelang==0.1.16", "apache-tvm-ffi==0.1.12", "z3-solver==4.15.4.0"]
# ///

from collections.abc import Callable
from typing import Any

import torch
from flash_qla import chunk_gated_delta_rule

import attnbench
from attnbench.kit import offsets

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
OPERATORS = ("gdn",)
FEATURES = ("scale", "ragged")
LIBRARY_LACKS = ("value_dim",)
REFUSALS = ("only supports bfloat16 and float16",)
INSTALL = "pip install flash-qla (TileLang compiles its kernels with nvcc)"
TUNING = {"auto_cp": [False]}


def prepare(case: attnbench.Case, auto_cp: bool = True) -> Callable[..., Any]:
    """With `auto_cp`, the library may split a long sequence over the GPU. Decoding runs the chunked kernel too."""
    if case.head_dim != 128:
        raise attnbench.Unsupported("library limit: it takes only head dim 128")
    starts = torch.tensor(offsets(case.q_lens), device=attnbench.device()) if case.packed else None
    options = {"scale": case.scale, "output_final_state": case.state, "cu_seqlens": starts, "auto_cp": auto_cp}

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any = None) -> Any:
        out, state = chunk_gated_delta_rule(q, k, v, g, beta, initial_state=state, **options)
        return (out, state) if case.state else out

    return run
