"""My attention kernel for a paged cache, in PyTorch."""

# /// script
# dependencies = ["torch"]
# ///

from typing import Any

import torch

import attnbench

FRAMEWORK = "torch"
LAYOUT = "BSHD"  # q is (1, all queries, heads, dim), and k and v are (pages, page_size, kv_heads, dim)
FEATURES = ("ragged", "paged", "fp8_kv", "latent", "scale", "value_dim")


def prepare(case: attnbench.Case) -> attnbench.Kernel:
    """Not timed. Raise attnbench.Unsupported("why") for a case that your kernel cannot do."""
    if not case.page_size:
        raise attnbench.Unsupported("it needs a paged cache; pass --page-size")
    device = attnbench.device()
    steps: list[Any] = []

    def store(k: Any, v: Any) -> tuple[Any, Any]:
        """Not timed. Put the cache into your kernel's own format: here, heads first."""
        return k.permute(2, 0, 1, 3).contiguous(), v.permute(2, 0, 1, 3).contiguous()

    def plan() -> None:
        """Timed separately, as plan_ms. Put here the work that depends only on the lengths, which all layers share."""
        steps.clear()
        for mask, pages in zip(case.mask.requests, case.page_table, strict=True):
            i, j = torch.arange(mask.seq, device=device)[:, None], torch.arange(mask.kv_seq, device=device)
            heads = torch.arange(case.heads, device=device)[:, None, None]
            steps.append((torch.tensor(pages, device=device), mask.kv_seq, ~mask.visible(i * 0, heads, i, j)))

    def run(q: Any, k: Any, v: Any) -> Any:
        """Timed. Replace this with your kernel."""
        results = []
        for queries, (pages, length, hidden) in zip(q[0].split(case.q_lens), steps, strict=True):
            keys, values = (
                x[:, pages].flatten(1, 2)[:, :length].float().repeat_interleave(case.group, 0) for x in (k, v)
            )
            scores = queries.transpose(0, 1).float() @ keys.transpose(1, 2) * (case.scale * case.k_scale)
            weights = scores.masked_fill(hidden, torch.finfo(scores.dtype).min).softmax(-1).masked_fill(hidden, 0)
            results.append((weights @ values * case.v_scale).transpose(0, 1))
        return torch.cat(results)[None].to(q.dtype)

    return attnbench.Kernel(run, store=store, plan=plan)
