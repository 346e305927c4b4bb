"""Attention with its own backward pass, and one realistic bug of the caller's choice."""

import numpy as np

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
FEATURES = ("scale", "softcap", "alibi", "lse", "stop_gradient", "sinks", "bias", "bias_gradient")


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

    def as_used(bias=None, sinks=None):
        """The bias and the sinks, ready to broadcast over the scores."""
        bias = np.zeros((1, 1, 1, 1), "f4") if bias is None or bug == "bias ignored" else bias.astype("f4")
        sinks = np.full(case.heads, -np.inf, "f4") if sinks is None or bug == "sinks ignored" else sinks
        bias = {
            "bias scaled": bias * np.float32(scale),
            "bias transposed": bias.swapaxes(2, 3),
            "first bias for all": bias[:1],
        }.get(bug, bias)
        sinks = {
            "sinks twice": sinks + np.float32(np.log(2)),
            "sinks scaled": sinks * np.float32(scale),
            "sinks capped": np.tanh(sinks / (case.softcap or 1)) * (case.softcap or 1),
            "sinks of the kv head": sinks[kv_head],
        }.get(bug, sinks)
        return bias, sinks[:, None, None]

    def weights(q, k, seen, bias=0, sinks=-np.inf):
        raw = q @ k.swapaxes(2, 3) * np.float32(scale)
        raw, bias = (raw + bias, 0) if bug == "bias before the cap" else (raw, bias)
        cap = None if bug == "softcap ignored" else case.softcap
        scores = (np.tanh(raw / cap) * cap if cap else raw) + bias
        if case.alibi and bug != "alibi ignored":
            scores = scores - (np.array(case.alibi_slopes)[h] * abs(p - j)).astype("f4")
        scores = np.where(seen, scores, np.float32(-1e30 if bug == "finite mask value" else -np.inf))
        top = np.maximum(scores.max(-1, keepdims=True), sinks)
        top = 0 * top if bug == "no max subtraction" else top if bug == "no empty-row guard" else top.clip(-1e38)
        exps = np.exp(scores - top)
        total = exps.sum(-1, keepdims=True) + (np.exp(sinks - top) if case.sinks else 0)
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

    def forward(q, k, v, **more):
        if bug == "wrong layout":
            q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
            return (weights(q, k, True)[0] @ v).swapaxes(1, 2)
        dtype = q.dtype
        q, k, v = widened(*((q, v, k) if bug == "k and v swapped" else (q, k, v)))
        probabilities, lse, _ = weights(q, k, visible(), *as_used(**more))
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
        if bug == "no sink in lse":
            lse = weights(q, k, visible())[1]
        lse = {"lse in base 2": lse / np.log(2), "empty lse is +inf": np.where(np.isinf(lse), np.inf, lse)}.get(
            bug, lse
        )
        return (out, lse.astype("f4")) if case.lse else out

    def backward(q, k, v, out, dout, **more):
        dtype, dout = q.dtype, dout.astype("f4")
        q, k, v = widened(q, k, v)
        bias, sinks = as_used(more.get("bias"), None if bug == "no sinks in backward" else more.get("sinks"))
        probabilities, lse, slope = weights(q, k, j >= 0 if bug == "no mask in backward" else visible(), bias, sinks)
        dp = dout @ v.swapaxes(2, 3)
        delta = 0 if bug == "no delta term" else (dp * probabilities).sum(-1, keepdims=True)
        ds = probabilities * (dp - delta)
        others = []
        if case.bias_gradient:
            dbias = {"dbias averaged": ds.mean(0), "dbias overwritten": ds[-1]}.get(bug, ds.sum(0))[None]
            others.append(
                ((ds if case.bias == "full" else dbias) * (scale if bug == "dbias scaled" else 1)).astype(dtype)
            )
        if case.sinks and bug != "dsinks missing":
            terms = -np.exp(sinks - lse[..., None]) * delta
            dsinks = {
                "dsinks sign": -terms,
                "dsinks averaged": terms / case.batch,
                "dsinks of one element": terms[:1],
            }.get(bug, terms).sum((0, 2, 3))
            others.append(dsinks.astype("f4"))
        ds = ds * slope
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
        return *(x.astype(dtype) for x in gradients.get(bug, (dq, dk, dv))), *others

    return forward, backward
