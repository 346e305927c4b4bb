"""Masks as torch tensors, built once for a case."""

from collections.abc import Callable
from typing import Any

from attnbench.kit.dense import alibi_bias, dense_mask
from attnbench.kit.masks import band, key_ranges, segments
from attnbench.problem.case import Case
from attnbench.runtime.authoring import device, note

_MOST_UNCOMPILED = 2**26  # elements of a mask
# Inductor then calls PyTorch's sort. Its own takes minutes to compile for 128 by 128 blocks.
_WITHOUT_FUSED_SORT: dict[str, Any] = {"triton.persistent_reductions": False}


def int32(values: Any) -> Any:
    """Returns a list or a NumPy array as an int32 torch tensor of the same shape, on the case's device."""
    import torch

    return torch.tensor(values, dtype=torch.int32, device=device())


def additive_mask(case: Case, masked: bool) -> Callable[[Any], Any]:
    """Returns a function from a call's `bias`, or None, to the tensor that a kernel must add to its scores, or None.

    With `masked`, that includes the case's ALiBi, and -inf for hidden keys. Pass False if flags serve both.
    The tensor has the case's dtype, broadcasts to (batch, heads, seq, kv_seq), and its rows are aligned to 16 bytes.
    The part that does not depend on `bias` is made once, whereas a boolean mask would be converted on every call.
    """
    import torch

    fixed = None
    if masked:
        seen, dtype = dense_mask(case), getattr(torch, case.dtype)
        if case.mask.kind == "padding":
            seen = seen[:, :, :1]  # the same for all queries
        alibi = alibi_bias(case).to(dtype) if case.alibi else seen.new_zeros((), dtype=dtype)
        fixed = _aligned(torch.where(seen, alibi, -torch.inf))
    return lambda bias: fixed if bias is None else _aligned(bias if fixed is None else bias + fixed)


def _aligned(x: Any) -> Any:
    """Kernels read rows that start at multiples of 16 bytes."""
    import torch

    keys = x.shape[-1]
    return x if keys % 8 == 0 and x.is_contiguous() else torch.nn.functional.pad(x, (0, -keys % 8))[..., :keys]


def block_mask(case: Case, block_q: int, block_kv: int) -> Any:
    """Returns FlexAttention's `BlockMask` for a case without requests, in blocks of `block_q` by `block_kv`."""
    batch, heads = case.batch if case.mask.per_batch else 1, case.heads if case.mask.per_head else 1
    return make_block_mask(_mask_mod(case), (batch, heads, case.seq, case.kv_seq), (block_q, block_kv))


def make_block_mask(visible: Callable[..., Any], shape: tuple[int, int, int, int], block: tuple[int, int]) -> Any:
    """Returns a `BlockMask` for `visible(b, h, q_idx, kv_idx)`, without ever holding a large mask whole.

    `shape` is (batch or 1, heads or 1, seq, kv_seq), and `block` is (queries, keys).
    """
    import torch
    from torch.nn.attention.flex_attention import create_block_mask  # it takes seconds, and few cases need it

    note(mask_path="block")
    # Uncompiled, it holds the whole mask, in whole blocks, at 8 bytes an element.
    is_large = shape[0] * shape[1] * max(shape[2], block[0]) * shape[3] > _MOST_UNCOMPILED
    create: Any = create_block_mask
    if is_large:
        create = torch.compile(create, dynamic=False, options=_WITHOUT_FUSED_SORT)
    return create(visible, *shape, device(), block)


def _mask_mod(case: Case) -> Callable[..., Any]:
    mask = case.mask
    if mask.same_as("causal"):
        return lambda b, h, i, j: j <= mask.position(i)
    if mask.kind == "documents" and (cut := segments(case)):  # a look-up beats arithmetic on every length
        starts, ends = (int32(keys[: case.seq]) for keys in key_ranges(case, cut))
        return lambda b, h, i, j: (j >= starts[i]) & (j <= mask.position(i) if cut.causal else j < ends[i])
    return lambda b, h, i, j: mask.visible(b, h, i, j)


def marking_empty_rows(case: Case, run: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `run` so that the log-sum-exp of a query that sees no key is -inf, or its sink.

    Kernels put 0 or +inf there. The log-sum-exp is (batch, heads, seq). If the case has none, or has no such query,
    this returns `run` itself.
    """
    import torch

    if not case.lse or (case.packed and band(case)) or not (empty := _empty_rows(case)).any():
        return run

    def run_and_mark(q: Any, k: Any, v: Any, **keywords: Any) -> tuple[Any, Any]:
        out, lse = run(q, k, v, **keywords)
        return out, torch.where(empty, keywords["sinks"][:, None] if case.sinks else -torch.inf, lse)

    return run_and_mark


def _empty_rows(case: Case) -> Any:
    import torch

    if cut := segments(case):
        return (int32(cut.kv_lens) == 0).repeat_interleave(int32(cut.q_lens)).view(case.batch, 1, case.seq)
    # Under these masks a row sees some key if it sees the one nearest to it.
    if band(case) or case.mask.same_as("causal-top-left"):
        i = torch.arange(case.seq, device=device())
        nearest = case.mask.position(i).clamp(min=0) if band(case) else i * 0
        return ~case.mask.visible(i * 0, i * 0, i, nearest)
    return ~dense_mask(case).any(-1)
