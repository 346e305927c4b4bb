"""The paths of the built-in backends that only a GPU can run."""

import os
import shlex

import pytest

pytestmark = pytest.mark.gpu

# Such as --import-path options, for libraries that this interpreter lacks.
ENVIRONMENTS = shlex.split(os.environ.get("ATTNBENCH_TEST_OPTIONS", ""))

VARIABLE_LENGTH = """
    backends = ["cudnn", "flash-attn-*", "tokamax", "torch-varlen", "xformers*"]
    grid = { batch = 2, heads = 4, kv_heads = 2, seq = 256, kv_seq = 256, head_dim = 64, lse = true }
    cases = [
        { mask = "documents:100:30", phase = "fwdbwd" },
        { mask = "documents:100:30:bidirectional", phase = "fwdbwd", memory_layout = "bhsd" },
        { mask = "documents:100:30", seq = 64, phase = "fwdbwd" },
        { mask = "documents:100:30", phase = "fwdbwd", memory_layout = "fused" },
        { mask = "documents:100:30", seq = 1 },
        { mask = "padding:200:31", phase = "fwdbwd" },
        { mask = "padding:200:31", seq = 1 },
        { mask = "window:65", phase = "fwdbwd" },
    ]
"""


def test_documents_padding_and_windows_need_no_dense_mask(box):
    table = box.compare(box.write("s.toml", VARIABLE_LENGTH), *ENVIRONMENTS, device="cuda").table
    ran = table[table.status != "unavailable"]
    assert "torch-varlen" in set(ran.backend)
    assert ran[ran.status != "ok"][["backend", "mask", "reason"]].values.tolist() == []
    assert set(ran.mask_path) == {"native"}


def test_sdpa_repeats_keys_only_where_that_reaches_a_fused_kernel(box):
    scenario = """
        backends = ["torch-sdpa"]
        variants = [{ backend = "torch-sdpa" }, { backend = "torch-sdpa", options.repeat_kv = [true, false] }]
        grid = { heads = 8, kv_heads = 2, seq = 1024, head_dim = [64, 512], mask = "causal" }
    """
    table = box.compare(box.write("s.toml", scenario), device="cuda").table
    assert (table.status == "ok").all()
    repeated = table[table.detail == "K/V repeated"]
    assert set(zip(repeated.head_dim, repeated.variant, strict=True)) == {
        (64, "repeat_kv=true"),
        (512, "repeat_kv=true"),
        (512, "default"),
    }
    wide = table[table.head_dim == 512].set_index("variant").peak_mem_mib
    assert wide["default"] < wide["repeat_kv=false"] / 2


def test_flex_takes_a_long_causal_mask_and_many_grouped_queries_on_a_longer_cache(box):
    scenario = """
        backends = ["torch-flex"]
        grid = { mask = "causal" }
        cases = [{ heads = 1, seq = "128k" }, { heads = 8, kv_heads = 2, seq = 100, kv_seq = 256 }]
    """
    table = box.compare(box.write("s.toml", scenario), device="cuda").table
    assert list(table.status) == ["ok", "ok"], table.reason.to_list()


def test_flash_attn_4_takes_a_bias_of_one_element(box):
    options = "--backend=flash-attn-4 --heads=1 --seq=1 --bias=heads --phase=fwd,fwdbwd"
    table = box.compare(*options.split(), *ENVIRONMENTS, device="cuda").table
    if (table.status == "unavailable").all():
        pytest.skip(table.reason[0])
    assert list(table.status) == ["ok", "ok"], table.reason.to_list()


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("torch-sdpa-efficient", "--seq=64 --memory-layout=unaligned"),
        ("torch-sdpa-flash", "--seq=64 --memory-layout=strided"),
        ("torch-varlen", "--seq=64 --memory-layout=strided"),
        ("xformers", "--seq=64 --memory-layout=strided"),
        ("flash-attn-4", "--seq=1 --kv-seq=64 --page-size=64 --head-dim=40"),
        ("flash-attn-4", "--seq=70 --heads=4 --kv-heads=2 --head-dim=128 --value-dim=32 --phase=fwdbwd"),
        ("tokamax", "--seq=2 --kv-seq=8 --mask=gap:6 --phase=fwdbwd"),
        ("xformers", "--seq=1 --value-dim=32 --kv-dtype=fp8"),
    ],
)
def test_a_limit_that_a_library_raises_as_an_error_is_unsupported(box, backend, options):
    row = box.compare("--backend", backend, *options.split(), *ENVIRONMENTS, device="cuda").rows.loc[backend]
    if row.status == "unavailable":
        pytest.skip(row.reason)
    assert (row.status, row.reason.partition(":")[0]) == ("unsupported", "library limit")


@pytest.mark.parametrize(
    ("backends", "options"),
    [
        ("torch-sdpa-[efm]* xformers* flash-attn-2", "--dropout=0.1 --mask=causal --seq=128 --phase=fwdbwd"),
        ("torch-varlen xformers* flash-attn-* jax-cudnn", "--mask=left-padding:128:40 --batch=2 --seq=128"),
        ("torch-sdpa flash-attn-*", "--mask=left-padding:128:40 --batch=2 --seq=1 --kv-seq=128 --kv-heads=2"),
        ("torch-flex* flash-attn-4 xformers torch-sdpa-cudnn", "--top-k=2 --top-k-block=128 --seq=512 --phase=fwdbwd"),
        ("torch-flex xformers jax-cudnn", "--requests=q70s200_3q1s130_q33 --page-size=16,64 --kv-heads=2"),
        ("torch-flex", "--requests=3q2s70-900 --kv-heads=2 --lse=true --phase=fwd,fwdbwd"),
        ("torch-flex", "--seq=256 --kv-heads=1 --head-dim=512 --latent=true --mask=causal --top-k=64"),
        ("cudnn jax-cudnn", "--dtype=fp8 --mask=causal --seq=256 --head-dim=128"),
        ("fla attn-gym flash-qla", "--operator=gdn --requests=q130_q70,4q1 --state=true --qk-heads=2 --head-dim=128"),
    ],
)
def test_the_libraries_are_right_on_the_features_that_they_have(box, backends, options):
    chosen = (f"--backend={name}" for name in backends.split())
    table = box.compare(*chosen, "--heads=4", "--dtype=bfloat16", *options.split(), *ENVIRONMENTS, device="cuda").table
    if (ran := table[table.status != "unavailable"]).empty:
        pytest.skip(table.reason[0])
    assert ran[ran.status != "ok"][["backend", "reason"]].values.tolist() == []


def test_sdpas_cudnn_kernel_is_wrong_exactly_if_its_dropout_mask_repeats(box):
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    v = torch.eye(128, device="cuda", dtype=torch.bfloat16)[None, None]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        dropped = torch.nn.functional.scaled_dot_product_attention(v * 0, v * 0, v, dropout_p=0.1)[0, 0] == 0
    repeats = len(dropped.unique(dim=0)) < 128
    table = box.compare("--backend=torch-sdpa-cudnn", "--seq=128,1k", "--dropout=0.1", device="cuda").table
    assert list(table.status) == ["wrong" if repeats else "ok"] * 2
    assert list(table.reason.fillna("").astype(str).str.contains("repeats between rows")) == [repeats] * 2
