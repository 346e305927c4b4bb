"""Linear attention in plain PyTorch, one token at a time. This is what every backend must compute.

The harness never runs it, since it is slow. Tests hold the chunked reference to it, and take its gradients by autograd.
"""

from typing import Any

import torch


def attention(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any, scale: float) -> tuple[Any, Any]:
    """Returns the result and the final state of a dense batch. Each request of a ragged batch is a batch of one.

    q and k are (batch, qk_heads, seq, head_dim), and v is (batch, heads, seq, value_dim). g is the logarithm of the
    decay: (batch, heads, seq, head_dim) for kda, and otherwise (batch, heads, seq, 1). beta is (batch, heads, seq, 1),
    and None for simple-gla. The state is (batch, heads, head_dim, value_dim), and zero if the case has none.
    """
    q, k = (x.repeat_interleave(v.shape[1] // x.shape[1], 1) for x in (q, k))
    out = []
    for t in range(v.shape[2]):
        query, key, value = q[:, :, t, :, None], k[:, :, t, :, None], v[:, :, t]
        state = g[:, :, t, :, None].exp() * state
        if beta is not None:  # the delta rule writes only what the state does not yet hold for this key
            value = beta[:, :, t] * (value - (state * key).sum(2))
        state = state + key * value[:, :, None]
        out.append(scale * (state * query).sum(2))
    return torch.stack(out, 2), state
