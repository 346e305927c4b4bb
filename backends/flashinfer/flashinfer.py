"""FlashInfer's batch wrappers, for inference. It compiles a module for minutes, and keeps it in ~/.cache/flashinfer."""

# /// script
# dependencies = ["torch", "flashinfer-python>=0.7.8"]
# tool.attnbench.tested = ["flashinfer-python==0.7.8", "apache-tvm-ffi==0.1.16"]
# ///

import math
from typing import Any, Literal

import attnbench
from _flashinfer import latent, paged, ragged

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
DEFAULT_FOR = ("ragged", "paged", "latent")
FEATURES = ("ragged", "paged", "latent", "fp8_kv", "fp8", "scale", "value_dim", "softcap", "sinks", "lse")
PLUGIN_LACKS = ("alibi", "score_mod", "top_k", "top_k_block")
REFUSALS = ("not supported", "Unsupported", "only support", "does not support", "must be contiguous")
INSTALL = "pip install flashinfer-python (needs nvcc)"
TUNING = {"kernel": ["fa2", "fa3"]}


def prepare(case: attnbench.Case, kernel: Literal["auto", "fa2", "fa3"] = "auto") -> attnbench.Kernel:
    if case.needs_gradients or case.dtype == "float32":
        raise attnbench.Unsupported("library limit: it has no backward pass, and takes no float32")
    if (kernel == "fa3" and case.kv_dtype) or (kernel == "fa2" and case.dtype == "fp8"):
        raise attnbench.Unsupported("library limit: fa2 takes FP8 K/V alone, and fa3 only beside an FP8 q")
    wrapper, plan, call = (latent if case.latent else paged if case.page_size or case.sinks else ragged)(case, kernel)

    def plan_and_note() -> None:
        plan()
        attnbench.note(detail=wrapper._backend)  # it chooses by the lengths

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        # Without pages, the pool is one of pages of a single token.
        k, v = (x if case.page_size else x.flatten(0, 1)[:, None] for x in (k, v))
        result = call(q.flatten(0, 1), k, v, **keywords)
        if not case.lse:
            return result.unflatten(0, q.shape[:2])
        out, lse = (x.unflatten(0, q.shape[:2]) for x in result)
        return out, lse.transpose(1, 2) * math.log(2)  # it is in base 2

    return attnbench.Kernel(run, plan=plan_and_note)
