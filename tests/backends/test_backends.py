"""The built-in backends, on the real libraries."""

import subprocess
import sys

from support import ROOT

CASES = """
    grid = { batch = 2, heads = 4, seq = 128, head_dim = 32 }
    cases = [
        { mask = "causal", phase = "bwd", dtype = "bfloat16", kv_heads = 2 },
        { mask = "causal", kv_seq = 160, phase = "fwdbwd", memory_layout = "bshd" },
        { mask = "window:17", scale = 0.3, memory_layout = "bhsd" },
        { mask = "padding:100:50", alibi = true },
        { mask = "prefix-action:98:3:10", stop_gradient = true, phase = "fwdbwd" },
        { mask = "gap:9", lse = true, kv_heads = 2, phase = "fwdbwd" },
        { mask = "gap:9", softcap = 5, lse = true, value_dim = 16, phase = "bwd" },
    ]
"""


def test_each_cpu_backend_is_right_wherever_it_claims_support(box):
    backends = ("jax-naive", "jax-xla", "torch-naive", "torch-sdpa", "torch-sdpa-flash", "torch-sdpa-math")
    table = box.compare(box.write("s.toml", CASES), *(f"--backend={name}" for name in backends)).table
    refused = (table.softcap > 0) & ~table.backend.str.endswith("naive")
    refused |= table.lse & (table.backend == "torch-sdpa-math")
    faulty = table.lse & ~refused & (table.backend == "jax-xla")
    assert len(table) == 42
    assert table[~refused & ~faulty & (table.status != "ok")].reason.to_list() == []
    assert (table[refused].status == "unsupported").all()
    assert table[refused].reason.str.startswith("library limit: ").all()
    assert table[faulty].reason.str.startswith("empty rows give the mean of V").to_list() == [True]
    paths = table.set_index(["backend", "mask"]).mask_path.to_dict()
    assert paths["jax-xla", "window:17"] == "native"
    assert paths["torch-sdpa", "window:17"] == "dense"


def test_jax_naive_has_right_gradients_where_a_rows_sum_squared_overflows_float16(box):
    shape = ("--heads", "1", "--seq", "4", "--kv-seq", "8k", "--head-dim", "16")
    outcome = box.compare("--backend", "jax-naive", *shape, "--dtype", "float16", "--phase", "fwdbwd")
    assert outcome.table.status.to_list() == ["ok"]


def test_jax_memory_holds_the_score_matrix_and_nothing_of_an_earlier_case(box):
    table = box.compare("--backend", "jax-naive", "--heads", "1", "--head-dim", "16", "--seq", "2048,256").table
    scores_mib = table.seq**2 * 4 / 2**20
    assert table.peak_mem_mib.between(scores_mib, 4 * scores_mib).all()


def test_flex_compiles_a_users_mask_and_warns_when_it_is_not_compiled(box):
    scenario = f"""
        backends = ["torch-flex"]
        variants = [{{ backend = "torch-flex", options.compile = ["default", "off"] }}]
        grid = {{ batch = 2, heads = 2, seq = 160, head_dim = 16, softcap = 5, alibi = true }}
        cases = [{{ mask = "custom:{ROOT}/harness/attnbench/run/conformance/sample_mask.py:stripes" }}]
    """
    rows = box.compare(box.write("s.toml", scenario)).table.set_index("variant")
    assert list(rows.status) == ["ok", "ok"], rows.reason.to_list()
    assert list(rows.mask_path) == ["block", "block"]
    assert "use torch.compile" in rows.warnings["compile=off"]
    assert "not compiled" not in str(rows.warnings["compile=default"])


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
    lengths = ",".join(map(str, range(8, 20)))
    table = box.compare(*box.plugin("sweep", source), "--seq", lengths, "--heads", "1", "--head-dim", "8").table
    assert list(table.status) == ["ok"] * 12


def test_the_pallas_interpreter_is_checked_and_never_timed(box):
    scenario = """
        grid = { heads = 2, seq = 128, head_dim = 32 }
        cases = [
            { mask = "documents:50:30", phase = "fwdbwd" },
            { mask = "causal", lse = true },
            { mask = "padding:200", seq = 1, kv_seq = 256, kv_heads = 1, lse = true },
        ]
    """
    table = box.compare("--backend", "jax-pallas", box.write("s.toml", scenario)).table
    assert list(table.status) == ["unsupported"] * 3
    assert table.reason.str.contains("passed the check in an emulator").all(), table.reason.to_list()
    assert (table.error < table.error_limit).all()
    assert table[["time_ms", "queued_ms"]].isna().all(axis=None)


def test_flex_gets_a_block_mask_for_decoding(box):
    options = "--backend torch-flex --heads 2 --kv-heads 1 --seq 1 --kv-seq 300 --head-dim 16 --mask causal"
    assert box.compare(*options.split()).rows.loc["torch-flex", ["status", "mask_path"]].to_list() == ["ok", "block"]


def test_a_mask_that_hides_nothing_more_gets_the_flag(box):
    masks = "window:262144,documents:64,padding:64,band:64:64,window:63"
    table = box.compare("--backend=torch-sdpa", "--backend=jax-xla", "--heads=1", "--seq=64", "--mask", masks).table
    assert (table.status == "ok").all()
    assert table[table.mask_path != "native"][["backend", "mask"]].values.tolist() == [["torch-sdpa", "window:63"]]


def test_flex_builds_a_long_block_mask_without_holding_the_whole_mask(box):
    script = """if True:
        import resource
        from attnbench.runtime import authoring
        from attnbench.runtime.frameworks import open_framework
        from attnbench.kit import block_mask
        from support import make_case
        authoring.context.framework = open_framework("torch", "cpu")
        blocks = block_mask(make_case(seq=32768, mask="causal"), 128, 128)
        assert blocks.full_kv_num_blocks.flatten().tolist() == list(range(256))
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < 2 * 32768**2
    """
    subprocess.run([sys.executable, "-c", script], env=box.env, check=True)
