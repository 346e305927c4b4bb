"""JAX's Pallas kernels `mha` and, for one query, `gqa` and `paged_attention`, compiled through Triton."""

# /// script
# dependencies = ["jax"]
# ///

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import attnbench
from _jax_attention import real_tokens, without_left_padding
from _pallas_tiles import backward_blocks, forward_block
from attnbench.kit import NO_SUCH_MASK, band, key_ranges, segments

try:
    from jax.experimental.pallas.ops.gpu.attention import BlockSizes, mha
    from jax.experimental.pallas.ops.gpu.decode_attention import gqa

    from _pallas_paged import paged
except ModuleNotFoundError:
    raise ImportError("this JAX has dropped Pallas's mha; its successor is the backend tokamax") from None

FRAMEWORK = "jax"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
EMULATED_ON = ("cpu",)
FEATURES = ("scale", "lse", "stop_gradient", "ragged", "paged", "fp8_kv", "softcap")
PLUGIN_LACKS = ()
REFUSALS = ("multiple of", "divisible by", "Shared memory size limit", "power of 2", "same number of blocks", ">= 16")
INSTALL = "pip install 'jax[cuda13]<0.12'"
TUNING = {"block_q": [64, 128], "block_k": [32, 64, 128], "num_stages": [2, 3]}


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(
    case: attnbench.Case,
    block_q: int | None = None,
    block_k: int | None = None,
    num_warps: int | None = None,
    num_stages: int = 2,
) -> Any:
    options = {"sm_scale": case.scale, "num_warps": num_warps, "num_stages": num_stages, "return_residuals": case.lse}
    options["interpret"] = attnbench.device() == "cpu"
    attnbench.note(mask_path="native")
    capability = getattr(jax.devices()[0], "compute_capability", "9.0")  # the interpreter gets Hopper's tiles
    usual = forward_block(case, capability, num_stages)
    if case.page_size:
        return paged(case, block_k or usual)
    if case.softcap or case.kv_dtype:
        raise attnbench.Unsupported("library limit: only its paged kernel has a softcap, or FP8")
    if case.seq == 1 and not (case.needs_gradients or case.packed):
        return _decoding(case, block_k=block_k or usual, **options)
    if case.needs_gradients and case.lse:
        raise attnbench.Unsupported("library limit: it returns the log-sum-exp only without gradients")
    if case.needs_gradients and any(length > 32 and length % 32 for length in (case.mask.seq, case.mask.kv_seq)):
        raise attnbench.Unsupported("library limit: its backward pass reads whole blocks of 32, past the end too")
    segment_ids, causal = _mask(case)
    blocks = BlockSizes(block_q or usual, block_k or usual, *backward_blocks(case, capability))
    attnbench.note(detail="K/V repeated" if case.group > 1 else None)

    def run(q: Any, k: Any, v: Any) -> Any:
        k, v = jnp.repeat(k, case.group, 2), jnp.repeat(v, case.group, 2)
        result = mha(q, k, v, segment_ids, causal=causal, block_sizes=blocks, **options)
        out, lse = (result[0], result[1] * math.log(2)) if case.lse else (result, None)  # it is in base 2
        return without_left_padding(case, out, lse)

    return run


def _mask(case: attnbench.Case) -> tuple[Any, bool]:
    mask = case.mask
    if case.packed:
        if case.q_lens != case.kv_lens or band(case) not in ((None, None), (None, 0)):
            raise attnbench.Unsupported(NO_SUCH_MASK)
        return jnp.repeat(jnp.arange(case.batch), jnp.array(case.q_lens))[None], not mask.same_as("none")
    if mask.same_as("none") or (mask.same_as("causal-top-left") and case.seq <= case.kv_seq):
        return None, not mask.same_as("none")
    if mask.kind == "left-padding" and case.seq == case.kv_seq:  # the padding is a segment, whose result is dropped
        return real_tokens(case).astype(jnp.int32), True
    # Queries and keys share one list of ids, so padded queries could not see the real keys.
    if mask.kind == "documents" and case.seq == case.kv_seq and (cut := segments(case)):
        return jnp.array(key_ranges(case, cut)[0]).reshape(case.batch, -1), cut.causal
    raise attnbench.Unsupported(NO_SUCH_MASK)


def _decoding(case: attnbench.Case, **options: Any) -> Callable[..., Any]:
    if cut := segments(case):
        options["start_idx"], options["kv_seq_len"] = map(jnp.array, key_ranges(case, cut))
    elif window := band(case):
        options["start_idx"] = None if window[0] is None else jnp.array(case.mask.position(0) - window[0])
    else:
        raise attnbench.Unsupported(NO_SUCH_MASK)
    attnbench.note(detail="gqa")

    def run(q: Any, k: Any, v: Any) -> Any:
        if not case.lse:
            return gqa(q[:, 0], k, v, **options)[:, None].astype(q.dtype)
        out, (total, largest) = gqa(q[:, 0], k, v, **options)
        return out[:, None].astype(q.dtype), (largest + jnp.log(total))[..., None]

    return run
