"""What the torch-sdpa backends share."""

import contextlib
import threading
import warnings
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import attnbench
from _sdpa_lse import with_lse
from attnbench.kit import additive_mask, marking_empty_rows, selection_mask

# The ways to run GQA: with `enable_gqa`, with copies of K and V, or with a group's query heads as rows of one head.
GqaWay = Literal["grouped", "repeated", "packed"]

KERNELS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}
# The getter and setter of each switch that `sdpa_kernel` sets, by the kernel's name here.
_SWITCHES = {
    name.removeprefix("mem_"): (
        getattr(torch._C, f"_get_{name}_sdp_enabled"),
        getattr(torch._C, f"_set_sdp_use_{name}"),
    )
    for name in ("flash", "mem_efficient", "cudnn", "math", "overrideable")
}
_switching = threading.RLock()  # or one thread would restore what another had set


def sdpa(
    case: attnbench.Case, kernel: str | None, repeat_kv: bool | None, mask_tensor: bool = False
) -> Callable[..., Any]:
    with _switching, sdpa_kernel(KERNELS[kernel]) if kernel else contextlib.nullcontext():
        mask_for, is_causal, chosen, way = _plan(case, kernel, repeat_kv, mask_tensor)
    attend = _pinned(kernel) if kernel else scaled_dot_product_attention
    repeats, scale, grouped = case.group if way == "repeated" else 1, case.scale, way == "grouped"
    attnbench.note(detail="K/V repeated" if repeats > 1 else "heads packed" if way == "packed" else None)
    operator = with_lse(case, chosen, is_causal) if case.lse else None

    def run(q: Any, k: Any, v: Any, bias: Any = None, indices: Any = None) -> Any:
        if repeats > 1:
            k, v = k.repeat_interleave(repeats, 1), v.repeat_interleave(repeats, 1)
        if indices is not None:
            bias = torch.where(selection_mask(case, indices), q.new_zeros(()) if bias is None else bias, -torch.inf)
        mask = mask_for(bias)
        if way == "packed":
            out = attend(q.reshape(len(q), case.kv_heads, case.group, -1), k, v, mask, case.dropout, scale=scale)
            return out.reshape(len(q), case.heads, 1, -1)
        if operator:
            out, lse = operator(q, k, v, mask)
            # A selected block may hold no key that some of its queries see.
            return out, lse.masked_fill(mask.isneginf().all(-1), -torch.inf) if case.top_k_block else lse
        return attend(q, k, v, mask, case.dropout, is_causal=is_causal, scale=scale, enable_gqa=grouped)

    return marking_empty_rows(case, run)


