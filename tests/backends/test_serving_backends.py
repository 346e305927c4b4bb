"""The built-in backends on requests, pages and FP8."""

import os
import shlex

import pytest

from attnbench.plan.plan import default_backends
from attnbench.runtime.devices import stand_ins
from support import make_case

ENVIRONMENTS = shlex.split(os.environ.get("ATTNBENCH_TEST_OPTIONS", ""))
CASES = """
    grid = { heads = 4, kv_heads = 2, head_dim = 32 }
    cases = [
        { requests = "q40_q1s70_q1_2q4s33", phase = "fwdbwd" },
        { requests = "q20_q1s70", mask = "prefix-lm:9", alibi = true, memory_layout = "bshd" },
        { requests = "q1s130_q1_q1s64", page_size = 64, kv_dtype = "fp8", dtype = "bfloat16" },
        { batch = 2, seq = 3, kv_seq = 64, page_size = 1, latent = true, value_dim = 16, sinks = true, lse = true },
        { batch = 2, seq = 30, dtype = "fp8" },
    ]
"""


def test_the_naive_backends_do_everything_and_the_padded_ones_what_their_libraries_have(box):
    backends = ("*-naive", "jax-xla", "torch-sdpa")
    table = box.compare(box.write("s.toml", CASES), *(f"--backend={name}" for name in backends)).table
    lacking = ~table.backend.str.endswith("naive") & (table.sinks | (table.dtype == "fp8"))
    assert table[~lacking].status.to_list() == ["ok"] * 16, table.reason.to_list()
    assert table[lacking].reason.str.startswith("library limit").all()
    assert set(table[table.detail.fillna("").str.contains("padded")].backend) == {"jax-xla", "torch-sdpa"}


def test_a_backend_that_compiles_for_minutes_joins_only_the_cases_that_it_is_for():
    (gpu,) = stand_ins("cuda", None)
    dense, paged = ({one.name for one in default_backends(gpu, [make_case(page_size=size)])} for size in (None, 16))
    assert paged - dense == {"flashinfer"}


@pytest.mark.gpu
def test_a_graph_replays_each_phase_on_new_inputs_and_holds_its_memory(box):
    scenario = """
        backends = ["torch-naive", "torch-sdpa", "jax-cudnn", "jax-xla"]
        grid = { heads = 2, seq = 256, mask = "causal", phase = ["fwd", "bwd", "fwdbwd"] }
    """
    eager, graph = (
        box.compare(box.write("s.toml", scenario), f"--launch={launch}", out=f"{launch}.csv", device="cuda").table
        for launch in ("eager", "graph")
    )
    assert graph.status.to_list() == ["ok"] * 12, graph.reason.to_list()
    # By phase, since rows are in the order in which they finished.
    held, peaks = (t[t.backend == "torch-naive"].set_index("phase").peak_mem_mib.to_dict() for t in (graph, eager))
    assert held == pytest.approx(peaks, rel=0.5)


@pytest.mark.gpu
def test_a_call_that_waits_for_the_gpu_cannot_be_captured_and_spoils_no_other(box):
    source = """
        import torch
        FRAMEWORK, LAYOUT = "torch", "BHSD"
        def run(q, k, v):
            if q.shape[2] == 64:
                q.sum().item()
            return torch.nn.functional.scaled_dot_product_attention(q, k, v)
    """
    table = box.compare(*box.plugin("waits", base=source), "--seq=64,128", "--launch=graph", device="cuda").table
    assert dict(zip(table.seq, table.status, strict=True)) == {64: "unsupported", 128: "ok"}
    assert "cannot be captured in a graph" in table.reason.dropna().item()


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cudnn", "flashinfer"])
def test_the_libraries_of_engines_split_batches_select_keys_and_run_linear_attention(box, backend):
    scenario = """
        grid = { heads = 4, head_dim = 128, dtype = "bfloat16" }
        cases = [
            { requests = "q200s300_3q1s500_q90", kv_heads = 2, page_size = 16, lse = true },
            { seq = 512, top_k = 2, top_k_block = 128 },
            { operator = "gdn", qk_heads = 2, requests = "q200_q70", state = true },
            { operator = ["gdn", "kda"], batch = 4, seq = 1, state = true },
        ]
    """
    table = box.compare(box.write("s.toml", scenario), f"--backend={backend}", *ENVIRONMENTS, device="cuda").table
    if (table.status == "unavailable").all():
        pytest.skip(f"{backend} is not installed")
    assert table.status.to_list() == ["ok"] * 5, table.reason.to_list()
    assert table.detail.fillna("").str.contains("split into 2 calls").sum() == 1
