"""A bare `run`, with a module-level `backward`."""

import plain

FRAMEWORK = "numpy"
LAYOUT = "BHSD"


def run(q, k, v):
    return plain.attention(q, k, v)


def backward(q, k, v, out, dout):
    return plain.gradients(q, k, v, out, dout)
