"""Attention with an online softmax, which visits the keys one tile at a time."""

from typing import Any

import numpy as np

TILE = 256


def attention(q: Any, k: Any, v: Any) -> Any:
    """All are (batch, heads, seq, dim), and the result has the dtype of q."""
    queries = q.astype(np.float32) * q.shape[-1] ** -0.5
    peak = np.full((*q.shape[:3], 1), -np.inf, np.float32)
    total = np.zeros_like(peak)
    out = np.zeros((*q.shape[:3], v.shape[3]), np.float32)
    for start in range(0, k.shape[2], TILE):
        keys, values = (x[:, :, start : start + TILE].astype(np.float32) for x in (k, v))
        scores = queries @ keys.swapaxes(2, 3)
        new_peak = np.maximum(peak, scores.max(-1, keepdims=True))
        weights, correction = np.exp(scores - new_peak), np.exp(peak - new_peak)
        total = total * correction + weights.sum(-1, keepdims=True)
        out = out * correction + weights @ values
        peak = new_peak
    return (out / total).astype(q.dtype)
