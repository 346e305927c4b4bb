"""What the backends with flash-attn's interface share."""

import functools
from collections.abc import Callable
from typing import Any

import attnbench
from _masks import NO_SUCH_MASK, Segments, band, offsets, segments
from _torch_masks import int32, marking_empty_rows

Kernel = Callable[..., Any]


def attention(case: attnbench.Case, dense: Kernel, varlen: Kernel, no_bound: int | None, **options: Any) -> Kernel:
    """Windows go to the library's plain function, and documents and padding to its variable-length one."""
    attnbench.note(mask_path="native")
    if window := band(case):
        size = tuple(no_bound if side is None else side for side in window)
        run = outputs(case, functools.partial(dense, causal=window[1] == 0, window_size=size, **options))
    elif cut := segments(case):
        run = packed(case, functools.partial(varlen, causal=cut.causal, **lengths(cut), **options))
    else:
        raise attnbench.Unsupported(NO_SUCH_MASK)
    return marking_empty_rows(case, run)


def lengths(cut: Segments) -> dict[str, Any]:
    return {
        "cu_seqlens_q": int32(offsets(cut.q_lens)),
        "cu_seqlens_k": int32(offsets(cut.kv_lens)),
        # Told that the longest is 1, FlashAttention 2 takes every segment to have one query.
        "max_seqlen_q": max(*cut.q_lens, 2 if 0 in cut.q_lens else 1),
        "max_seqlen_k": max(cut.kv_lens),
    }


def outputs(case: attnbench.Case, call: Kernel) -> Kernel:
    """Of all that the call returns, the result, and the log-sum-exp if the case has it."""

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        result = call(q, k, v, **keywords)
        return result[:2] if case.lse else result[0] if isinstance(result, tuple) else result

    return run


def packed(case: attnbench.Case, varlen: Kernel) -> Kernel:
    """With the batch's tokens end to end, which is a view of contiguous inputs."""
    call, shape = outputs(case, varlen), (case.batch, case.seq)

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        result = call(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), **keywords)
        if case.lse:
            return result[0].unflatten(0, shape), result[1].unflatten(1, shape).transpose(0, 1)
        return result.unflatten(0, shape)

    attnbench.note(detail="variable-length")
    return run
