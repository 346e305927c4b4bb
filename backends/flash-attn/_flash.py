"""What the versions of flash-attn share."""

import functools
from collections.abc import Callable
from typing import Any

import attnbench
from attnbench.kit import (
    NO_SUCH_MASK,
    Segments,
    band,
    int32,
    marking_empty_rows,
    offsets,
    on_packed_tokens,
    page_table,
    require_band,
    segments,
    selecting_outputs,
    varlen_arguments,
)

Kernel = Callable[..., Any]


def attention(case: attnbench.Case, dense: Kernel, varlen: Kernel, no_bound: int | None, **options: Any) -> Kernel:
    """Windows go to the library's plain function. Requests, documents and padding go to its variable-length one."""
    attnbench.note(mask_path="native")
    if case.packed:
        sizes = varlen_arguments(Segments(list(case.q_lens), list(case.kv_lens), causal=False), case.lse)
        run = on_packed_tokens(case, functools.partial(varlen, **flags(case, no_bound), **sizes, **options))
    elif band(case):
        run = selecting_outputs(case, functools.partial(dense, **flags(case, no_bound), **options))
    elif cut := segments(case):
        run = on_packed_tokens(case, functools.partial(varlen, causal=cut.causal, **varlen_arguments(cut), **options))
    else:
        raise attnbench.Unsupported(NO_SUCH_MASK)
    return marking_empty_rows(case, run)


def flags(case: attnbench.Case, no_bound: int | None) -> dict[str, Any]:
    sides = require_band(case)
    return {"causal": sides[1] == 0, "window_size": tuple(no_bound if side is None else side for side in sides)}


def pages(case: attnbench.Case) -> tuple[Any, Any, dict[str, Any]]:
    """The page table, each request's keys, and the arguments that say where its queries lie."""
    queries = {"cu_seqlens_q": int32(offsets(case.q_lens)), "max_seqlen_q": case.seq}
    return int32(page_table(case)), int32(case.kv_lens), queries
