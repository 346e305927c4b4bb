"""Decoding from a paged cache with Pallas's `paged_attention`."""

from typing import Any

import jax.numpy as jnp
from jax.experimental.pallas.ops.gpu.paged_attention import paged_attention

import attnbench
from attnbench.kit import page_table

_SPLITS = 16  # the library's own number


def paged(case: attnbench.Case, block_k: int) -> attnbench.Kernel:
    if case.seq > 1 or case.lse or not case.mask.same_as("none"):
        raise attnbench.Unsupported("library limit: its paged kernel takes one query, with no window or log-sum-exp")
    attnbench.note(detail="paged_attention, q pre-scaled")
    pages = max(1, block_k // case.page_size)
    whole = _SPLITS * pages  # the table's width must be a multiple of this
    table = jnp.asarray(page_table(case, -(-case.kv_seq // (case.page_size * whole)) * whole))
    lengths = jnp.array(case.kv_lens, jnp.int32)
    options = {"pages_per_compute_block": pages, "k_splits": _SPLITS, "attn_logits_soft_cap": case.softcap}

    def store(k: Any, v: Any) -> tuple[Any, Any]:
        """Heads first. Its FP8 has a scale for each token and head."""
        k, v = (x.transpose(2, 0, 1, 3) for x in (k, v))
        scales = [
            jnp.full(k.shape[:3], by, jnp.float32) if case.kv_dtype else None for by in (case.k_scale, case.v_scale)
        ]
        return (k, scales[0]), (v, scales[1])

    def run(q: Any, k: Any, v: Any) -> Any:
        scaled = (q[0].astype(jnp.float32) * case.scale).astype(q.dtype)  # it has no scale of its own
        interpret = attnbench.device() == "cpu"
        return paged_attention(scaled, k[0], v[0], table, lengths, k[1], v[1], interpret=interpret, **options)[None]

    return attnbench.Kernel(run, store=store)
