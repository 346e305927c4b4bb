"""Calling a variable-length kernel that has FlashAttention's interface, from a PyTorch plugin in BSHD."""

from collections.abc import Callable
from typing import Any

from attnbench.kit.masks import Segments, offsets
from attnbench.kit.torch_masks import int32
from attnbench.problem.case import Case
from attnbench.runtime.authoring import note


def varlen_arguments(cut: Segments, with_lse: bool = False) -> dict[str, Any]:
    """Returns `cu_seqlens_q`, `cu_seqlens_k`, `max_seqlen_q` and `max_seqlen_k`.

    The first two are int32 tensors of shape (segments + 1,).
    `max_seqlen_q` is at least 2 if `with_lse` is true or a segment has no queries. Told that it is 1, FlashAttention 2
    takes every segment to have one query, and returns the log-sum-exp of GQA heads in another order.
    """
    return {
        "cu_seqlens_q": int32(offsets(cut.q_lens)),
        "cu_seqlens_k": int32(offsets(cut.kv_lens)),
        "max_seqlen_q": max(*cut.q_lens, 2 if with_lse or 0 in cut.q_lens else 1),
        "max_seqlen_k": max(cut.kv_lens),
    }


def selecting_outputs(case: Case, call: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a kernel that returns `out` or `(out, lse, ...)`, so that it returns just what the case asks for."""

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        result = call(q, k, v, **keywords)
        return result[:2] if case.lse else result[0] if isinstance(result, tuple) else result

    return run


def on_packed_tokens(case: Case, varlen: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a kernel on (tokens, heads, dim), so that it takes and returns (batch, seq, heads, dim).

    The kernel's log-sum-exp is (heads, tokens). A paged KV cache is passed as it is. The inputs are copied only if
    their strides do not let the batch and sequence axes merge.
    """
    call = selecting_outputs(case, varlen)

    def run(q: Any, k: Any, v: Any, **keywords: Any) -> Any:
        k, v = (x if case.page_size else x.flatten(0, 1) for x in (k, v))
        result, shape = call(q.flatten(0, 1), k, v, **keywords), q.shape[:2]
        if case.lse:
            return result[0].unflatten(0, shape), result[1].unflatten(1, shape).transpose(0, 1)
        return result.unflatten(0, shape)

    note(detail="variable-length")
    return run
