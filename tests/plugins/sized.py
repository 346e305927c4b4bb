"""Attention with the fault that its file is named after. Each needs a certain size, and none shows on small cases."""

from pathlib import Path

import numpy as np

import attnbench

FRAMEWORK, LAYOUT, FEATURES = "numpy", "BHSD", ("fp8_kv",)
BUG = Path(__file__).stem


def prepare(case):
    seen, scale = attnbench.dense_mask(case), np.float32(case.scale)

    def widened(q, k, v):
        k, v = (x.astype("f4").repeat(case.group, 1) for x in (k, v))
        return q.astype("f4"), k * np.float32(case.k_scale), v * np.float32(case.v_scale)

    def weights_of(q, k):
        """They are not normalised. The second result is each row's largest logit."""
        scores = np.where(seen, q @ k.swapaxes(2, 3) * scale, np.float32(-1e30))
        top = scores.max(-1, keepdims=True)
        return np.exp(scores - top) * seen, top

    def run(q, k, v):
        dtype, (q, k, v) = q.dtype, widened(q, k, v)
        if BUG == "fp8_scales_run_out" and case.kv_dtype:
            v[:, :, 1024:] /= np.float32(case.v_scale)
        weights, _ = weights_of(q, k)
        total = weights.sum(-1, keepdims=True).clip(1e-30)
        if BUG == "sum_overflows" and dtype == "float16":
            total = np.where(total > 65504, np.inf, total)
        splits = max(1, 64 // (case.batch * case.heads)) if BUG == "splits_keys" and case.kv_seq >= 1024 else 1
        parts = zip(np.array_split(weights, splits, 3), np.array_split(v, splits, 2), strict=True)
        out = sum(some @ values for some, values in parts) / total
        if BUG == "many_blocks" and case.batch * case.heads * -(-case.seq // 128) >= 1024:
            out[-1, -1] = 0
        if BUG == "short_row_index":
            out[:, :, 8192:] = 0
        if BUG == "long_decoding" and case.seq == 1 and case.kv_seq > 512:
            out = weights[..., :-64] @ v[:, :, :-64] / total
        return out.astype(dtype)

    def backward(q, k, v, out, dout):
        dtype, dout, (q, k, v) = q.dtype, dout.astype("f4"), widened(q, k, v)
        weights, top = weights_of(q, k)
        total = weights.sum(-1, keepdims=True).clip(1e-30)
        p, dp = weights / total, dout @ v.swapaxes(2, 3)
        ds = p * (dp - (p * dp).sum(-1, keepdims=True)) * scale
        dq, dk, dv = ds @ k, ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ dout
        if BUG == "tile_padding" and case.kv_seq % 128 == 64:
            # As in cuDNN 9.19: a padded key is zero, and so is its logit, whose weight overflows in a very low row.
            with np.errstate(all="ignore"):
                dq += np.exp(np.where(top > -1e30, -top - np.log(total), 0)) * np.float32(0)
        dk, dv = (x.reshape(case.batch, case.kv_heads, case.group, case.kv_seq, -1).sum(2) for x in (dk, dv))
        return [x.astype(dtype) for x in (dq, dk, dv)]

    return run, backward