def _pinned(kernel: str) -> Callable[..., Any]:
    """Returns SDPA with the other kernels switched off for the length of a call. The backward pass follows the forward.

    The switches are set directly, because `sdpa_kernel` takes about as long as a kernel launch, and would be timed.
    """
    backend, switches = KERNELS[kernel], [(get, put, name == kernel) for name, (get, put) in _SWITCHES.items()]

    def attend(q: Any, k: Any, v: Any, mask: Any, dropout_p: float, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            with sdpa_kernel(backend):
                return scaled_dot_product_attention(q, k, v, mask, dropout_p, **options)
        with _switching:
            changes = [(put, wanted) for get, put, wanted in switches if get() != wanted]
            try:
                for put, wanted in changes:
                    put(wanted)
                return scaled_dot_product_attention(q, k, v, mask, dropout_p, **options)
            finally:
                for put, wanted in changes:
                    put(not wanted)

    return attend


def _plan(
    case: attnbench.Case, kernel: str | None, repeat_kv: bool | None, mask_tensor: bool
) -> tuple[Any, bool, str, GqaWay]:
    """The function from a bias to the mask, `is_causal`, the kernel that PyTorch picks for them, and the way of GQA."""
    plain = not (case.alibi or case.bias or case.top_k or mask_tensor)  # it takes a flag or a tensor, never both
    unmasked = case.mask.same_as("none") and not (case.alibi or mask_tensor)
    is_causal = plain and not unmasked and case.mask.same_as("causal-top-left")
    if plain and not (unmasked or is_causal) and case.mask.same_as("causal") and case.seq < case.kv_seq:
        # Unless one of these two CUDA kernels takes it, `causal_lower_right` turns into a dense mask on every call.
        takers = [name for name in ("flash", "efficient") if kernel in (name, None) and attnbench.device() == "cuda"]
        with contextlib.suppress(attnbench.Unsupported), sdpa_kernel([KERNELS[name] for name in takers]):
            from torch.nn.attention.bias import causal_lower_right

            choice, flag = _best_choice(case, None, False, repeat_kv), causal_lower_right(case.seq, case.kv_seq)
            attnbench.note(mask_path="native")
            return lambda _: flag, False, *choice
    attnbench.note(mask_path="dense" if case.top_k else "native" if unmasked or is_causal else None)
    mask_for = additive_mask(case, masked=not (unmasked or is_causal))
    is_given = case.bias or case.top_k
    mask = _stand_in(case, (case.heads, case.seq, case.kv_seq), case.bias_gradient) if is_given else mask_for(None)
    return mask_for, is_causal, *_best_choice(case, mask, is_causal, repeat_kv)


def _best_choice(case: attnbench.Case, mask: Any, is_causal: bool, repeat_kv: bool | None) -> tuple[str, GqaWay]:
    """Takes the first way that reaches a fused kernel."""
    ways = _ways(case, mask, repeat_kv)
    choices = {way: _choice(case, mask, is_causal, way) for way in ways}
    best = min(ways, key=lambda way: (choices[way][0] is None, choices[way][0] == "math"))
    if not (chosen := choices[best][0]):
        raise attnbench.Unsupported(f"library limit: {choices[ways[-1]][1]}")
    return chosen, best


def _ways(case: attnbench.Case, mask: Any, repeat_kv: bool | None) -> list[GqaWay]:
    if case.group == 1 or repeat_kv:
        return ["repeated"]
    if repeat_kv is False:
        return ["grouped"]
    is_padded_decoding = case.seq == 1 and case.mask.kind in ("left-padding", "window") and mask is not None
    if is_padded_decoding and mask.shape[1] == 1 and not case.lse:  # transformers makes this call
        return ["packed", "grouped", "repeated"]
    return ["grouped", "repeated"]


def _choice(case: attnbench.Case, mask: Any, is_causal: bool, way: GqaWay) -> tuple[str | None, str]:
    """The kernel that PyTorch picks, or why there is none. Its error says only that; its reasons come as warnings."""
    queries = (case.kv_heads, case.group) if way == "packed" else (case.heads, case.seq)
    keys = case.heads if way == "repeated" else case.kv_heads, case.kv_seq
    sizes = (*queries, case.head_dim), (*keys, case.head_dim), (*keys, case.value_dim)
    step = 2 if case.memory_layout == "strided" else 1  # its fused kernels need a contiguous last axis
    stand_ins = [_stand_in(case, size, case.needs_gradients, step) for size in sizes]
    with warnings.catch_warnings(record=True) as caught, contextlib.suppress(RuntimeError):
        warnings.simplefilter("always")
        number = torch._fused_sdp_choice(*stand_ins, mask, case.dropout, is_causal, enable_gqa=way == "grouped")
        return next(name for name, backend in KERNELS.items() if backend.value == number), ""
    texts = [str(warning.message).partition(" (Triggered internally")[0] for warning in caught]
    reason = " ".join(text for text in texts if "not used because" not in text and "disabled" not in text)
    return None, "it takes no grouped heads; leave out repeat_kv" if "num_heads" in reason else reason or "no kernel"


def _stand_in(case: attnbench.Case, size: tuple[int, ...], requires_grad: bool, step: int = 1) -> Any:
    like = {"dtype": getattr(torch, case.dtype), "device": attnbench.device(), "requires_grad": requires_grad}
    return torch.empty_strided(size[-1:], (step,), **like).expand(case.batch, *size)
