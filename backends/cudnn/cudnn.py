"""cuDNN through its own front end, which has pages, sinks, FP8, selected keys and linear attention, unlike SDPA."""

# /// script
# dependencies = ["torch", "nvidia-cudnn-frontend>=1.35"]
# tool.attnbench.tested = ["nvidia-cudnn-frontend==1.35.1", "nvidia-cutlass-dsl==4.8.1", "apache-tvm-ffi==0.1.16"]
# ///

from collections.abc import Callable
from typing import Any

import torch

import attnbench
from _cudnn_graph import BOTTOM_RIGHT, TOP_LEFT, Attention, Graphs
from _cudnn_linear import linear
from _cudnn_selection import selecting
from attnbench.kit import (
    Segments,
    additive_mask,
    band,
    int32,
    key_counts,
    marking_empty_rows,
    page_table,
    require_band,
    segments,
    split_mixed_batch,
)

FRAMEWORK = "torch"
LAYOUT = "BSHD"
DEVICES = ("cuda",)
OPERATORS = ("softmax", "gdn", "kda")
FEATURES = (
    "scale", "value_dim", "alibi", "lse", "stop_gradient", "bias", "bias_gradient", "sinks",
    "ragged", "paged", "latent", "fp8", "top_k", "top_k_block", "dropout",
)  # fmt: skip
PLUGIN_LACKS = ("softcap", "score_mod")
REFUSALS = ("proposed a plan for this graph", "No valid engine configs")  # when every engine declines
INSTALL = "pip install nvidia-cudnn-frontend"


@split_mixed_batch(LAYOUT)
def prepare(case: attnbench.Case) -> Any:
    if case.dtype == "float32":
        raise attnbench.Unsupported("library limit: it takes no float32")
    if case.memory_layout == "strided":
        raise attnbench.Unsupported("library limit: it needs a contiguous last axis")
    if case.operator != "softmax":
        return linear(case)
    return selecting(case) if case.top_k else _through_graphs(case)


@attnbench.split_at_stop_gradient(LAYOUT)
def _through_graphs(case: attnbench.Case) -> Callable[..., Any]:
    flags = _request_flags(case) if case.packed else _flags(case)
    options, ragged = flags or ({}, None)
    attnbench.note(mask_path=flags and "native", detail="ragged" if ragged else None)
    adds_sinks = case.sinks and case.seq == 1 and not case.needs_gradients  # its decoding kernel takes none
    graphs = Graphs(case, options | {"attn_scale": case.scale}, ragged, with_stats=case.lse or adds_sinks)
    total = additive_mask(case, masked=not flags)

    def run(q: Any, k: Any, v: Any, bias: Any = None, sinks: Any = None) -> Any:
        shape, q = q.shape[:2], q if ragged else q.view(case.batch, case.seq, *q.shape[2:])
        seed = torch.randint(2**62, (1, 1, 1, 1), device=q.device) if case.dropout else None
        inputs = q, k, v, total(bias), None if sinks is None or adds_sinks else sinks.view(1, -1, 1, 1), seed
        out, stats = Attention.apply(graphs, *inputs) if case.needs_gradients else graphs.forward(*inputs)
        if adds_sinks:  # a sink takes its share from every key alike
            out, stats = out.mul_(torch.sigmoid(stats - sinks[:, None])), torch.logaddexp(stats, sinks[:, None])
        out = out.view(*shape, *out.shape[2:])
        return (out, stats.reshape(*shape, -1).transpose(1, 2)) if case.lse else out

    return marking_empty_rows(case, run)


def _flags(case: attnbench.Case) -> tuple[dict[str, Any], Segments | None] | None:
    """None where the mask or ALiBi must go into the bias. A bias rules out windows and ragged batches."""
    mask, sides = case.mask, None if case.bias else band(case)
    alignment = TOP_LEFT if case.seq == case.kv_seq else BOTTOM_RIGHT
    if case.alibi and not (sides and sides[1] == 0 and case.seq == case.kv_seq):
        return None
    if mask.same_as("none"):
        return {}, None
    takes_band = case.seq == case.kv_seq or not case.dropout  # its dropout does not support a bottom-right mask
    if sides and case.seq <= case.kv_seq and takes_band:
        return {"diagonal_alignment": alignment, "use_alibi_mask": case.alibi, **_bounds(*sides)}, None
    if mask.same_as("causal-top-left"):
        return {"diagonal_band_right_bound": 0}, None
    if mask.kind == "padding":
        return _lengths([case.seq] * case.batch, key_counts(case)), None
    if (
        not case.bias and takes_band and (cut := segments(case)) and all(cut.kv_lens)
    ):  # a segment without keys is not written
        causal = {"diagonal_alignment": alignment, "diagonal_band_right_bound": 0} if cut.causal else {}
        return _lengths(cut.q_lens, cut.kv_lens) | causal, cut
    return None


def _request_flags(case: attnbench.Case) -> tuple[dict[str, Any], Segments | None]:
    """Paged requests with as many queries each are a plain batch."""
    if case.alibi:
        raise attnbench.Unsupported("library limit: its ALiBi does not support requests of unequal length")
    cut, sides = Segments(list(case.q_lens), list(case.kv_lens), causal=False), require_band(case)
    options = _lengths(cut.q_lens, cut.kv_lens)
    if sides != (None, None):
        options |= {"diagonal_alignment": TOP_LEFT if case.q_lens == case.kv_lens else BOTTOM_RIGHT, **_bounds(*sides)}
    if case.page_size:
        table = int32(page_table(case))[:, None, :, None]
        options |= {"paged_attention_k_table": table, "paged_attention_v_table": table}
        options["paged_attention_max_seq_len_kv"] = table.shape[2] * case.page_size
    return options, None if case.page_size and len(set(case.q_lens)) == 1 else cut


def _bounds(left: int | None, right: int | None) -> dict[str, Any]:
    return {"diagonal_band_left_bound": None if left is None else left + 1, "diagonal_band_right_bound": right}


def _lengths(q_lens: list[int], kv_lens: list[int]) -> dict[str, Any]:
    q, kv = (int32(lens).view(-1, 1, 1, 1) for lens in (q_lens, kv_lens))
    return {"use_padding_mask": True, "seq_len_q": q, "seq_len_kv": kv}
