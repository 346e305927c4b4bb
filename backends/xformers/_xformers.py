"""What the xformers backends share."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import attnbench
from attnbench.kit import NO_SUCH_MASK, additive_mask, band, key_ranges, marking_empty_rows, segments, selection_mask

# The wheel is linked against CUDA 12, and finds that runtime only if it is on the library path or already loaded.
for folder in sys.path:
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(Path(folder, "nvidia/cuda_runtime/lib/libcudart.so.12")))

from xformers._cpp_lib import _cpp_library_load_exception  # noqa: E402

if failure := _cpp_library_load_exception:  # it has only warned, and would refuse every op
    raise ImportError(f"xformers could not load its CUDA extension: {failure!r}")
try:
    from xformers.ops import fmha
    from xformers.ops.fmha import attn_bias as kinds
except ImportError as error:
    if "mslk" not in str(error):
        raise
    raise ImportError(
        "from 0.0.36, xformers takes its attention from mslk, which is an empty package on PyPI. Install mslk from "
        f"PyTorch's wheel index, or xformers==0.0.35 ({error})"
    ) from None

__all__ = ["attention", "fmha", "kinds"]


def attention(case: attnbench.Case, family: str | None) -> Callable[..., Any]:
    """Pinned to the forward and backward ops of `fmha.flash` or `fmha.cutlass`, unless there is no `family`."""
    ops = (getattr(fmha, family).FwOp, getattr(fmha, family).BwOp) if family else (None, None)
    attnbench.note(detail=ops[0] and ops[0].NAME)
    if case.top_k and case.packed:
        raise attnbench.Unsupported("plugin limit: it selects keys in dense batches only")
    flags = _usable_flags(case, [family] if family else ["flash3", "flash", "cutlass"])
    mask_for: Callable[[Any], Any] = (lambda _: flags[0]) if flags else _dense(case)
    is_packed = bool(flags) and isinstance(flags[0], kinds.VARLEN_BIASES)
    scale, group, p, is_named = case.scale, case.group, case.dropout, bool(family)
    repeats = group > 1 and (case.needs_gradients or not flags)  # the backward ops take no broadcast heads
    attnbench.note(detail="K/V repeated" if repeats else None)

    def run(q: Any, k: Any, v: Any, bias: Any = None, indices: Any = None) -> Any:
        nonlocal is_named
        if indices is not None:
            bias = torch.where(selection_mask(case, indices), q.new_zeros(()) if bias is None else bias, -torch.inf)
        mask, shape = mask_for(bias), q.shape[:2]
        if is_packed:
            q, k, v = (x.flatten(0, 1)[None] for x in (q, k, v))
        if group > 1:
            k, v = (x.unsqueeze(3).expand(-1, -1, -1, group, -1) for x in (k, v))
            q, k, v = (q, k.flatten(2, 3), v.flatten(2, 3)) if repeats else (q.unflatten(2, (-1, group)), k, v)
        if not is_named:
            _note_its_choice(fmha.Inputs(q, k, v, mask, p, scale), case.needs_gradients or case.lse)
            is_named = True
        if not case.lse:
            return fmha.memory_efficient_attention(q, k, v, mask, p, scale, op=ops).reshape(*shape, case.heads, -1)
        out, lse = fmha._fMHA.apply(*ops, q, k, v, mask, p, scale)  # the public call for it records no gradient
        lse = lse.flatten(1, -2)
        if is_packed and len(lse) > 1:  # the cutlass op pads each segment's rows
            spans = mask.q_seqinfo.intervals()
            lse = torch.cat([lse[n, :, : end - start] for n, (start, end) in enumerate(spans)], 1)[None]
        lse = lse[..., : q.shape[1]]
        return out.reshape(*shape, case.heads, -1), lse[0].unflatten(1, shape).transpose(0, 1) if is_packed else lse

    return marking_empty_rows(case, run)


def _note_its_choice(inputs: Any, needs_gradient: bool) -> None:
    """Its first choice is FlashAttention 3, so its time depends on whether that package is installed."""
    attnbench.note(detail=fmha._dispatch_fw(inputs, needs_gradient).NAME)
    if torch.cuda.get_device_capability() == (9, 0) and not fmha.dispatch.fa3_available():
        attnbench.note(detail="FlashAttention 3 is not installed")


def _usable_flags(case: attnbench.Case, families: list[str]) -> list[Any]:
    def takes(family: str, flag: Any) -> bool:
        if family == "cutlass" and isinstance(flag, kinds.BlockDiagonalMask) and not flag.k_seqinfo.min_seqlen:
            return False  # it writes no gradient for a segment without keys
        sizes = (case.seq, case.head_dim), (case.kv_seq, case.head_dim), (case.kv_seq, case.value_dim)
        like = {"dtype": getattr(torch, case.dtype), "device": attnbench.device()}
        inputs = fmha.Inputs(*(torch.empty(dim, **like).expand(1, length, 1, dim) for length, dim in sizes), flag)
        inputs.p = case.dropout
        ops = getattr(fmha, family)
        return ops.FwOp.supports(inputs) and (not case.needs_gradients or ops.BwOp.supports(inputs))

    flags = [] if case.alibi or case.bias or case.top_k else list(_flags(case))
    # With no dense mask to fall back on, the op gets a flag all the same, and says what it cannot do.
    taken = [flag for flag in flags if any(takes(family, flag) for family in families)]
    usable = taken if "cutlass" in families else taken or flags
    if not usable and "cutlass" not in families:
        raise attnbench.Unsupported(NO_SUCH_MASK)
    attnbench.note(mask_path="native" if usable else None)
    return usable


def _dense(case: attnbench.Case) -> Callable[[Any], Any]:
    # Only the forward op takes a tensor beside the causal flag, and so skips the hidden tiles.
    causal = case.mask.same_as("causal-top-left") and not (case.needs_gradients or case.mask.same_as("none"))
    causal, batch = causal and not case.packed, 1 if case.packed else case.batch
    masked = case.alibi or case.packed or not (causal or case.mask.same_as("none"))
    attnbench.note(mask_path="dense" if case.top_k else None if masked else "native")
    total = additive_mask(case, masked)
    wrap = kinds.LowerTriangularMaskWithTensorBias if causal else lambda x: x
    return lambda bias: wrap(total(bias).expand(batch, case.heads, case.mask.seq, -1))


def _flags(case: attnbench.Case) -> Iterator[Any]:
    """The ways to say the mask, the best first. Each op knows only some."""
    mask, window = case.mask, band(case)
    if case.packed:
        yield from _request_flags(case, window)
    elif mask.same_as("none"):
        yield None
    elif mask.same_as("causal-top-left"):
        yield kinds.LowerTriangularMask()
    elif window:
        left, right = case.kv_seq if window[0] is None else window[0], window[1]
        if mask.same_as("causal") and case.seq < case.kv_seq:
            yield kinds.LowerTriangularFromBottomRightMask()
        if right == 0 and case.seq <= case.kv_seq:
            yield kinds.LowerTriangularFromBottomRightLocalAttentionMask(left + 1)
        if right == 0 and case.seq == case.kv_seq:  # the only window of the cutlass backward op
            yield kinds.BlockDiagonalMask.from_seqlens([case.seq] * case.batch).make_local_attention(left + 1)
        yield kinds.LocalAttentionFromBottomRightMask(left, right)
    elif cut := segments(case):
        if case.seq == 1:
            starts, ends = key_ranges(case, cut)
            places = [b * case.kv_seq + start for b, start in enumerate([*starts, 0])]
            counts = [end - start for start, end in zip(starts, ends, strict=True)]
            yield kinds.BlockDiagonalGappyKeysMask.from_seqlens([1] * case.batch, places, counts)
        blocks = kinds.BlockDiagonalMask.from_seqlens(cut.q_lens, cut.kv_lens)
        yield _bottom_right(blocks, cut.kv_lens) if cut.causal else blocks


def _bottom_right(blocks: Any, kv_lens: list[int]) -> Any:
    """The constructor refuses a segment of queries without keys, as left padding makes. The flash kernels take it."""
    causal = kinds.BlockDiagonalMask.from_seqlens(kv_lens).make_causal_from_bottomright()
    causal.q_seqinfo = blocks.q_seqinfo
    return causal


def _request_flags(case: attnbench.Case, window: tuple[int | None, int | None] | None) -> Iterator[Any]:
    blocks = kinds.BlockDiagonalMask.from_seqlens(case.q_lens, case.kv_lens)
    if window == (None, None):
        yield blocks
    elif window == (None, 0):
        yield blocks.make_causal_from_bottomright()
    elif window and window[0] is not None and window[1] == 0:
        yield blocks.make_local_attention_from_bottomright(window[0] + 1)
