"""What the torch-sdpa backends share."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.backends import cuda
from torch.nn.functional import scaled_dot_product_attention

import attnbench

SWITCHES = {
    "flash": cuda.enable_flash_sdp,
    "efficient": cuda.enable_mem_efficient_sdp,
    "cudnn": cuda.enable_cudnn_sdp,
    "math": cuda.enable_math_sdp,
}
CHECKS = {
    "flash": cuda.can_use_flash_attention,
    "efficient": cuda.can_use_efficient_attention,
    "cudnn": cuda.can_use_cudnn_attention,
}


def sdpa(case: attnbench.Case, kernel: str | None, repeat_kv: bool) -> Callable[..., Any]:
    # The process is this backend's alone. `sdpa_kernel` sets the same switches, but on every call, at a cost.
    for name, switch in SWITCHES.items():
        switch(kernel in (name, None))
    repeats = case.group if repeat_kv else 1
    grouped, scale = case.group > repeats, case.scale
    mask, is_causal = _mask(case, kernel, grouped)
    if kernel in CHECKS and (reason := _refusal(case, kernel, mask, is_causal, grouped)):
        raise attnbench.Unsupported(reason)

    def run(q: Any, k: Any, v: Any) -> Any:
        if repeats > 1:
            k, v = k.repeat_interleave(repeats, 1), v.repeat_interleave(repeats, 1)
        return scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=grouped)

    return run


def _mask(case: attnbench.Case, kernel: str | None, grouped: bool) -> tuple[Any, bool]:
    if case.alibi:
        bias = torch.where(attnbench.dense_mask(case), attnbench.alibi_bias(case), -torch.inf)
        return bias.to(getattr(torch, case.dtype)), False
    if case.mask.same_as("none") or case.mask.same_as("causal-top-left"):  # is_causal is top-left
        attnbench.note(mask_path="native")
        return None, not case.mask.same_as("none")
    # This object turns into a dense mask on every call, unless one of these two kernels takes it.
    takers = [name for name in ("flash", "efficient") if kernel in (name, None) and attnbench.device() == "cuda"]
    if (
        case.mask == "causal"
        and case.seq < case.kv_seq
        and any(not _refusal(case, name, None, False, grouped) for name in takers)
    ):
        from torch.nn.attention.bias import causal_lower_right

        attnbench.note(mask_path="native")
        return causal_lower_right(case.seq, case.kv_seq), False
    return attnbench.dense_mask(case), False


def _refusal(case: attnbench.Case, kernel: str, mask: Any, is_causal: bool, grouped: bool) -> str | None:
    """PyTorch's reason for not using the kernel. It gives that as a warning, and only when asked."""
    if attnbench.device() != "cuda":
        return None

    def stand_in(heads: int, seq: int, dim: int) -> Any:
        row = torch.empty(dim, dtype=getattr(torch, case.dtype), device="cuda", requires_grad=case.needs_gradients)
        return row.expand(case.batch, heads, seq, dim)

    kv_heads = case.kv_heads if grouped else case.heads
    q = stand_in(case.heads, case.seq, case.head_dim)
    k, v = stand_in(kv_heads, case.kv_seq, case.head_dim), stand_in(kv_heads, case.kv_seq, case.value_dim)
    dense = mask if type(mask) is torch.Tensor else None
    with warnings.catch_warnings(record=True) as reasons:
        warnings.simplefilter("always")
        if CHECKS[kernel](cuda.SDPAParams(q, k, v, dense, 0.0, is_causal, grouped), True):
            return None
    text = " ".join(str(reason.message).partition(" (Triggered internally")[0] for reason in reasons)
    return (
        "no grouped heads; try the option repeat_kv"
        if grouped and "num_heads" in text
        else text or "PyTorch refuses it"
    )
