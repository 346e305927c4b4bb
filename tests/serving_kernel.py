"""Attention on a batch of requests as a plugin gets them, in BSHD, written from the contract alone."""

import itertools

import torch

FP8 = torch.float8_e4m3fn


def slots_read(case, r, bug):
    """Of the pool, or of packed K and V."""
    length, size, count = case.kv_lens[r], case.page_size, len(case.kv_lens)
    if bug == "neighbour's length":
        length = min(length, case.kv_lens[(r + 1) % count])
    if not size:
        start = sum(case.kv_lens[:r])
        first = {"sees earlier requests": 0, "one key early": max(0, start - 1)}.get(bug, start)
        return list(range(first, start + length))
    pages, before = case.page_table[r], sum(map(len, case.page_table[:r]))
    pages = {
        "table ignored": range(before, before + len(pages)),
        "pages follow the first": range(pages[0], pages[0] + len(pages)),
        "page off by one": [page - 1 for page in pages],
        "first page is 0": [0, *pages[1:]],
    }.get(bug, pages)
    slots = [page % case.page_count * size + n for page in pages for n in range(size)]
    return slots if bug == "last page whole" else slots[:length]


def attention(case, q, k, v, sinks=None, bug=None, splits=1, p_scale=1):
    """In float32, with the weights rounded as a fused kernel rounds them. Returns the result and the log-sum-exp."""
    k_scale, v_scale = case.k_scale, case.v_scale
    k_scale, v_scale = {
        "k_scale ignored": (1, v_scale),
        "v_scale ignored": (k_scale, 1),
        "scales swapped": (v_scale, k_scale),
    }.get(bug, (k_scale, v_scale))
    low = FP8 if case.dtype == "fp8" else q.dtype
    dtype = torch.bfloat16 if case.dtype == "fp8" else q.dtype
    q, k, v = (x.float().flatten(0, 1) for x in (q, k, v))
    outs, lses = [], []
    for r, (start, end) in enumerate(itertools.pairwise([0, *itertools.accumulate(case.q_lens)])):
        keys, values = (x[slots_read(case, r, bug)].repeat_interleave(case.group, 1).transpose(0, 1) for x in (k, v))
        scores = q[start:end].transpose(0, 1) @ keys.transpose(1, 2) * (case.scale * case.q_scale * k_scale)
        scores = torch.tanh(scores / case.softcap) * case.softcap if case.softcap else scores
        offset = 0 if bug == "top-left" else keys.shape[1] - (end - start)
        behind = torch.arange(end - start)[:, None] + offset - torch.arange(keys.shape[1])
        scores = scores - torch.tensor(case.alibi_slopes)[:, None, None] * behind.abs() * case.alibi
        if case.mask != "none":
            window = case.mask.window + (bug == "wide window") if case.mask.kind == "window" else keys.shape[1]
            scores = scores.masked_fill((behind < 0) | (behind >= window), -torch.inf)
        parts = [
            _part(s, x, low, p_scale) for s, x in zip(scores.chunk(splits, 2), values.chunk(splits, 1), strict=True)
        ]
        lse = torch.stack([lse for _, lse in parts]).logsumexp(0)
        lse = lse if sinks is None else torch.logaddexp(lse, sinks[:, None])
        outs.append(sum(out * (own - lse).exp().nan_to_num()[..., None] for out, own in parts) * v_scale)
        lses.append(lse)
    return torch.cat(outs, 1).transpose(0, 1)[None].to(dtype), torch.cat(lses, 1)[None]


def _part(scores, values, low, p_scale):
    top = scores.amax(-1, keepdim=True).clamp(min=-1e30)
    weights = (scores - top).exp()
    total = weights.sum(-1, keepdim=True)
    out = (weights * p_scale).to(low).float() @ values / p_scale / total
    return out.nan_to_num(), (top + total.log())[..., 0]
