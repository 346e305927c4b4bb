"""cuDNN through JAX: jax.nn.dot_product_attention, or the function behind it where that reaches further."""

# /// script
# dependencies = ["jax"]
# ///

from typing import Any

import jax.numpy as jnp
from jax._src.cudnn.fused_attention_stablehlo import MaskType, dot_product_attention, fp8_params_keys

import attnbench
from _jax_attention import attention, mask_arguments, without_left_padding
from _jax_cudnn_choices import packed_lengths, part_of_batch, reads_requests_in_place
from _jax_cudnn_requests import requests
from attnbench.kit import as_dense_batches, offsets, require_fp8_result, split_mixed_batch, total_bias

FRAMEWORK = "jax"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
FEATURES = (
    "scale", "value_dim", "alibi", "lse", "stop_gradient", "bias", "bias_gradient",
    "ragged", "paged", "fp8", "top_k", "top_k_block", "dropout",
)  # fmt: skip
PLUGIN_LACKS = ()
REFUSALS = ("No execution plans support the graph", "No valid engine configs")
INSTALL = "pip install 'jax[cuda13]'"

_SCALE_P = 256.0  # weights reach 1, so this fills FP8's range
_MOST_CALLS = 4  # beyond this many distinct lengths, gathered requests are padded to one call


@split_mixed_batch(LAYOUT, by=part_of_batch)
@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(case: attnbench.Case) -> Any:
    if case.dropout:
        raise attnbench.Unsupported("library limit: its dropout's seed is fixed when it compiles, so it takes no key")
    if case.dtype == "fp8":
        return _in_fp8(case)
    if not case.packed:
        return _dense(case)
    if reads_requests_in_place(case):
        return requests(case)
    attnbench.note(detail="K/V gathered")
    pad = len(set(zip(case.q_lens, case.kv_lens, strict=True))) > _MOST_CALLS
    return as_dense_batches(FRAMEWORK, LAYOUT, pad=pad)(_dense)(case)


def _dense(case: attnbench.Case) -> Any:
    rows = packed_lengths(case)
    if not (rows or case.lse or case.value_dim != case.head_dim):
        return attention(case, "cudnn")
    attnbench.note(detail="JAX's private interface")

    def run(q: Any, k: Any, v: Any, bias: Any = None, indices: Any = None) -> Any:
        options = _segments(case, rows) if rows else _flags(case, indices)
        options |= {"scale": case.scale, "return_residual": case.lse}
        result = dot_product_attention(q, k, v, total_bias(case, bias), **options)
        out, lse = result if case.lse else (result, None)
        if case.lse and rows:
            lse = _joined(case, rows, lse)
        elif case.lse and "kv_seqlen" in options:  # it gives 0 where there is no key
            lse = jnp.where(options["kv_seqlen"][:, None, None] > 0, lse, -jnp.inf)
        return without_left_padding(case, out, lse)

    return run


def _in_fp8(case: attnbench.Case) -> Any:
    """The result is a weighted mean of v, so it never overflows v's scale."""
    has_flag = case.mask.same_as("none") or case.mask.same_as("causal-top-left")
    has_extras = case.alibi or case.bias or case.top_k or case.value_dim != case.head_dim
    if not has_flag or case.packed or case.lse or has_extras:
        raise attnbench.Unsupported("library limit: its FP8 takes a plain dense batch, with a causal mask at most")
    require_fp8_result(case)
    attnbench.note(detail="FP8 result, converted", mask_path="native")
    kind = MaskType.NO_MASK if case.mask.same_as("none") else MaskType.CAUSAL
    scales = {"descale_q": case.q_scale, "descale_k": case.k_scale, "descale_v": case.v_scale}
    scales |= {"scale_s": _SCALE_P, "descale_s": 1 / _SCALE_P, "scale_o": 1 / case.v_scale}
    params = {name: jnp.full((1, 1, 1, 1), scales.get(name, 1), jnp.float32) for name in fp8_params_keys}

    def run(q: Any, k: Any, v: Any) -> Any:
        out, *_ = dot_product_attention(q, k, v, fp8_params=params, scale=case.scale, mask_type=kind, use_fp8=True)
        return out.astype(jnp.bfloat16) / scales["scale_o"]

    return run


def _segments(case: attnbench.Case, rows: list[list[int]]) -> dict[str, Any]:
    """A row with fewer segments than another ends in -1."""
    width = max(map(len, rows))
    sizes = jnp.array([lens + [-1] * (width - len(lens)) for lens in rows], jnp.int32)
    starts = jnp.array([offsets(lens)[:-1] + [-1] * (width + 1 - len(lens)) for lens in rows], jnp.int32)
    attnbench.note(mask_path="native")
    kind = MaskType.PADDING if case.mask.kind == "documents" and case.mask.bidirectional else MaskType.PADDING_CAUSAL
    return {"mask_type": kind, "q_seqlen": sizes, "kv_seqlen": sizes, "q_offsets": starts, "kv_offsets": starts}


def _joined(case: attnbench.Case, rows: list[list[int]], lse: Any) -> Any:
    """It lists the segments of all rows without gaps, and pads each one's log-sum-exp to the whole length."""
    lse, lengths = lse.reshape(-1, case.heads, case.seq), [length for lens in rows for length in lens]
    tokens = jnp.concatenate([lse[n, :, :length] for n, length in enumerate(lengths)], -1)
    return tokens.reshape(case.heads, case.batch, case.seq).swapaxes(0, 1)


def _flags(case: attnbench.Case, indices: Any) -> dict[str, Any]:
    """The public function's arguments, as this one spells them."""
    flags = mask_arguments(case, indices)
    options = {"mask": flags.get("mask")}
    if "key_value_seq_lengths" in flags:
        lengths = {"q_seqlen": jnp.full(case.batch, case.seq, jnp.int32), "kv_seqlen": flags["key_value_seq_lengths"]}
        return options | {"mask_type": MaskType.PADDING, **lengths}
    if "local_window_size" in flags:
        options["sliding_window_length"] = flags["local_window_size"][0] + 1
    return options | {"mask_type": MaskType.CAUSAL if "is_causal" in flags else MaskType.NO_MASK}
