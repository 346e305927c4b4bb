"""PyTorch's FlexAttention, compiled."""

# /// script
# dependencies = ["torch>=2.9"]
# ///

import functools
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch.nn.attention.flex_attention import AuxRequest, flex_attention

import attnbench
from _torch_masks import block_mask

FRAMEWORK = "torch"
LAYOUT = "BHSD"
FEATURES = ("scale", "value_dim", "softcap", "alibi", "lse", "stop_gradient")
REFUSALS = (
    "must be divisible by",  # the forward tile does not divide the mask's block
    "No choices to select",  # nor the backward tile
    "out of resource",  # the tile overflows shared memory
    "NYI",
    "NotImplementedError",
)
INSTALL = "pip install torch"
TUNING = {"compile": ["max-autotune-no-cudagraphs"]}


@attnbench.split_at_stop_gradient(LAYOUT)
def prepare(
    case: attnbench.Case,
    compile: Literal["off", "default", "max-autotune-no-cudagraphs"] = "default",
    block_q: int = 128,
    block_kv: int = 128,
    kernel_options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    if compile == "off":
        attnbench.note(
            warning="not compiled: Flex then builds the whole score matrix; use torch.compile(flex_attention)"
        )
        attention = flex_attention
    else:
        attention = torch.compile(flex_attention, mode=compile, dynamic=False, fullgraph=True)
    if kernel_options is None and case.seq < 128 and case.seq * case.group > block_q:
        kernel_options = {"FORCE_USE_FLEX_ATTENTION": True}  # its decoding kernel needs a group's queries in one block
    run = functools.partial(
        attention,
        score_mod=_score_mod(case),
        block_mask=_block_mask(case, block_q, block_kv),
        scale=case.scale,
        enable_gqa=case.group > 1,
        kernel_options=kernel_options,
    )
    if not case.lse:
        return run

    def run_with_lse(q: Any, k: Any, v: Any) -> tuple[Any, Any]:
        out, extras = run(q, k, v, return_aux=AuxRequest(lse=True))
        return out, extras.lse

    return run_with_lse


def _block_mask(case: attnbench.Case, block_q: int, block_kv: int) -> Any:
    # Below 128 queries Flex runs its decoding kernel, which spreads the keys over the card only given a block mask.
    if case.mask.same_as("none") and case.seq >= 128:
        attnbench.note(mask_path="native")
        return None
    return block_mask(case, block_q, block_kv)


def _score_mod(case: attnbench.Case) -> Callable[..., Any] | None:
    softcap, mask = case.softcap, case.mask
    slopes = torch.tensor(case.alibi_slopes, device=attnbench.device()) if case.alibi else None

    def change(score: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        if softcap:
            score = torch.tanh(score / softcap) * softcap
        return score if slopes is None else score - slopes[h] * (mask.position(i) - j).abs()

    return change if softcap or case.alibi else None
