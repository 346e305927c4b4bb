"""flash-attn-4's Blackwell kernel for latent attention (MLA), on all keys or on selected ones."""

from collections.abc import Callable
from typing import Any

import torch

import attnbench

_GATHERED = 128  # it gathers this many keys at a time


def latent(case: attnbench.Case, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the dense or the variable-length function. The columns that k shares with v meet q's in `qv`."""
    shared = case.value_dim

    def call(q: Any, k: Any, v: Any, indices: Any = None, **options: Any) -> Any:
        if indices is not None:
            spare = -case.top_k % _GATHERED
            indices = torch.nn.functional.pad(indices, (0, spare), value=-1) if spare else indices
            options["gather_kv_indices"] = indices.reshape(*q.shape[:-2], -1)
        if case.head_dim == shared:  # it recognises this form by k being v
            out, lse = function(q, v, v, **options)
        else:
            out, lse = function(q[..., shared:], k[..., shared:], v, qv=q[..., :shared], **options)
        return out, lse.mT if case.lse else None  # here the heads come last

    return call
