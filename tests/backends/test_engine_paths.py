"""Which kernels cudnn and flashinfer choose on each GPU, and the page tables that flashinfer builds for them."""

import itertools
import math
import runpy
import sys
from unittest import mock

import pytest
import torch

from attnbench.errors import Unsupported
from attnbench.operators.grid import checked_case
from attnbench.plan.plan import default_backends
from attnbench.runtime.devices import stand_ins
from in_process import case_of, fault_of
from support import ROOT

T4, A100, H100, B200, RTX_5090 = (7, 5), (8, 0), (9, 0), (10, 0), (12, 0)
FLASHINFER = runpy.run_path(str(ROOT / "backends/flashinfer/_flashinfer_choice.py"))
CUDNN = runpy.run_path(str(ROOT / "backends/cudnn/_cudnn_choice.py"))
DECODING, PREFILL = {"requests": "2q1s99", "page_size": 16}, {"requests": "q200", "page_size": 16}
LATENT = {"latent": True, "heads": 16, "kv_heads": 1, "head_dim": 576, "value_dim": 512}


def softmax_case(**values):
    return case_of(**{"dtype": "bfloat16", "head_dim": 64} | values)


def linear_case(operator, **values):
    return checked_case({"operator": operator, "heads": 4, "head_dim": 128, "dtype": "bfloat16", "seq": 70} | values)


def outcome(choose, *arguments):
    try:
        return choose(*arguments)
    except Unsupported as refusal:
        return str(refusal).partition(" ")[0]  # whose limit it is


@pytest.mark.parametrize(
    ("values", "wanted", "on_each_gpu"),
    [
        (DECODING, "auto", "auto fa2 trtllm-gen auto"),
        (PREFILL, "auto", "auto auto trtllm-gen auto"),
        (DECODING | {"sinks": True}, "auto", "auto fa2 trtllm-gen auto"),
        (DECODING | {"page_size": None}, "auto", "auto fa2 auto auto"),
        (DECODING | {"page_size": 24}, "auto", "auto fa2 auto auto"),
        (DECODING | {"softcap": 30}, "auto", "auto fa2 auto auto"),
        (DECODING | {"kv_dtype": "fp8"}, "auto", "auto fa2 trtllm-gen auto"),
        (PREFILL | {"kv_dtype": "fp8"}, "auto", "auto auto auto auto"),
        (DECODING | {"dtype": "fp8"}, "auto", "plugin auto trtllm-gen plugin"),
        (DECODING | LATENT, "auto", "auto auto auto auto"),
        (PREFILL | {"top_k": 8}, "auto", "fa2 fa2 fa2 fa2"),
        (PREFILL | LATENT | {"top_k": 8}, "auto", "fa2 fa3 fa2 fa2"),
        ({"seq": 256, "top_k": 1, "top_k_block": 128}, "auto", "fa2 fa3 fa2 fa2"),
        (PREFILL, "fa3", "library fa3 library library"),
        (DECODING | LATENT, "fa3", "library fa3 library library"),
        (PREFILL, "trtllm-gen", "library library trtllm-gen library"),
        (PREFILL | {"head_dim": 80}, "auto", "library library library library"),
        (DECODING | {"head_dim": 96}, "fa2", "library library library library"),
    ],
)
def test_flashinfers_kernel_for_softmax(values, wanted, on_each_gpu):
    case, gpus = softmax_case(**values), (A100, H100, B200, RTX_5090)
    assert [outcome(FLASHINFER["softmax_kernel"], case, gpu, wanted) for gpu in gpus] == on_each_gpu.split()


def test_flashinfer_takes_only_float16_on_a_t4():
    cases = (softmax_case(**DECODING, dtype=dtype) for dtype in ("float16", "bfloat16"))
    assert [outcome(FLASHINFER["softmax_kernel"], case, T4, "auto") for case in cases] == ["auto", "library"]


@pytest.mark.parametrize(
    ("operator", "values", "on_each_gpu"),
    [
        ("gdn", {}, "chunked chunked"),
        ("gdn", {"seq": 1, "state": True}, "recurrent recurrent"),
        ("gdn", {"seq": 1, "state": True, "dtype": "float16"}, "chunked chunked"),
        ("gdn", {"seq": 1, "state": True, "head_dim": 256}, "library library"),
        ("gdn", {"phase": "fwdbwd"}, "library library"),
        ("kda", {"seq": 1, "state": True}, "recurrent recurrent"),
        ("kda", {}, "library plugin"),
    ],
)
def test_flashinfers_kernel_for_linear_attention(operator, values, on_each_gpu):
    case = linear_case(operator, **values)
    assert [outcome(FLASHINFER["linear_kernel"], case, gpu) for gpu in (H100, B200)] == on_each_gpu.split()


def test_flashinfer_joins_a_run_of_its_linear_operators():
    (gpu,) = stand_ins("cuda", None)
    assert {"cudnn", "flashinfer"} <= {one.name for one in default_backends(gpu, [linear_case("gdn")])}


