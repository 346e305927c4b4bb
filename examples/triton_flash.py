"""A flash attention forward pass in Triton."""

# /// script
# dependencies = ["torch", "triton"]
# ///

import os
from collections.abc import Callable
from typing import Any

import torch

import attnbench

if attnbench.device() == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import

import triton
import triton.language as tl

FRAMEWORK = "torch"
LAYOUT = "BHSD"
DEVICES = ("cuda",)
EMULATED_ON = ("cpu",)
FEATURES = ("scale",)
REFUSALS = ("out of resource",)
TUNING = {"block_q": [64, 128], "block_kv": [64, 128], "warps": [4, 8]}


@triton.jit  # type: ignore[untyped-decorator]
def flash(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, scale: tl.tensor,
    SEQ: tl.constexpr, KV_SEQ: tl.constexpr, DIM: tl.constexpr, GROUP: tl.constexpr, CAUSAL: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr,
) -> None:  # fmt: skip
    """One block of queries of one head walks over the keys, keeping a running softmax."""
    blocks = (SEQ + BLOCK_Q - 1) // BLOCK_Q
    head = (tl.program_id(0) // blocks).to(tl.int64)  # offsets can pass 2^31
    first = tl.program_id(0) % blocks * BLOCK_Q
    rows, dims = first + tl.arange(0, BLOCK_Q), tl.arange(0, DIM)
    place = (head * SEQ + rows[:, None]) * DIM + dims
    queries = tl.load(q + place, rows[:, None] < SEQ, 0.0)
    k += head // GROUP * KV_SEQ * DIM
    v += head // GROUP * KV_SEQ * DIM

    top = tl.full([BLOCK_Q], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_Q], tl.float32)
    mixed = tl.zeros([BLOCK_Q, DIM], tl.float32)
    end = KV_SEQ
    if CAUSAL:
        end = tl.minimum(first + BLOCK_Q + KV_SEQ - SEQ, KV_SEQ)
    for start in range(0, end, BLOCK_KV):
        columns = start + tl.arange(0, BLOCK_KV)
        keys = tl.load(k + columns[:, None] * DIM + dims, columns[:, None] < KV_SEQ, 0.0)
        values = tl.load(v + columns[:, None] * DIM + dims, columns[:, None] < KV_SEQ, 0.0)
        seen = columns[None, :] < KV_SEQ
        if CAUSAL:
            seen = seen & (columns[None, :] <= rows[:, None] + KV_SEQ - SEQ)
        scores = tl.where(seen, tl.dot(queries, tl.trans(keys)) * (scale * 1.44269504), -float("inf"))  # in base 2
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        total = total * decay + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * decay[:, None])
        top = new_top
    tl.store(out + place, (mixed / total[:, None]).to(out.dtype.element_ty), rows[:, None] < SEQ)


def prepare(case: attnbench.Case, block_q: int = 128, block_kv: int = 64, warps: int = 8) -> Callable[..., Any]:
    causal = not case.mask.same_as("none")
    if causal and not (case.mask.same_as("causal") and case.seq <= case.kv_seq):
        raise attnbench.Unsupported("only no mask, or a causal one with no empty rows")
    # Triton's interpreter has no bfloat16, and tl.dot would round float32 to TF32.
    if case.dtype != "float16" and (case.dtype, attnbench.device()) != ("bfloat16", "cuda"):
        raise attnbench.Unsupported("only float16, and bfloat16 on a GPU")
    if case.head_dim not in (16, 32, 64, 128, 256):
        raise attnbench.Unsupported("head_dim must be a power of 2, from 16 to 256")
    if case.needs_gradients:
        raise attnbench.Unsupported("no backward pass")
    attnbench.note(mask_path="native")
    launch = flash[(case.batch * case.heads * triton.cdiv(case.seq, block_q),)]
    constants = (case.seq, case.kv_seq, case.head_dim, case.group, causal, block_q, block_kv)

    def run(q: Any, k: Any, v: Any) -> Any:
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        out = torch.empty_like(q)
        launch(q, k, v, out, case.scale, *constants, num_warps=warps)
        return out

    return run
