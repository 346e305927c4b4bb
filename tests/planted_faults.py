"""Dense attention with one planted fault. None of these faults is a mistake that the diagnosis knows."""

import numpy as np

from attnbench.reference.arrays import Arrays


def one_head(x, change):
    x = x.copy()
    x[:, -1] = change(x[:, -1])
    return x


def odd_rows(x, change):
    x = x.copy()
    x[:, :, 1::2] = change(x[:, :, 1::2])
    return x


def noise(x):
    return np.random.default_rng(0).standard_normal(x.shape)


def along(x, axis):
    """The indices along one axis of x, ready to broadcast."""
    return np.arange(x.shape[axis]).reshape([-1 if n == axis % x.ndim else 1 for n in range(x.ndim)])


def hidden(scores, where):
    return np.where(where, -np.inf, scores)


def top(scores, share):
    """Each row keeps this share of its visible keys, and at least one."""
    rank = (-scores).argsort(-1).argsort(-1)
    return hidden(scores, rank >= np.ceil(np.isfinite(scores).sum(-1, keepdims=True) * share))


# By the tensor that each changes. "scores" are masked, and "weights" are not yet normalised.
FAULTS = {
    "q": {
        "last channel of q lost": lambda q: q * (along(q, 3) < q.shape[3] - 1),
        "q clamped": lambda q: q.clip(-2, 2),
        "channels of q rotated": lambda q: np.roll(q, 1, 3),
        "q of the neighbouring head": lambda q: np.roll(q, 1, 1),
        "q normalised": lambda q: q / (q * q).mean(3, keepdims=True).clip(1e-9) ** 0.5,
    },
    "k": {
        "k one token late": lambda k: np.roll(k, 1, 2),
        "half of k's channels lost": lambda k: k * (along(k, 3) % 2),
        "a middle key zeroed": lambda k: k * (along(k, 2) != k.shape[2] // 2),
    },
    "v": {
        "v one token late": lambda v: np.roll(v, 1, 2),
        "v clamped": lambda v: v.clip(-1.5, 1.5),
        "v offset": lambda v: v + 0.02,
        "odd values too large": lambda v: odd_rows(v, lambda x: x * 1.2),
    },
    "scores": {
        "top 1": lambda s: top(s, 1e-9),
        "top quarter": lambda s: top(s, 0.25),
        "top half": lambda s: top(s, 0.5),
        "top 90%": lambda s: top(s, 0.9),
        "small weights skipped": lambda s: hidden(s, s < s.max(3, keepdims=True) - 3),
        "one head's scale 5% high": lambda s: one_head(s, lambda x: x * 1.05),
        "one head's scale doubled": lambda s: one_head(s, lambda x: x * 2),
        "a scale for each head": lambda s: s * (1.1 + 0.1 * along(s, 1)),
        "odd keys' scale": lambda s: s * (1 + 0.2 * (along(s, 3) % 2)),
        "scores capped": lambda s: np.where(np.isfinite(s), np.tanh(s / 4) * 4, s),
        "scores clamped": lambda s: s.clip(None, 2),
        "negative scores zeroed": lambda s: np.where(np.isfinite(s), s.clip(0), s),
        "a position bias": lambda s: s + along(s, 3) / s.shape[3],
        "odd keys lost": lambda s: hidden(s, along(s, 3) % 2 == 1),
        "a middle block lost": lambda s: hidden(s, abs(along(s, 3) - s.shape[3] * 3 // 4) < s.shape[3] // 8),
        "last key lost in one head": lambda s: one_head(s, lambda x: hidden(x, along(x, 2) == x.shape[2] - 1)),
        "first key doubled": lambda s: s + np.log(2) * (along(s, 3) == 0),
        "last key doubled": lambda s: s + np.log(2) * (along(s, 3) == s.shape[3] - 1),
        "last key halved": lambda s: s - np.log(2) * (along(s, 3) == s.shape[3] - 1),
    },
    "weights": {
        "no rescale between tiles": lambda w: np.concatenate(
            [x / x.max(3, keepdims=True).clip(1e-30) for x in np.array_split(w, 2, 3)], 3
        ),
        "a floor under the weights": lambda w: w + 0.02 * (w > 0),
        "dropout": lambda w: w * (noise(w) > -1.3),
    },
    "out": {
        "one head 10% too large": lambda x: one_head(x, lambda y: y * 1.1),
        "one head 3% too small": lambda x: one_head(x, lambda y: y * 0.97),
        "one head zero": lambda x: one_head(x, lambda y: y * 0),
        "a factor for each head": lambda x: x * (1.1 + 0.05 * along(x, 1)),
        "half the channels too large": lambda x: x * (1 + 0.1 * (along(x, 3) % 2)),
        "heads rotated": lambda x: np.roll(x, 1, 1),
        "channels reversed": lambda x: x[..., ::-1],
        "an offset": lambda x: x + 0.03,
        "noise of 0.1%": lambda x: x * (1 + 0.001 * noise(x)),
        "noise of 1%": lambda x: x * (1 + 0.01 * noise(x)),
        "noise of 10%": lambda x: x * (1 + 0.1 * noise(x)),
        "negative values zeroed": lambda x: x.clip(0),
    },
    "lse": {
        "lse offset": lambda x: x + 0.3,
        "one head's lse too large": lambda x: one_head(x, lambda y: y * 1.1),
    },
    "ds": {
        "ds clamped": lambda x: x.clip(-0.3 * abs(x).max(), 0.3 * abs(x).max()),
        "odd keys have no ds": lambda x: x * (along(x, 3) % 2),
    },
    "dq": {
        "one head's dq 10% too large": lambda x: one_head(x, lambda y: y * 1.1),
        "dq's channels rotated": lambda x: np.roll(x, 1, 3),
    },
    "dk": {  # before the heads of a group are summed
        "dk lacks one head": lambda x: one_head(x, lambda y: y * 0),
        "dk counts one head twice": lambda x: one_head(x, lambda y: y * 2),
        "odd keys' dk too small": lambda x: odd_rows(x, lambda y: y * 0.9),
    },
    "dv": {
        "dv lacks one head": lambda x: one_head(x, lambda y: y * 0),
        "noise in dv": lambda x: x * (1 + 0.05 * noise(x)),
    },
}
BACKWARD = ("ds", "dq", "dk", "dv")


def outputs(case, inputs, stage=None, change=None):
    """In float64, with `change` applied to one tensor, and with the weights and the results rounded to the dtype."""

    def at(name, x):
        return change(x) if name == stage else x

    def rounded(x):
        return Arrays().rounded(x.astype("f4"), "bfloat16" if case.dtype == "fp8" else case.dtype)

    q = at("q", inputs["q"].astype("f8"))
    k, v = (at(name, inputs[name].astype("f8").repeat(case.group, 1)) for name in "kv")
    seen = case.mask.visible(*np.ix_(*map(range, (case.batch, case.heads, case.seq, case.kv_seq))))
    scores = at("scores", hidden(q @ k.mT * case.scale, ~seen))
    largest = scores.max(3, keepdims=True).clip(-1e30)
    weights = at("weights", np.exp(scores - largest))
    total = weights.sum(3, keepdims=True)
    p = rounded(weights) / total.clip(1e-30)
    found = {"out": rounded(at("out", p @ v))}
    if case.lse:
        found["lse"] = at("lse", (largest + np.log(total))[..., 0]).astype("f4")
    if case.needs_gradients:
        dp = inputs["dout"] @ v.mT
        ds = at("ds", p * (dp - (p * dp).sum(3, keepdims=True))) * case.scale
        found["dq"] = rounded(at("dq", ds @ k))
        for name, x in (("dk", ds.mT @ q), ("dv", p.mT @ inputs["dout"])):
            found[name] = rounded(at(name, x).reshape(case.batch, case.kv_heads, case.group, case.kv_seq, -1).sum(2))
    return found