def test_cudnn_repeats_heads_and_bounds_gates_only_where_its_engine_needs_that():
    grouped = [linear_case(one, qk_heads=2, phase=phase) for one in ("gdn", "kda") for phase in ("fwd", "fwdbwd")]
    assert [CUDNN["needs_equal_heads"](case, H100) for case in grouped] == [True, True, False, True]
    assert not any(CUDNN["needs_equal_heads"](case, B200) for case in grouped)
    steep = linear_case("kda", min_gate=-20)
    assert [outcome(CUDNN["require_linear"], steep, gpu) for gpu in (H100, B200)] == ["library", None]


@pytest.mark.parametrize(
    ("values", "gpus"),
    [
        (LATENT, [H100]),
        (LATENT | {"heads": 64}, [H100, B200]),
        ({}, []),
        ({"top_k_block": 64}, [H100, B200, RTX_5090]),
        ({"top_k_block": 64, "phase": "fwdbwd"}, [H100, B200]),
        ({"top_k_block": 64, "mask": "causal"}, []),
    ],
)
def test_the_gpus_on_which_cudnn_selects_keys(values, gpus):
    case = softmax_case(top_k=2, **values)
    assert [gpu for gpu in (A100, H100, B200, RTX_5090) if not outcome(CUDNN["require_selection"], case, gpu)] == gpus


class PagedWrapper:
    """Stands in for FlashInfer's prefill wrapper. Like it, this reads the page table when it runs."""

    def __init__(self, *_, backend=None, **__):
        self._backend = backend

    def plan(self, queries, starts, pages, last, *_, sm_scale, causal=False, **__):
        self.planned = queries, starts, pages, last, sm_scale, causal

    def run(self, q, cache, out=None, return_lse=False):
        queries, starts, pages, last, scale, causal = self.planned
        outs, lses = [], []
        for rows, own, tail in zip(itertools.pairwise(queries), itertools.pairwise(starts), last, strict=True):
            assert pages[slice(*own)].min() >= 0
            k, v = (x[pages[slice(*own)]].flatten(0, 1)[: (own[1] - own[0] - 1) * x.shape[1] + tail] for x in cache)
            k, v = (x.float().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
            scores = torch.einsum("ihd,jhd->hij", q[slice(*rows)].float(), k) * scale
            hidden = torch.ones(scores.shape[1:]).triu(len(k) - scores.shape[1] + 1).bool() & causal
            scores = scores.masked_fill(hidden, -math.inf)
            outs.append(torch.einsum("hij,jhd->ihd", scores.softmax(-1), v).to(q.dtype))
            lses.append(scores.logsumexp(-1).T / math.log(2))
        return (torch.cat(outs), torch.cat(lses)) if return_lse else torch.cat(outs)


class DecodingWrapper(PagedWrapper):
    def plan(self, starts, *others, q_len_per_req, **keywords):
        super().plan(torch.arange(len(starts)) * q_len_per_req, starts, *others, causal=True, **keywords)


class CascadeWrapper:
    def __init__(self, levels, workspace):
        self.levels = [PagedWrapper() for _ in range(levels)]

    def plan(self, *tables, causal, **keywords):
        for level, *own in zip(self.levels, *tables, strict=True):
            level.plan(*own, causal=causal and level is self.levels[-1], **keywords)

    def run(self, q, cache):
        outs, lses = map(torch.stack, zip(*(one.run(q, cache, return_lse=True) for one in self.levels), strict=True))
        return (outs * (lses * math.log(2)).softmax(0)[..., None]).sum(0).to(q.dtype)


@pytest.mark.parametrize(
    ("gpu", "values", "options"),
    [
        (H100, {"requests": "q20s24_2q1s9_q18", "page_size": 4, "lse": True}, {}),
        (B200, {"requests": "q20s24_q1s9_2q3s19", "page_size": 16}, {}),
        (H100, {"requests": "q2s9_q3s14", "page_size": 4, "shared_prefix": 4}, {"cascade": True}),
        (H100, {"seq": 4, "top_k": 3, "mask": "causal", "lse": True}, {}),
        (H100, {"requests": "q2s9_q1s2", "page_size": 4, "top_k": 5}, {}),
        (H100, {"seq": 6, "kv_seq": 12, "top_k": 2, "top_k_block": 4, "lse": True}, {}),
    ],
)
def test_flashinfers_page_tables_name_the_right_keys(monkeypatch, request, gpu, values, options):
    library = mock.Mock(
        BatchPrefillWithPagedKVCacheWrapper=PagedWrapper,
        BatchDecodeWithPagedKVCacheWrapper=DecodingWrapper,
        MultiLevelCascadeAttentionWrapper=CascadeWrapper,
    )
    monkeypatch.setitem(sys.modules, "flashinfer", library)
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", "")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: gpu)
    monkeypatch.setattr("attnbench.runtime.worker.plugin.device", lambda: "cuda")
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in [*sys.modules] if name.startswith("_flashinfer")])
    assert fault_of("flashinfer", softmax_case(**values), **options) is None
