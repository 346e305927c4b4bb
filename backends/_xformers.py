"""What the xformers backends share."""

import contextlib
import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import attnbench

# The wheel is linked against CUDA 12, and finds that runtime only if it is on the library path or already loaded.
for folder in sys.path:
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(Path(folder, "nvidia/cuda_runtime/lib/libcudart.so.12")))

import xformers  # noqa: E402
from xformers.ops import fmha  # noqa: E402

if not xformers._cpp_lib._built_with_cuda:  # it has only warned, and would refuse every op
    raise ImportError(f"xformers could not load its CUDA extension: {xformers._cpp_lib._cpp_library_load_exception!r}")


def attention(case: attnbench.Case, family: str) -> Callable[..., Any]:
    """Pinned to the forward and backward ops of `fmha.flash` or `fmha.cutlass`."""
    ops = getattr(fmha, family).FwOp, getattr(fmha, family).BwOp
    attnbench.note(detail=ops[0].NAME)
    bias, scale, group = _bias(case, ops[: 1 + case.needs_gradients]), case.scale, case.group

    def run(q: Any, k: Any, v: Any) -> Any:
        return fmha.memory_efficient_attention(q, k, v, bias, scale=scale, op=ops)

    def run_broadcast(q: Any, k: Any, v: Any) -> Any:
        k, v = (x.unsqueeze(3).expand(-1, -1, -1, group, -1) for x in (k, v))
        return run(q.unflatten(2, (-1, group)), k, v).flatten(2, 3)

    def run_repeated(q: Any, k: Any, v: Any) -> Any:
        return run(q, k.repeat_interleave(group, 2), v.repeat_interleave(group, 2))

    if group == 1:
        return run
    if case.needs_gradients or isinstance(bias, torch.Tensor):  # the backward ops take no broadcast heads
        attnbench.note(detail="K/V repeated")
        return run_repeated
    return run_broadcast


def _bias(case: attnbench.Case, ops: tuple[Any, ...]) -> Any:
    mask, kinds = case.mask, fmha.attn_bias
    flags = []
    if mask.same_as("none"):
        flags = [None]
    elif mask.same_as("causal-top-left"):
        flags = [kinds.LowerTriangularMask()]
    elif mask == "causal" and case.seq < case.kv_seq:
        flags = [kinds.LowerTriangularFromBottomRightMask()]
    elif mask.kind == "window" and case.seq <= case.kv_seq:
        flags = [kinds.LowerTriangularFromBottomRightLocalAttentionMask(mask.window)]
    if flags and not case.alibi and all(type(flags[0]) in op.SUPPORTED_ATTN_BIAS_TYPES for op in ops):
        attnbench.note(mask_path="native")
        return flags[0]
    if any(torch.Tensor not in op.SUPPORTED_ATTN_BIAS_TYPES for op in ops):
        raise attnbench.Unsupported("it has no flag for this mask at these lengths, and takes no dense one")
    dense = torch.where(attnbench.dense_mask(case), attnbench.alibi_bias(case) if case.alibi else 0.0, -torch.inf)
    aligned = torch.nn.functional.pad(dense.to(getattr(torch, case.dtype)), (0, -case.kv_seq % 8))  # rows of 16 bytes
    return aligned[..., : case.kv_seq].expand(case.batch, case.heads, -1, -1)
