"""Attention with its own backward pass, and one realistic bug of the caller's choice."""

import numpy as np

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
FEATURES = ("scale", "softcap", "alibi", "lse", "stop_gradient")


def prepare(case, bug=None):
    b, h, i, j = np.ix_(*map(range, (case.batch, case.heads, case.seq, case.kv_seq)))
    p = i + case.kv_seq - case.seq
    scale = {
        "no scale": 1.0,
        "scale is 1/d": 1 / case.head_dim,
        "scale from the padded dimension": (case.head_dim + 8) ** -0.5,
        "default scale": case.head_dim**-0.5,
        "exp2 for exp": case.scale * np.log(2),
    }.get(bug, case.scale)
    kv_head = {"round-robin heads": h % case.kv_heads, "first kv head": h * 0}.get(bug, h // case.group).ravel()

    def visible():
        right = case.mask.visible(b, h, i, j)
        width = getattr(case.mask, "window", 0)
        return {
            "mask ignored": j >= 0,
            "top-left causal": j <= i,
            "bottom-right causal": j <= p,
            "own key hidden": j < p,
            "one future key": j <= p + 1,
            "mask inverted": ~right,
            "empty rows unmasked": right | ~right.any(-1, keepdims=True),
            "window one too wide": (j <= p) & (j >= p - width),
            "window three too narrow": (j <= p) & (j > p - width + 3),
            "window ignored": j <= p,
            "first mask for all": case.mask.visible(0, h, i, j),
            "last key dropped": right & (j < case.kv_seq - 1),
            "first key dropped": right & (j > 0),
            "tail tile dropped": right & (j < case.kv_seq // 64 * 64),
            "one key in one row": right & ~((b == 1) & (h == 2) & (i == 40) & (j == case.kv_seq - 1)),
        }.get(bug, right)

    def weights(q, k, seen):
        raw = q @ k.swapaxes(2, 3) * np.float32(scale)
        cap = None if bug == "softcap ignored" else case.softcap
        scores = np.tanh(raw / cap) * cap if cap else raw
        if case.alibi and bug != "alibi ignored":
            scores = scores - (np.array(case.alibi_slopes)[h] * abs(p - j)).astype("f4")
        scores = np.where(seen, scores, np.float32(-1e30 if bug == "finite mask value" else -np.inf))
        top = scores.max(-1, keepdims=True)
        top = 0 * top if bug == "no max subtraction" else top if bug == "no empty-row guard" else top.clip(-1e38)
        exps = np.exp(scores - top)
        total = exps.sum(-1, keepdims=True)
        if bug == "padding not masked":
            total = total + (-case.kv_seq % 64) * np.exp(-top)
        slope = 1 - np.tanh(raw / cap) ** 2 if cap and bug != "no softcap derivative" else 1
        return exps / total.clip(1e-30), (top + np.log(total))[..., 0], slope

    def widened(q, k, v):
        if bug == "half-precision inputs":
            q, k, v = (x.astype("f2") for x in (q, k, v))
        if bug == "no batch stride":
            k, v = (np.broadcast_to(x[:1], x.shape) for x in (k, v))
        return q.astype("f4"), k.astype("f4")[:, kv_head], v.astype("f4")[:, kv_head]

    def forward(q, k, v):
        if bug == "wrong layout":
            q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
            return (weights(q, k, True)[0] @ v).swapaxes(1, 2)
        dtype = q.dtype
        q, k, v = widened(*((q, v, k) if bug == "k and v swapped" else (q, k, v)))
        probabilities, lse, _ = weights(q, k, visible())
        out = probabilities @ v
        for name, rows in {
            "last row unwritten": np.s_[:, :, -1],
            "tail rows unwritten": np.s_[:, :, case.seq // 64 * 64 :],
            "one head unwritten": np.s_[:, 3],
            "last column unwritten": np.s_[..., -1],
        }.items():
            if bug == name:
                out[rows] = 0
        if bug == "one element off":
            out[0, 1, 7, 3] += 0.25
        out = out.astype("f8" if bug == "wrong dtype" else dtype)
        lse = {"lse in base 2": lse / np.log(2), "empty lse is +inf": np.where(np.isinf(lse), np.inf, lse)}.get(
            bug, lse
        )
        return (out, lse.astype("f4")) if case.lse else out

    def backward(q, k, v, out, dout):
        dtype, dout = q.dtype, dout.astype("f4")
        q, k, v = widened(q, k, v)
        probabilities, _, slope = weights(q, k, j >= 0 if bug == "no mask in backward" else visible())
        dp = dout @ v.swapaxes(2, 3)
        delta = 0 if bug == "no delta term" else (dp * probabilities).sum(-1, keepdims=True)
        ds = probabilities * (dp - delta) * slope
        flows = True
        if case.stop_gradient and bug != "stop-gradient ignored":
            flows = (i < case.mask.prefix) | (j >= case.mask.prefix)
        dq = ds @ k * {"dq without scale": 1, "dq 5% high": 1.05 * scale}.get(bug, scale)
        dk, dv = (ds * flows).swapaxes(2, 3) @ q * scale, (probabilities * flows).swapaxes(2, 3) @ dout
        grouped = (x.reshape(case.batch, case.kv_heads, case.group, case.kv_seq, -1) for x in (dk, dv))
        dk, dv = ({"group averaged": x.mean(2), "group overwritten": x[:, :, -1]}.get(bug, x.sum(2)) for x in grouped)
        if bug == "last dk row lost":
            dk[:, :, -1] = 0
        if bug == "one head's dv lost":
            dv[1, 0] = 0
        gradients = {"dk and dv swapped": (dq, dv, dk), "dk sign": (dq, -dk, dv), "dq forgotten": (0 * dq, dk, dv)}
        return tuple(x.astype(dtype) for x in gradients.get(bug, (dq, dk, dv)))

    return forward, backward
