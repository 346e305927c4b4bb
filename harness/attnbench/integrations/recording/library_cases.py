"""The cases of calls of flash-attn, xformers, fla and JAX. Each function takes a call's arguments by name.

A function removes the arguments that it understands. Any other that is not at its default leaves the call out.
"""

import itertools
from collections.abc import Iterable
from typing import Any

from attnbench.integrations.cases import Inexpressible, dense_values
from attnbench.problem.requests import spelling_of

Arguments = dict[str, Any]

# They choose among kernels, or add a result that costs next to nothing.
HARMLESS = (
    *("deterministic", "num_splits", "pack_gqa", "sm_margin", "scheduler_metadata", "rotary_interleaved"),
    *("max_seqlen", "max_seqlen_q", "max_seqlen_k", "op", "implementation"),
    *("cu_seqlens_cpu", "chunk_indices", "state_v_first", "safe_gate", "disable_recompute"),
    # fla can normalise q and k, and compute the gates, in its kernel. A case has them done before the call.
    *("use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel", "A_log", "dt_bias", "lower_bound"),
)
_XFORMERS_MASKS = {
    "NoneType": "none",
    "LowerTriangularMask": "causal-top-left",
    "LowerTriangularFromBottomRightMask": "causal",
    "LowerTriangularFromBottomRightLocalAttentionMask": "window:{0._window_size}",
    "BlockDiagonalMask": "none",
    "BlockDiagonalCausalMask": "causal-top-left",
    "BlockDiagonalCausalFromBottomRightMask": "causal",
}


def flash_attn(given: Arguments) -> Arguments:
    if "k_cache" in given:
        return _flash_attn_with_cache(given) | _flash_attn_options(given)
    if "qkv" in given:
        q, k, v = given.pop("qkv").unbind(-3)
    elif "kv" in given:
        q, (k, v) = given.pop("q"), given.pop("kv").unbind(-3)
    else:
        q, k, v = (given.pop(name) for name in "qkv")
    if q.ndim == 4:
        return _dense(q, k, v) | _flash_attn_options(given)
    both = given.pop("cu_seqlens", None)
    q_starts, kv_starts = (given.pop(f"cu_seqlens_{name}", both).tolist() for name in "qk")
    return _heads(q, k, v) | _requests(_lengths(q_starts), _lengths(kv_starts)) | _flash_attn_options(given)


def _flash_attn_with_cache(given: Arguments) -> Arguments:
    q, k, v = (given.pop(name) for name in ("q", "k_cache", "v_cache"))
    table, cached = given.pop("block_table", given.pop("page_table", None)), given.pop("cache_seqlens", None)
    new, _ = given.pop("k", None), given.pop("v", None)  # the kernel appends them to the cache first
    if q.ndim != 4 or (cached is None and table is not None):
        raise Inexpressible("flash_attn_with_kvcache got packed queries, or pages without cache_seqlens")
    if cached is None:
        return _dense(q, k, v)
    lengths = [cached] * len(q) if isinstance(cached, int) else cached.tolist()
    kv_lens = [length + (0 if new is None else new.shape[1]) for length in lengths]
    if table is None and len(set(kv_lens)) == 1:
        return _dense(q, k[:, : kv_lens[0]], v[:, : kv_lens[0]])
    page_size = None if table is None else k.shape[1]
    return _heads(q, k, v) | _requests([q.shape[1]] * len(q), kv_lens) | {"page_size": page_size}


def _flash_attn_options(given: Arguments) -> Arguments:
    left, right = (None if side is None or side < 0 else side for side in given.pop("window_size", (None, None)))
    return {
        "mask": _band(left, 0 if given.pop("causal", False) else right),
        "scale": given.pop("softmax_scale", None),
        "dropout": given.pop("dropout_p", None) or None,
        "softcap": given.pop("softcap", None) or None,
        "alibi": given.pop("alibi_slopes", None) is not None,
        "sinks": given.pop("learnable_sink", None) is not None,
        "lse": bool(given.pop("return_lse", False) or given.pop("return_softmax_lse", False)),
    }


