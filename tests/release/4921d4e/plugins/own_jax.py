"""A bare `run` that passes no gradient, so only its own backward can be right."""

import jax

FRAMEWORK = "jax"
LAYOUT = "BHSD"


def attention(q, k, v):
    k, v = (x.repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
    return jax.nn.softmax(q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5) @ v


def run(q, k, v):
    return jax.lax.stop_gradient(attention(q, k, v))


def backward(q, k, v, out, dout):
    return jax.vjp(attention, q, k, v)[1](dout)
