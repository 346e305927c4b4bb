"""Selected keys as a paged batch whose page table each call rewrites, which is how FlashInfer's sparse wrappers work.

The mask decides how many keys a query selects, so one plan serves all calls.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

import attnbench
from _flashinfer import PagedBatch, paged
from attnbench.kit import int32, selected_rows, selection_counts


def by_token(case: attnbench.Case, kernel: str) -> attnbench.Kernel:
    """Each query is a decoding request, and each of its keys a page."""
    counts = selection_counts(case)
    if counts is None or not counts.all():
        raise attnbench.Unsupported("plugin limit: it counts selected keys only under a band with no empty row")
    rows_of, real = selected_rows(case), int32(np.flatnonzero(np.arange(case.top_k) < counts[:, None]))
    pages = torch.zeros_like(real)
    flat = paged(case, kernel, PagedBatch([1] * len(counts), counts.tolist(), pages, 1, case.heads, case.kv_heads))

    def run(q: Any, k: Any, v: Any, indices: Any, **keywords: Any) -> Any:
        torch.index_select(rows_of(indices).flatten(), 0, real, out=pages).clamp_(min=0)  # a warm-up may have -1 here
        return flat.run(q, k, v, **keywords)

    return dataclasses.replace(flat, run=run)


def by_block(case: attnbench.Case, kernel: str) -> attnbench.Kernel:
    """Each head's block of queries is a request with one head, and each head's block of keys a page. In BSHD."""
    size, heads, kv_heads = case.top_k_block, case.heads, case.kv_heads
    if not case.mask.same_as("none") or case.kv_seq % size:
        raise attnbench.Unsupported("plugin limit: it builds no custom mask, which a partly visible block needs")
    if case.sinks or case.latent or case.value_dim != case.head_dim:
        raise attnbench.Unsupported("library limit: its block-sparse attention supports no sinks or separate value dim")
    count = min(case.top_k, case.kv_seq // size)
    q_lens = [min(size, case.seq - start) for start in range(0, case.seq, size)] * (case.batch * heads)
    pages = int32(np.zeros((case.batch, heads, case.query_blocks, count)))
    flat = paged(case, kernel, PagedBatch(q_lens, [count * size] * len(q_lens), pages.flatten(), size, 1, 1))
    firsts = np.arange(case.batch)[:, None] * case.kv_seq * kv_heads + np.arange(heads) // case.group
    first_pages = int32(firsts[..., None, None])

    def pool(x: Any) -> Any:
        """A view in which a page starts at every token of every head, so that K and V need no copy."""
        shape = ((case.batch * case.kv_seq - size + 1) * kv_heads, size, 1, case.head_dim)
        return x.contiguous().as_strided(shape, (case.head_dim, kv_heads * case.head_dim, case.head_dim, 1))

    def run(q: Any, k: Any, v: Any, indices: Any) -> Any:
        torch.add(first_pages, indices[..., :count], alpha=size * kv_heads, out=pages)
        result = flat.run(q.transpose(1, 2).contiguous().view(-1, 1, case.head_dim), pool(k), pool(v))
        out = (result[0] if case.lse else result).view(case.batch, heads, case.seq, -1).transpose(1, 2)
        return (out, result[1].view(case.batch, heads, -1) * math.log(2)) if case.lse else out

    attnbench.note(mask_path="block")
    return dataclasses.replace(flat, run=run)
