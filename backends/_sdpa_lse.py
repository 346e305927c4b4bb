"""SDPA drops the log-sum-exp. The operators behind it return it, and ring attention calls those."""

from collections.abc import Callable
from typing import Any

import torch

import attnbench

aten = torch.ops.aten


def with_lse(case: attnbench.Case, kernel: str, mask: Any, is_causal: bool) -> Callable[..., Any]:
    bias = mask if type(mask) is torch.Tensor else None
    lower_right, scale = mask is not bias, case.scale

    def flash_on_cpu(q: Any, k: Any, v: Any) -> Any:
        return aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, is_causal, attn_mask=bias, scale=scale)

    def flash(q: Any, k: Any, v: Any) -> Any:  # this operator's flag is bottom-right
        return aten._scaled_dot_product_flash_attention(q, k, v, 0.0, is_causal or lower_right, scale=scale)[:2]

    def efficient(q: Any, k: Any, v: Any) -> Any:
        inputs, no_lengths = [x.transpose(1, 2) for x in (q, k, v)], [None] * 4
        full = None if bias is None else bias.expand(case.batch, case.heads, case.seq, -1)
        alignment = 2 if lower_right else int(is_causal)
        out, lse, *_ = aten._efficient_attention_forward(*inputs, full, *no_lengths, 0.0, alignment, True, scale=scale)
        return out.transpose(1, 2), lse[..., : case.seq]  # it pads the rows

    def cudnn(q: Any, k: Any, v: Any) -> Any:
        out, lse, *_ = aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, 0.0, is_causal, scale=scale)
        return out, lse.flatten(2)

    if kernel == "math":
        raise attnbench.Unsupported("library limit: its math kernel returns no log-sum-exp")
    if attnbench.device() == "cpu":
        return flash_on_cpu
    return {"flash": flash, "efficient": efficient, "cudnn": cudnn}[kernel]