def xformers(given: Arguments) -> Arguments:
    q, k, v, bias = *(given.pop(name) for name in ("query", "key", "value")), given.pop("attn_bias", None)
    if q.ndim == 3:  # one head
        q, k, v = (x.unsqueeze(2) for x in (q, k, v))
    elif q.ndim == 5:  # groups of heads, over which k and v are expanded for GQA
        q, k, v = q.flatten(2, 3), *(x[:, :, :, 0] if x.stride(3) == 0 else x.flatten(2, 3) for x in (k, v))
    options = {"scale": given.pop("scale", None), "dropout": given.pop("p", None) or None}
    if hasattr(bias, "shape") and type(bias).__name__ in ("Tensor", "Parameter"):
        return _dense(q, k, v) | options | {"bias": "full" if len(bias) > 1 and bias.stride(0) else "heads"}
    if (kind := type(bias).__name__) not in _XFORMERS_MASKS:
        raise Inexpressible(f"its attn_bias is a {kind}, which matches none of attnbench's masks")
    values = _dense(q, k, v)
    if kind.startswith("BlockDiagonal"):
        values = _heads(q, k, v) | _requests(*(_lengths(one.seqstart_py) for one in (bias.q_seqinfo, bias.k_seqinfo)))
    is_square = q.shape[1] == k.shape[1] and "s" not in values.get("requests", "")
    mask = _XFORMERS_MASKS[kind].format(bias)
    return values | options | {"mask": "causal" if is_square and mask == "causal-top-left" else mask}


def fla(operator: str, given: Arguments) -> Arguments:
    q, _, v = (given.pop(name) for name in "qkv")
    for name in ("g",) if operator == "simple-gla" else ("g", "beta"):
        if given.pop(name, None) is None:
            raise Inexpressible(f"it has no `{name}`, which a case of {operator} has")
    has_state = [given.pop("initial_state", None) is not None, given.pop("output_final_state", False)]
    values = {"operator": operator, "heads": v.shape[2], "qk_heads": q.shape[2], "head_dim": q.shape[3]}
    values |= {"value_dim": v.shape[3], "dtype": _dtype(q), "state": any(has_state), "scale": given.pop("scale", None)}
    if (starts := given.pop("cu_seqlens", None)) is None:
        return values | {"batch": q.shape[0], "seq": q.shape[1]}
    lengths = _lengths(starts.tolist())
    return values | _requests(lengths, lengths)


def jax(given: Arguments) -> Arguments:
    values = _dense(*(given.pop(name) for name in ("query", "key", "value")))
    window = given.pop("local_window_size", None)
    left, right = (window, window) if window is None or isinstance(window, int) else window
    mask = _band(left, 0 if given.pop("is_causal", False) else right)
    if values["seq"] != values["kv_seq"] and mask != "none":  # JAX aligns its masks with the first key
        if mask != "causal":
            raise Inexpressible("its window is aligned with the first key, and its query and key lengths differ")
        mask = "causal-top-left"
    if (bias := given.pop("bias", None)) is not None:
        values["bias"] = "full" if bias.ndim == 4 and bias.shape[0] > 1 else "heads"
    scale = given.pop("scale", None)
    return values | {"mask": mask, "scale": scale and float(scale), "lse": given.pop("return_residual", False)}


def _heads(q: Any, k: Any, v: Any) -> Arguments:
    heads = {"heads": q.shape[-2], "kv_heads": k.shape[-2]}
    return heads | {"head_dim": q.shape[-1], "value_dim": v.shape[-1], "dtype": _dtype(q)}


def _dense(q: Any, k: Any, v: Any) -> Arguments:
    """Returns a dense case's values from tensors in BSHD. JAX's may lack the batch axis."""
    shapes = [[(1, *x.shape)[axis] for axis in (-4, -2, -3, -1)] for x in (q, k, v)]
    strides = [[x.stride(axis) for axis in (0, 2, 1, 3)] for x in (q, k, v)] if hasattr(q, "stride") else None
    return dense_values(shapes, strides) | {"dtype": _dtype(q)}


def _dtype(x: Any) -> str:
    return str(x.dtype).removeprefix("torch.")


def _lengths(starts: Iterable[int]) -> list[int]:
    return [end - start for start, end in itertools.pairwise(starts)]


def _requests(q_lens: list[int], kv_lens: list[int]) -> Arguments:
    pairs = [(q, kv) for q, kv in zip(q_lens, kv_lens, strict=True) if q]
    return {"requests": spelling_of(*zip(*pairs, strict=True))}


def _band(left: int | None, right: int | None) -> str:
    """Returns the mask's spelling from the number of keys that a query sees on each side of its own.

    None is no limit.
    """
    if right == 0:
        return "causal" if left is None else f"window:{left + 1}"
    if (left is None) != (right is None):
        raise Inexpressible("its window is unbounded on one side, which matches none of attnbench's masks")
    return "none" if left is None else f"band:{left}:{right}"
