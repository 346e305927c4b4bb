"""Softmax attention in plain PyTorch. This is what every backend must compute.

The harness never runs it, since it holds the whole score matrix. Tests hold the tiled reference to it, and take its
gradients by autograd. `stop_gradient` is left out here, since it changes no value.
"""

from typing import Any

import torch

from attnbench.operators.softmax.case import SoftmaxCase


def attention(
    case: SoftmaxCase, q: Any, k: Any, v: Any, bias: Any = 0, sinks: Any = None, indices: Any = None
) -> tuple[Any, Any]:
    """Returns the result and each row's log-sum-exp.

    q is (batch, heads, seq, head_dim), k is (batch, kv_heads, kv_seq, head_dim), and v has value_dim columns. A bias
    broadcasts to the scores, and sinks are (1, heads, 1, 1). Requests lie end to end, and the mask keeps them apart.
    """
    k, v = (x.repeat_interleave(case.group, 1) for x in (k, v))
    b, h, i, j = torch.meshgrid(*map(torch.arange, (*q.shape[:3], k.shape[2])), indexing="ij")

    scores = q @ k.mT * case.scale
    if case.score_mod:
        scores = case.score_mod.on_tensors(scores, b, h, *case.mask._within_request(i, j))
    if case.softcap:
        scores = case.softcap * torch.tanh(scores / case.softcap)
    if case.alibi:
        scores = scores - q.new_tensor(case.alibi_slopes)[h] * (case.mask.position(i) - j).abs()
    scores = (scores + bias).masked_fill(~case.mask.visible(b, h, i, j), -torch.inf)
    if case.top_k:  # indices are (batch, 1, seq, top_k), or (batch, heads, blocks of queries, top_k)
        size, (_, own_j) = case.top_k_block or 1, case.mask._within_request(i, j)
        lists = indices[b, h % indices.shape[1], i // size]
        scores = scores.masked_fill(~(lists == (own_j // size)[..., None]).any(-1), -torch.inf)

    # A sink is one more logit in each row, which has no value. A row that sees nothing gives zeros.
    logits = scores if sinks is None else torch.cat([scores, sinks.expand(*scores.shape[:3], 1)], -1)
    is_empty = logits.isneginf().all(-1, keepdim=True)
    weights = logits.masked_fill(is_empty, 0).softmax(-1).masked_fill(is_empty, 0)
    return weights[..., : k.shape[2]] @ v, logits.logsumexp(-1)
