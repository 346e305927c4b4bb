"""cuDNN through JAX: jax.nn.dot_product_attention, or the function behind it where that reaches further."""

# /// script
# dependencies = ["jax"]
# ///

from typing import Any

import jax.numpy as jnp
from jax._src.cudnn.fused_attention_stablehlo import MaskType, dot_product_attention, fp8_params_keys

import attnbench
from _jax_attention import attention, mask_arguments
from _jax_cudnn_requests import requests
from attnbench.kit import band, offsets, segments, total_bias

FRAMEWORK = "jax"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = ("scale", "value_dim", "alibi", "lse", "stop_gradient", "bias", "bias_gradient", "ragged", "paged", "fp8")
PLUGIN_LACKS = ("top_k", "top_k_block", "dropout")
REFUSALS = ("No execution plans support the graph", "No valid engine configs")
INSTALL = "pip install 'jax[cuda13]'"

_SCALE_P, _SCALE_O = 256.0, 64.0  # they fill FP8's range: weights reach 1, and results less than 7


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Any:
    if case.dtype == "fp8":
        return _in_fp8(case)
    if case.packed:
        return requests(case)
    plain = not (case.alibi or case.bias) and case.value_dim == case.head_dim  # JAX counts v's offsets by q's dimension
    packs = case.mask.kind == "documents" and not band(case) and case.seq == case.kv_seq and plain
    lens = cut.q_lens[: len(cut.q_lens) // case.batch] if packs and (cut := segments(case)) else []
    if not (packs or case.lse or case.value_dim != case.head_dim):
        return attention(case, "cudnn")
    attnbench.note(detail="JAX's private interface")

    def run(q: Any, k: Any, v: Any, bias: Any = None) -> Any:
        options = _documents(case, lens) if packs else _flags(case)
        options |= {"scale": case.scale, "return_residual": case.lse}
        result = dot_product_attention(q, k, v, total_bias(case, bias), **options)
        if case.lse and "kv_seqlen" in options and not packs:  # it gives 0 where there is no key
            return result[0], jnp.where(options["kv_seqlen"][:, None, None] > 0, result[1], -jnp.inf)
        if not (packs and case.lse):
            return result
        lse = result[1].reshape(case.batch, len(lens), case.heads, -1)  # each document's is padded to the whole length
        return result[0], jnp.concatenate([lse[:, n, :, :length] for n, length in enumerate(lens)], -1)

    return run


def _in_fp8(case: attnbench.Case) -> Any:
    has_flag = case.mask.same_as("none") or case.mask.same_as("causal-top-left")
    if not has_flag or case.packed or case.lse or case.alibi or case.bias or case.value_dim != case.head_dim:
        raise attnbench.Unsupported("library limit: its FP8 takes a plain dense batch, with a causal mask at most")
    attnbench.note(detail="FP8 result, converted", mask_path="native")
    kind = MaskType.NO_MASK if case.mask.same_as("none") else MaskType.CAUSAL
    scales = {"descale_q": case.q_scale, "descale_k": case.k_scale, "descale_v": case.v_scale}
    scales |= {"scale_s": _SCALE_P, "descale_s": 1 / _SCALE_P, "scale_o": _SCALE_O}
    params = {name: jnp.full((1, 1, 1, 1), scales.get(name, 1), jnp.float32) for name in fp8_params_keys}

    def run(q: Any, k: Any, v: Any) -> Any:
        out, *_ = dot_product_attention(q, k, v, fp8_params=params, scale=case.scale, mask_type=kind, use_fp8=True)
        return out.astype(jnp.bfloat16) / scales["scale_o"]

    return run


def _documents(case: attnbench.Case, lens: list[int]) -> dict[str, Any]:
    sizes, starts = (jnp.array([row] * case.batch, jnp.int32) for row in (lens, [*offsets(lens)[:-1], -1]))
    attnbench.note(mask_path="native")
    kind = MaskType.PADDING if case.mask.bidirectional else MaskType.PADDING_CAUSAL
    return {"mask_type": kind, "q_seqlen": sizes, "kv_seqlen": sizes, "q_offsets": starts, "kv_offsets": starts}


def _flags(case: attnbench.Case) -> dict[str, Any]:
    """The public function's arguments, as this one spells them."""
    flags = mask_arguments(case)
    if "key_value_seq_lengths" in flags:
        queries = jnp.full(case.batch, case.seq, jnp.int32)
        return {"mask_type": MaskType.PADDING, "q_seqlen": queries, "kv_seqlen": flags["key_value_seq_lengths"]}
    if "local_window_size" in flags:
        return {"mask_type": MaskType.CAUSAL, "sliding_window_length": flags["local_window_size"][0] + 1}
    return {"mask_type": MaskType.CAUSAL} if "is_causal" in flags else flags
