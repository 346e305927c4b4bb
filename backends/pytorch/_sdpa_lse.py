"""SDPA drops the log-sum-exp. The operators behind it return it, and ring attention calls those."""

from collections.abc import Callable
from typing import Any

import torch

import attnbench

aten = torch.ops.aten


def with_lse(case: attnbench.Case, kernel: str, is_causal: bool) -> Callable[..., Any]:
    scale, p = case.scale, case.dropout

    def flash_on_cpu(q: Any, k: Any, v: Any, mask: Any) -> Any:
        return aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, p, is_causal, attn_mask=mask, scale=scale)

    def flash(q: Any, k: Any, v: Any, mask: Any) -> Any:  # its flag is bottom-right, and its only mask
        return aten._scaled_dot_product_flash_attention(q, k, v, p, is_causal or mask is not None, scale=scale)[:2]

    def efficient(q: Any, k: Any, v: Any, mask: Any) -> Any:
        inputs, no_lengths = [x.transpose(1, 2) for x in (q, k, v)], [None] * 4
        full = mask.expand(case.batch, case.heads, case.seq, -1) if type(mask) is torch.Tensor else None
        alignment = 2 if full is None and mask is not None else int(is_causal)
        out, lse, *_ = aten._efficient_attention_forward(*inputs, full, *no_lengths, p, alignment, True, scale=scale)
        return out.transpose(1, 2), lse[..., : case.seq]  # it pads the rows

    def cudnn(q: Any, k: Any, v: Any, mask: Any) -> Any:
        out, lse, *_ = aten._scaled_dot_product_cudnn_attention(q, k, v, mask, True, p, is_causal, scale=scale)
        return out, lse.flatten(2)

    if kernel == "math":
        raise attnbench.Unsupported("library limit: its math kernel returns no log-sum-exp")
    if attnbench.device() == "cpu":
        return flash_on_cpu
    return {"flash": flash, "efficient": efficient, "cudnn": cudnn}[kernel]
