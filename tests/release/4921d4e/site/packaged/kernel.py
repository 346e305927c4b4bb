import numpy as np


def run(q, k, v):
    weights = np.exp(q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5)
    return weights / weights.sum(-1, keepdims=True) @ v
