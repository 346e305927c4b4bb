"""Plain attention in PyTorch: the whole score matrix, in the inputs' dtype."""

# /// script
# dependencies = ["torch"]
# ///

from collections.abc import Callable
from typing import Any, Literal

import torch

import attnbench
from _torch_sinks import with_sinks
from attnbench.kit import as_dense_batches, modified_scores, selection_mask

FRAMEWORK = "torch"
LAYOUT = "BHSD"
FEATURES = (
    "scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient", "bias", "bias_gradient", "sinks",
    "ragged", "paged", "latent", "fp8_kv", "fp8", "score_mod", "top_k", "top_k_block", "dropout",
)  # fmt: skip
INSTALL = "pip install torch"


@as_dense_batches(FRAMEWORK, LAYOUT, pad=False)
@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(
    case: attnbench.Case, compile: Literal["off", "default", "max-autotune-no-cudagraphs"] = "off"
) -> Callable[..., Any]:
    group, scale, softcap, with_lse = case.group, case.scale, case.softcap, case.lse
    alibi = attnbench.alibi_bias(case).to(getattr(torch, case.dtype)) if case.alibi else None
    hidden = None if case.mask.same_as("none") else ~attnbench.dense_mask(case)
    has_empty_rows = bool(case.score_mod or case.top_k or (hidden is not None and hidden.all(-1).any()))

    def run(q: Any, k: Any, v: Any, bias: Any = None, sinks: Any = None, indices: Any = None) -> Any:
        if group > 1:
            k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
        scores = (q * scale) @ k.transpose(2, 3)  # unscaled, they could overflow float16
        if case.score_mod:
            scores = modified_scores(case, scores.float())
        if softcap:
            scores = torch.tanh(scores / softcap) * softcap
        for term in (alibi, bias):
            scores = scores if term is None else scores + term
        if hidden is not None:
            scores = scores.masked_fill(hidden, -torch.inf)
        if indices is not None:
            scores = scores.masked_fill(~selection_mask(case, indices), -torch.inf)
        empty = None
        if has_empty_rows:  # a softmax over nothing is NaN: let those rows see everything, and blank them afterwards
            empty = scores.isneginf().all(-1, keepdim=True)
            scores = scores.masked_fill(empty, 0)
        weights = scores.softmax(-1).to(v.dtype)
        out = (torch.nn.functional.dropout(weights, case.dropout) if case.dropout else weights) @ v
        out = out if empty is None else out.masked_fill(empty, 0)
        if not with_lse and sinks is None:
            return out
        lse = scores.float().logsumexp(-1)
        lse = lse if empty is None else lse.masked_fill(empty[..., 0], -torch.inf)
        if sinks is not None:
            out, lse = with_sinks(out, lse, sinks)
        return (out, lse) if with_lse else out

    return run if compile == "off" else torch.compile(run, mode=compile, dynamic=False, fullgraph=True)
