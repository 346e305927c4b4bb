"""The properties of a softmax case, in the order of their columns. A feature brings its own."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from attnbench.operators.softmax import features, input_files, serving
from attnbench.operators.softmax.masks import mask_option, mask_spelling
from attnbench.operators.softmax.shared_prefix import SHARED_PREFIX
from attnbench.problem import parsers
from attnbench.problem import properties as common
from attnbench.problem.definitions import Property
from attnbench.problem.memory_layouts import MEMORY_LAYOUT
from attnbench.problem.properties import basic
from attnbench.problem.requests import LONGEST_SEQUENCE

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase


def _needs_whole_groups(case: SoftmaxCase) -> str | None:
    if case.heads % case.kv_heads == 0:
        return None
    return f"heads ({case.heads}) must be a multiple of kv_heads ({case.kv_heads})."


def _needs_a_prefix(case: SoftmaxCase) -> str | None:
    if not case.stop_gradient or (case.seq == case.kv_seq and 0 < case.mask._closed_prefix() < case.seq):
        return None
    return (
        f"a stop-gradient cuts at the end of a prefix, and mask {case.mask} has none within seq {case.seq}. "
        "Use prefix-lm or prefix-action with seq = kv_seq, or pass --stop-gradient false."
    )


def _needs_room_for_the_shift(case: SoftmaxCase) -> str | None:
    """The shift is the product of one channel of q and one of k, so their dtype limits it."""
    most = case.scale * (2**13 if case._has_fp8_queries else 2**21 if case.kv_dtype else 2**28)
    if abs(case.logit_shift) <= most:
        return None
    return f"at this scale and dtype, that shift would overflow q and k. Keep --logit-shift within ±{most:.0f}."


LISTED = (
    common.OPERATOR,
    common.BATCH,
    common.HEADS,
    basic(
        "kv_heads",
        int,
        parsers.whole(2**14),
        None,
        "The number of KV heads. Fewer than `heads` gives grouped-query attention (GQA), and 1 gives MQA.",
        follows="heads",
        objection=_needs_whole_groups,
    ),
    common.SEQ,
    basic(
        "kv_seq",
        int,
        parsers.whole(LONGEST_SEQUENCE),
        None,
        "The sequence length of the keys and values. In decoding, this is the length of the KV cache.",
        follows="seq",
    ),
    replace(common.REQUESTS, objection=serving.objection_to_packing),
    serving.PAGE_SIZE,
    SHARED_PREFIX,
    common.HEAD_DIM,
    common.VALUE_DIM,
    serving.LATENT,
    replace(common.DTYPE, objection=serving.objection_to_fp8),
    serving.KV_DTYPE,
    basic(
        "mask",
        str,
        mask_option,
        lambda values: "causal" if values["requests"] or values["page_size"] else "none",
        "The attention mask, such as `causal` or the sliding window `window:1024`. `attnbench list` shows all masks.",
        default_help="none, or causal with requests or pages",
        parse_stored=mask_spelling,
    ),
    common.PHASE,
    common.SCALE,
    *(described for feature in features.ALL for described in feature.properties),
    Property(
        "lse",
        bool,
        parsers.switch,
        False,
        "Whether the call also returns the log-sum-exp (LSE) of each query's logits.",
        opt_in=True,
    ),
    Property(
        "stop_gradient",
        bool,
        parsers.switch,
        False,
        "Whether queries after the mask's prefix pass no gradient to the prefix's K and V.",
        opt_in=True,
        objection=_needs_a_prefix,
    ),
    common.PRECISION,
    replace(MEMORY_LAYOUT, objection=serving.objection_to_fusing),
    Property(
        "logit_gain",
        float,
        parsers.real(0.01, 100),
        1.0,
        "The standard deviation of the attention logits. Larger values give a sharper softmax.",
    ),
    Property(
        "logit_shift",
        float,
        parsers.real(-1e6, 1e6),
        0.0,
        "Adds a constant to all attention logits, to test numerical stability.",
        objection=_needs_room_for_the_shift,
    ),
    Property(
        "value_outlier",
        float,
        parsers.real(-1e4, 1e4),
        0.0,
        "Makes the first channel of v an outlier of about this value, to test accuracy.",
        matters=lambda values: not values["latent"],
    ),
    input_files.INPUTS,
)
