"""Ragged and paged batches through JAX's private interface to cuDNN."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax._src.cudnn.fused_attention_stablehlo import MaskType, dot_product_attention, paged_attention

import attnbench
from attnbench.kit import offsets, page_table, require_band


def requests(case: attnbench.Case) -> attnbench.Kernel | Callable[..., Any]:
    left, right = require_band(case)
    attnbench.note(detail="JAX's private interface")
    options = {
        "scale": case.scale,
        "mask_type": MaskType.PADDING_CAUSAL if right == 0 else MaskType.PADDING,
        "sliding_window_length": None if left is None else left + 1,
        "return_residual": case.lse,
    }
    return _paged(case, options) if case.page_size else _ragged(case, options)


def _ragged(case: attnbench.Case, options: dict[str, Any]) -> Callable[..., Any]:
    lens = [jnp.array([row], jnp.int32) for row in (case.q_lens, case.kv_lens)]
    starts = [jnp.array([[*offsets(row)[:-1], -1]], jnp.int32) for row in (case.q_lens, case.kv_lens)]

    def run(q: Any, k: Any, v: Any) -> Any:
        result = dot_product_attention(q, k, v, None, None, *lens, *starts, **options)
        return (result[0], _joined(case, result[1])) if case.lse else result

    return run


def _paged(case: attnbench.Case, options: dict[str, Any]) -> attnbench.Kernel:
    table = jnp.asarray(page_table(case, -(-case.page_count // case.batch)))[:, None, :, None]
    lens = [jnp.array(row, jnp.int32) for row in (case.q_lens, case.kv_lens)]

    def store(k: Any, v: Any) -> tuple[Any, Any]:
        """It wants as many pages as the table has entries."""
        k, v = (jnp.pad(x, [(0, table.size - len(x)), (0, 0), (0, 0), (0, 0)]) for x in (k, v))
        return k, v

    def run(q: Any, k: Any, v: Any) -> Any:
        result = paged_attention(q.reshape(case.batch, case.seq, *q.shape[2:]), k, v, *lens, table, table, **options)
        return (result[0].reshape(q.shape), _joined(case, result[1])) if case.lse else result.reshape(q.shape)

    return attnbench.Kernel(run, store=store)


def _joined(case: attnbench.Case, lse: Any) -> Any:
    """Each request's is padded to a common length."""
    lse = lse.reshape(case.batch, case.heads, -1)
    return jnp.concatenate([lse[n, :, :length] for n, length in enumerate(case.q_lens)], -1)[None]
