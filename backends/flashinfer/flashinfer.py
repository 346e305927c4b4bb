"""FlashInfer's kernels for inference. It compiles a module for minutes, and keeps it in ~/.cache/flashinfer."""

# /// script
# dependencies = ["torch", "flashinfer-python>=0.7.8"]
# tool.attnbench.tested = ["flashinfer-python==0.7.8", "apache-tvm-ffi==0.1.16"]
# ///

import dataclasses
import math
from typing import Any, Literal

import torch

import attnbench
from _flashinfer import batch_of, cascaded, paged, ragged
from _flashinfer_choice import linear_kernel, softmax_kernel
from _flashinfer_linear import chunked, recurrent
from _flashinfer_selection import by_block, by_token
from attnbench.kit import split_mixed_batch

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
OPERATORS = ("softmax", "gdn", "kda")
DEFAULT_FOR = ("ragged", "paged", "latent", "top_k", "top_k_block", "gdn", "kda")
FEATURES = (
    "ragged", "paged", "latent", "fp8_kv", "fp8", "scale", "value_dim", "softcap", "sinks", "lse",
    "top_k", "top_k_block",
)  # fmt: skip
PLUGIN_LACKS = ("alibi", "score_mod")
REFUSALS = (
    "not supported", "Unsupported", "only support", "does not support", "must be contiguous",
    "Missing TRTLLM-GEN kernel",
)  # fmt: skip
INSTALL = "pip install flashinfer-python (needs nvcc)"
TUNING = {"kernel": ["fa2", "fa3"]}


@split_mixed_batch(LAYOUT)
def prepare(
    case: attnbench.Case, kernel: Literal["auto", "fa2", "fa3", "trtllm-gen"] = "auto", cascade: bool = False
) -> attnbench.Kernel:
    capability = torch.cuda.get_device_capability()
    if case.operator != "softmax":
        if kernel != "auto" or cascade:
            raise attnbench.Unsupported("library limit: the options kernel and cascade are for softmax attention")
        return recurrent(case) if linear_kernel(case, capability) == "recurrent" else chunked(case)
    chosen = softmax_kernel(case, capability, kernel)
    if cascade:
        if kernel != "auto":
            raise attnbench.Unsupported("library limit: its cascade chooses its own kernels")
        return _in_bshd(case, cascaded(case))
    if case.top_k:
        return by_block(case, chosen) if case.top_k_block else _in_bshd(case, by_token(case, chosen))
    needs_pages = case.page_size or case.sinks or case.latent
    return _in_bshd(case, paged(case, chosen, batch_of(case)) if needs_pages else ragged(case, chosen))


def _in_bshd(case: attnbench.Case, flat: attnbench.Kernel) -> attnbench.Kernel:
    has_pages = case.page_size and not case.top_k

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        k, v = (x if has_pages else x.flatten(0, 1)[:, None] for x in (k, v))  # pages of a single token
        result = flat.run(q.flatten(0, 1), k, v, **keywords)
        if not case.lse:
            return result.unflatten(0, q.shape[:2])
        out, lse = (x.unflatten(0, q.shape[:2]) for x in result)
        return out, lse.transpose(1, 2) * math.log(2)  # it is in base 2

    return dataclasses.replace(flat, run=run)
