"""What the torch-sdpa backends share."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import attnbench

KERNELS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}
CHECKS = {
    "flash": cuda.can_use_flash_attention,
    "efficient": cuda.can_use_efficient_attention,
    "cudnn": cuda.can_use_cudnn_attention,
}
_pin = contextlib.ExitStack()


def sdpa(case: attnbench.Case, kernel: str | None, repeat_kv: bool) -> Callable[..., Any]:
    if kernel:  # pinned until the next case, since entering the context on every call would be timed
        _pin.close()
        _pin.enter_context(sdpa_kernel(KERNELS[kernel]))
    repeats = case.group if repeat_kv else 1
    grouped, scale = case.group > repeats, case.scale
    mask, is_causal = _mask(case, kernel, grouped)
    if attnbench.device() == "cuda" and kernel in CHECKS:
        dense = mask if type(mask) is torch.Tensor else None
        if not _accepts(case, kernel, dense, is_causal, grouped):
            raise attnbench.Unsupported(_why_refused(case, dense, is_causal, grouped))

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
    if case.mask == "causal" and case.seq < case.kv_seq and _takes_lower_right(case, kernel, grouped):
        from torch.nn.attention.bias import causal_lower_right

        attnbench.note(mask_path="native")
        return causal_lower_right(case.seq, case.kv_seq), False
    return attnbench.dense_mask(case), False


def _takes_lower_right(case: attnbench.Case, kernel: str | None, grouped: bool) -> bool:
    """Unless one of these two kernels takes it, `causal_lower_right` turns into a dense mask on every call."""
    if attnbench.device() != "cuda":
        return False
    return any(_accepts(case, name, None, False, grouped) for name in ("flash", "efficient") if kernel in (name, None))


def _accepts(case: attnbench.Case, kernel: str, mask: Any, is_causal: bool, grouped: bool) -> bool:
    return CHECKS[kernel](cuda.SDPAParams(*_stand_ins(case, grouped), mask, 0.0, is_causal, grouped))


def _why_refused(case: attnbench.Case, mask: Any, is_causal: bool, grouped: bool) -> str:
    """PyTorch's error says only that no kernel is left. Its reasons come as warnings."""
    with warnings.catch_warnings(record=True) as caught, contextlib.suppress(RuntimeError):
        warnings.simplefilter("always")
        scaled_dot_product_attention(*_stand_ins(case, grouped), mask, is_causal=is_causal, enable_gqa=grouped)
    texts = [str(warning.message).partition(" (Triggered internally")[0] for warning in caught]
    reason = " ".join(text for text in texts if "not used because" not in text and "disabled" not in text)
    return "no grouped heads; try the option repeat_kv" if "num_heads" in reason else reason or "PyTorch refuses it"


def _stand_ins(case: attnbench.Case, grouped: bool) -> list[Any]:
    kv_heads = case.kv_heads if grouped else case.heads
    shapes = (
        (case.heads, case.seq, case.head_dim),
        *((kv_heads, case.kv_seq, n) for n in (case.head_dim, case.value_dim)),
    )
    like = {"dtype": getattr(torch, case.dtype), "device": "cuda", "requires_grad": case.needs_gradients}
    return [torch.empty(shape[-1], **like).expand(case.batch, *shape) for shape in shapes]
