"""Attention and its gradients in BHSD: a module beside the plugins."""

import numpy as np


def weights_of(q, k, seen=True):
    scores = np.where(seen, q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5, -1e30)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) * seen


def attention(q, k, v, seen=True):
    return weights_of(q, k, seen) @ v


def gradients(q, k, v, out, dout, seen=True):
    weights = weights_of(q, k, seen)
    dscores = weights * (dout @ v.swapaxes(2, 3) - (out * dout).sum(-1, keepdims=True)) * q.shape[-1] ** -0.5
    return dscores @ k, dscores.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ dout
