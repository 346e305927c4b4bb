"""The properties of an inference engine's cases, and what they cannot be combined with."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench.problem import pages, parsers, requests
from attnbench.problem.definitions import Property
from attnbench.problem.dtypes import QUANTISED
from attnbench.problem.memory_layouts import FUSED_LAYOUTS, MEMORY_LAYOUT

if TYPE_CHECKING:
    from attnbench.operators.softmax.case import SoftmaxCase

# Powers of two, so that the real values are exact in every dtype. No product or ratio of two of them is 1.
Q_SCALE, K_SCALE, V_SCALE = 2.0**-1, 2.0**-2, 2.0**-4
_MOST_TOKENS = 2**30  # kernels index them with 32 bits


def _forward_only(case: SoftmaxCase, what: str) -> str | None:
    return f"{what} has no backward pass. Use --phase fwd." if case.needs_gradients else None


def objection_to_packing(case: SoftmaxCase) -> str | None:
    if not case.packed:
        return None
    if case.batch > requests.MOST_REQUESTS or sum(case.kv_lens) > _MOST_TOKENS:
        return f"a ragged or paged batch may have {requests.MOST_REQUESTS:,} requests and 2^30 keys. Use a smaller one."
    if case.mask.kind in ("padding", "left-padding", "documents"):
        return f"mask {case.mask} gives lengths, which a ragged or paged case has already. Put them in --requests."
    for what, is_set in (("--bias", case.bias), ("--stop-gradient", case.stop_gradient)):
        if is_set:
            return f"{what} is for dense batches. Remove it, or remove --requests and --page-size."
    return None


def _objection_to_pages(case: SoftmaxCase) -> str | None:
    if not case.page_size:
        return None
    if case.seq > case.kv_seq:
        return f"the KV cache includes the queries' own keys. Make --kv-seq at least {case.seq}."
    if case.page_count > pages.MOST_PAGES:
        return f"that makes {case.page_count:,} pages, and the limit is {pages.MOST_PAGES:,}. Use larger pages."
    return _forward_only(case, "a paged cache")


def _objection_to_latent(case: SoftmaxCase) -> str | None:
    if case.latent and case.value_dim > case.head_dim:
        return f"latent attention takes v from the first columns of k. Make --value-dim at most {case.head_dim}."
    return None


def objection_to_fp8(case: SoftmaxCase) -> str | None:
    return _forward_only(case, "FP8") if QUANTISED in (case.dtype, case.kv_dtype) else None


def objection_to_fusing(case: SoftmaxCase) -> str | None:
    if case.memory_layout not in FUSED_LAYOUTS:
        return None
    start = f"with --memory-layout {case.memory_layout}, q, k and v are views of one projection's output"
    if case.page_size:
        return f"{start}, but a paged cache is an array of its own. Remove --page-size, or use --memory-layout sliced."
    if case.latent:
        return f"{start}, but a latent v is part of k. Remove --latent, or use --memory-layout sliced."
    if case.kv_dtype:
        return f"{start}, so they have one dtype. Remove --kv-dtype, or use --memory-layout sliced."
    if case.q_lens != case.kv_lens:
        lengths = "Give requests without cached keys, such as 2q512" if case.requests else "Make --kv-seq equal --seq"
        return f"{start}, so there are as many keys as queries. {lengths}, or use --memory-layout sliced."
    return MEMORY_LAYOUT.objection(case)


PAGE_SIZE = Property(
    "page_size",
    int,
    parsers.whole(2**16, none=None),
    None,
    "Stores K and V in a paged KV cache, with this many tokens in a page.",
    opt_in=True,
    feature="paged",
    objection=_objection_to_pages,
)
LATENT = Property(
    "latent",
    bool,
    parsers.switch,
    False,
    "Whether v is a view of the first `value_dim` columns of k, as in decoding with multi-head latent attention (MLA).",
    opt_in=True,
    objection=_objection_to_latent,
)
KV_DTYPE = Property(
    "kv_dtype",
    str,
    parsers.kv_dtype,
    None,
    "The dtype of the KV cache, if it differs from that of q.",
    label="{} K/V",
    values=(QUANTISED,),
    opt_in=True,
    feature="fp8_kv",
    matters=lambda values: values["dtype"] != QUANTISED,
)
