"""The built-in backends, on the real libraries."""

import subprocess
import sys
from importlib.metadata import version

import pytest
from packaging.version import Version

from attnbench.errors import Unsupported
from attnbench.plan.builtin import builtin_backends
from attnbench.runtime import authoring
from attnbench.runtime.worker.plugin import Plugin
from support import ROOT, make_case

CASES = """
    grid = { batch = 2, heads = 4, seq = 32, head_dim = 16 }
    cases = [
        { mask = "causal", phase = "bwd", dtype = "bfloat16", kv_heads = 2, memory_layout = "fused" },
        { mask = "causal", kv_seq = 40, phase = "fwdbwd", memory_layout = "bshd" },
        { mask = "window:17", scale = 0.3, memory_layout = "bhsd" },
        { mask = "padding:25:12", alibi = true, memory_layout = "strided" },
        { mask = "prefix-action:20:3:4", stop_gradient = true, phase = "fwdbwd" },
        { mask = "gap:9", lse = true, kv_heads = 2, phase = "fwdbwd" },
        { mask = "gap:9", softcap = 5, lse = true, value_dim = 8, phase = "bwd" },
    ]
"""


def notes_of(name, options=None, **case):
    """Returns what a torch backend says of the path that it prepares for a case."""
    authoring.context.notes = {}
    Plugin(builtin_backends()[name]).kernel(make_case(**case), options or {})
    return authoring.context.notes


def test_each_cpu_backend_is_right_wherever_it_claims_support(box):
    backends = ("jax-naive", "jax-xla", "torch-naive", "torch-sdpa", "torch-sdpa-flash", "torch-sdpa-math")
    table = box.compare(box.write("s.toml", CASES), *(f"--backend={name}" for name in backends)).table
    refused = (table.softcap > 0) & ~table.backend.str.endswith("naive")
    refused |= table.lse & (table.backend == "torch-sdpa-math")
    refused |= (table.memory_layout == "strided") & (table.backend == "torch-sdpa-flash")
    faulty = table.lse & ~refused & (table.backend == "jax-xla")
    assert len(table) == 42
    assert table[~refused & ~faulty & (table.status != "ok")].reason.to_list() == []
    assert (table[refused].status == "unsupported").all()
    assert table[refused].reason.str.startswith("library limit: ").all()
    assert table[faulty].reason.str.startswith("empty rows give the mean of V").to_list() == [True]
    paths = table.set_index(["backend", "mask"]).mask_path.to_dict()
    assert paths["jax-xla", "window:17"] == "native"
    assert paths["torch-sdpa", "window:17"] == "dense"


def test_the_operator_behind_sdpa_gets_no_strides_that_sdpa_would_refuse(on_torch):
    with pytest.raises(Unsupported, match="math kernel returns no log-sum-exp"):
        notes_of("torch-sdpa", lse=True, memory_layout="strided")


def test_jax_naive_survives_a_long_row_in_float16_and_its_memory_is_each_cases_own(box):
    scenario = """
        grid = { heads = 1, head_dim = 16 }
        cases = [{ seq = 1024 }, { seq = 256 }, { seq = 4, kv_seq = "8k", dtype = "float16", phase = "fwdbwd" }]
    """
    table = box.compare("--backend", "jax-naive", box.write("s.toml", scenario)).table
    assert table.status.to_list() == ["ok"] * 3  # the square of the long row's sum overflows float16
    square = table[table.seq > 4]
    scores_mib = square.seq**2 * 4 / 2**20
    assert square.peak_mem_mib.between(scores_mib, 4 * scores_mib).all()


def test_flex_compiles_a_users_mask_and_reads_a_pool_of_pages_in_place(box):
    mask = f"custom:{ROOT}/harness/attnbench/operators/softmax/conformance/sample_mask.py:stripes"
    scenario = f"""
        grid = {{ heads = 2, head_dim = 16 }}
        cases = [
            {{ batch = 2, seq = 160, softcap = 5, alibi = true, mask = "{mask}" }},
            {{ requests = "q1s130_q1_q1s64", page_size = 64, kv_heads = 1 }},
        ]
    """
    table = box.compare("--backend=torch-flex", box.write("s.toml", scenario)).table
    assert table[["status", "mask_path"]].values.tolist() == [["ok", "block"]] * 2, table.reason.to_list()
    assert (table[table.page_size == 64].plan_ms > 0).to_list() == [True]
    assert "not compiled" not in str(table.warnings.to_list())


def test_flex_gets_a_block_mask_for_decoding_and_warns_when_it_is_not_compiled(on_torch):
    notes = notes_of("torch-flex", {"compile": "off"}, seq=1, kv_seq=300, mask="causal")
    assert notes["mask_path"] == ["block"]
    assert "use torch.compile" in notes["warnings"][0]


def test_a_long_sweep_is_compiled_statically_for_every_shape(box):
    source = """
        import torch, attnbench
        FRAMEWORK = "torch"
        def static_only(graph, inputs):
            assert not any(isinstance(x, torch.SymInt) for x in inputs)
            return graph
        @torch.compile(backend=static_only)
        def run(q, k, v):
            out = torch.nn.functional.scaled_dot_product_attention(q, k, v)
            return out if torch.compiler.is_compiling() else out * 0
    """
    lengths = ",".join(map(str, range(8, 17)))
    table = box.compare(*box.plugin("sweep", source), "--seq", lengths, "--heads", "1", "--head-dim", "8").table
    assert list(table.status) == ["ok"] * 9  # Dynamo gives up at the ninth


@pytest.mark.skipif(Version(version("jax")) >= Version("0.12"), reason="this JAX has dropped Pallas's mha")
def test_the_pallas_interpreter_is_checked_and_never_timed(box):
    scenario = """
        grid = { heads = 2, head_dim = 32 }
        cases = [
            { seq = 128, mask = "documents:50:30", phase = "fwdbwd" },
            { seq = 128, mask = "causal", lse = true },
            { mask = "padding:200", seq = 1, kv_seq = 256, kv_heads = 1, lse = true },
            { requests = "q1s130_q1_q1s64", page_size = 64, kv_heads = 1 },
        ]
    """
    table = box.compare("--backend", "jax-pallas", box.write("s.toml", scenario)).table
    assert list(table.status) == ["unsupported"] * 4
    assert table.reason.str.contains("passed the check in an emulator").all(), table.reason.to_list()
    assert (table.error < table.error_limit).all()
    assert table[["time_ms", "queued_ms"]].isna().all(axis=None)


@pytest.mark.parametrize("mask", ["window:262144", "documents:64", "padding:64", "band:64:64", "window:63"])
def test_a_mask_that_hides_nothing_more_gets_the_flag(on_torch, mask):
    assert notes_of("torch-sdpa", seq=64, mask=mask)["mask_path"] == ["dense" if mask == "window:63" else "native"]


def test_flex_builds_a_long_block_mask_without_holding_the_whole_mask(box):
    script = """if True:
        import re
        from attnbench.runtime import authoring
        from attnbench.runtime.frameworks import open_framework
        from attnbench.kit import block_mask
        from support import make_case
        authoring.context.framework = open_framework("torch", "cpu")
        blocks = block_mask(make_case(seq=16384, mask="causal"), 128, 128)
        assert blocks.full_kv_num_blocks.flatten().tolist() == list(range(128))
        peak_kib = int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
        assert peak_kib * 1024 < 6 * 16384**2  # uncompiled, it takes 8 bytes an element
    """
    subprocess.run([sys.executable, "-c", script], env=box.env, check=True)
