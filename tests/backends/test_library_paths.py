"""The path that each plugin takes on each GPU architecture. The expected values come from the libraries' sources."""

import runpy

import pytest

from attnbench.errors import Unsupported
from attnbench.kit import require_fp8_result
from attnbench.plan.plan import default_backends
from attnbench.runtime import authoring
from attnbench.runtime.devices import stand_ins
from attnbench.runtime.frameworks import open_framework
from attnbench.runtime.worker.plugin import _execute
from in_process import case_of, fault_of
from linear_kernels import linear_case
from support import ROOT

T4, A100, RTX_4090, H100, B200, RTX_5090 = (7, 5), (8, 0), (8, 9), (9, 0), (10, 0), (12, 0)
HALF = {"dtype": "bfloat16", "head_dim": 128}
MLA = HALF | {"latent": True, "kv_heads": 1, "head_dim": 576, "value_dim": 512}


def function_of(file, name):
    return runpy.run_path(str(ROOT / "backends" / file))[name]


def outcome(function, *arguments):
    """Returns its result, or whose limit it names."""
    try:
        return function(*arguments)
    except Unsupported as error:
        return str(error).partition(":")[0]


@pytest.mark.parametrize(
    ("operator", "values", "fla", "attn_gym"),
    [
        ("gdn", {"seq": 1}, "recurrent", "recurrent"),
        ("gdn", {"seq": 1, "phase": "fwdbwd"}, "chunk", "chunk"),
        ("gdn", {"seq": 65}, "chunk", "chunk"),
        ("gdn", {"seq": 65, "dtype": "float32"}, "library limit", "library limit"),
        ("gdn", {"seq": 65, "dtype": "float32", "precision": "tf32"}, "chunk", "library limit"),
        ("kda", {"seq": 65}, "chunk", "chunk"),
        ("kda", {"seq": 65, "min_gate": -6.0}, "chunk", "library limit"),
        ("kda", {"seq": 1, "min_gate": -60.0}, "recurrent", "recurrent"),
    ],
)
def test_linear_attention_decodes_with_a_recurrent_kernel(operator, values, fla, attn_gym):
    case = linear_case(operator, **HALF | values)
    assert outcome(function_of("fla/_fla_choices.py", "kernel_for"), case) == fla
    assert outcome(function_of("attn-gym/_attn_gym_choices.py", "kernel_for"), case) == attn_gym


def test_fla_is_spared_the_backward_pass_that_old_triton_gets_wrong_on_hopper():
    require = function_of("fla/_fla_choices.py", "require_right_gradients")

    def is_refused(operator="gdn", phase="fwdbwd", gpu=H100, triton="3.6.0", has_tilelang=False):
        return outcome(require, linear_case(operator, phase=phase, **HALF), gpu, triton, has_tilelang) == "build limit"

    assert all([is_refused(), is_refused("simple-gla"), is_refused(triton="3.4.0+git1"), is_refused(triton="3.7.0")])
    assert not any([is_refused("kda"), is_refused(phase="fwd"), is_refused(gpu=B200), is_refused(has_tilelang=True)])
    assert is_refused("simple-gla", has_tilelang=True)
    assert not any(is_refused(triton=version) for version in ("3.3.1", "3.7.1", "3.10.0"))


def test_flash_attn_3_is_never_launched_on_a_gpu_for_which_it_has_no_kernel():
    require = function_of("flash-attn/_flash_choices.py", "require_version_3")
    assert [outcome(require, gpu, True) for gpu in (A100, RTX_4090, H100)] == [None] * 3
    assert [outcome(require, gpu, True) for gpu in (T4, B200, RTX_5090)] == ["library limit"] * 3
    assert [outcome(require, gpu, False) for gpu in (A100, H100)] == ["build limit", None]


def test_flash_attn_4_splits_keys_only_in_inference_on_data_centre_blackwell():
    splits = function_of("flash-attn/_flash_choices.py", "key_splits")
    assert [splits(case_of(), gpu) for gpu in (A100, H100, B200, RTX_5090)] == [1, 1, 0, 1]
    assert splits(case_of(phase="fwdbwd"), B200) == 1


@pytest.mark.parametrize(
    ("gpu", "values", "blocks"),
    [
        (H100, {}, (128, 128)),
        (H100, {"head_dim": 192}, (128, 96)),
        (H100, {"head_dim": 256}, (128, 64)),
        (B200, {"head_dim": 192}, (256, 128)),
        (B200, {"head_dim": 192, "phase": "fwdbwd"}, (256, 256)),
        (A100, {}, "library limit"),
        (RTX_5090, {}, "library limit"),
    ],
)
def test_sparse_blocks_match_the_tiles_of_flash_attn_4(gpu, values, blocks):
    case = case_of(**HALF | values)
    assert outcome(function_of("flash-attn/_flash_choices.py", "sparse_blocks"), case, gpu) == blocks
    assert outcome(function_of("pytorch/_flex_choices.py", "flash_blocks"), case, gpu) == blocks


@pytest.mark.parametrize(
    ("gpu", "values", "expected"),
    [
        (H100, HALF | {"latent": True}, False),
        (H100, MLA, "library limit"),
        (B200, MLA | {"page_size": 64}, True),
        (B200, MLA | {"top_k": 8, "phase": "fwdbwd", "mask": "window:16"}, True),
        (B200, MLA | {"phase": "fwdbwd"}, "library limit"),
        (B200, MLA | {"top_k": 8, "page_size": 64}, "library limit"),
        (B200, MLA | {"mask": "window:16"}, "library limit"),
    ],
)
def test_flash_attn_4_has_latent_attention_on_blackwell(gpu, values, expected):
    needs = function_of("flash-attn/_flash_choices.py", "needs_latent_kernel")
    assert outcome(needs, case_of(**values), gpu) == expected


@pytest.mark.parametrize(
    ("values", "without_flash_3", "with_flash_3"),
    [
        ({"requests": "4q1s99"}, "split-k", "split-k"),
        ({"requests": "4q1s99", "head_dim": 80}, "own choice", "own choice"),
        ({"requests": "4q1s99", "dropout": 0.1}, "own choice", "own choice"),
        ({"requests": "4q4s99", "page_size": 64}, "split-k", "split-k"),
        ({"requests": "4q1s99", "page_size": 16}, "gathered", "paged flash 3"),
        ({"requests": "q17s99", "page_size": 64}, "gathered", "paged flash 3"),
        ({"requests": "q17s99", "page_size": 64, "kv_dtype": "fp8"}, "gathered", "gathered"),
        ({"requests": "64q1s99", "page_size": 64, "heads": 8}, "split-k", "paged flash 3"),
        ({"requests": "64q1s99", "page_size": 64, "heads": 8, "kv_dtype": "fp8"}, "split-k", "split-k"),
        ({"requests": "q17s99"}, "own choice", "own choice"),
        ({"seq": 1, "kv_seq": 99}, "own choice", "own choice"),
    ],
)
def test_xformers_reads_a_cache_in_place_where_an_op_can(values, without_flash_3, with_flash_3):
    route, case = function_of("xformers/_xformers_choices.py", "route"), case_of(**HALF | values)
    assert (route(case, False), route(case, True)) == (without_flash_3, with_flash_3)


def test_a_mixed_batch_is_split_only_where_a_part_gains_a_kernel():
    def parts(file, **values):
        case = case_of(requests="q70_2q1s99_q4s99_q20s99", **HALF | values)
        return len({function_of(file, "part_of_batch")(case, queries) for queries in case.q_lens})

    for file, with_pages in (("xformers/_xformers_choices.py", 3), ("jax/_jax_cudnn_choices.py", 2)):
        assert [parts(file), parts(file, page_size=64), parts(file, mask="window:9")] == [2, with_pages, 1]


FP8_RESULT = """
    import attnbench, torch
    FRAMEWORK, LAYOUT, FEATURES = "torch", "BHSD", ("fp8",)
    def prepare(case):
        seen = attnbench.dense_mask(case)
        def run(q, k, v):
            scores = q.double() @ k.double().mT * case.q_scale * case.k_scale * case.scale
            out = scores.masked_fill(~seen, -torch.inf).softmax(-1) @ v.double()
            return out.float().to(torch.float8_e4m3fn).bfloat16() * case.v_scale
        return run
"""


def test_cudnn_takes_fp8_only_where_a_perfect_fp8_result_passes(box):
    sizes = {"heads": 1, "kv_heads": 1, "seq": 8, "head_dim": 16, "dtype": "fp8"}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in sizes.items()]
    plugin = box.plugin("rounded", base=FP8_RESULT)
    table = box.compare(*plugin, *options, "--kv-seq=8,30000,32768,90000", "--mask=none,causal").table
    assert list(table.status).count("wrong") == 1
    cases = (case_of(**sizes, kv_seq=row.kv_seq, mask=row.mask) for row in table.itertuples())
    assert [outcome(require_fp8_result, case) is None for case in cases] == list(table.status == "ok")


def test_jax_gives_cudnn_only_the_requests_that_its_top_left_mask_suits():
    in_place = function_of("jax/_jax_cudnn_choices.py", "reads_requests_in_place")
    assert all(in_place(case_of(requests=requests)) for requests in ("q70_q9", "4q1s9-99"))
    assert not in_place(case_of(requests="q70s99"))
    assert not in_place(case_of(requests="q70_q9", page_size=16))
    lengths = function_of("jax/_jax_cudnn_choices.py", "packed_lengths")
    assert lengths(case_of(mask="left-padding:40:9")) == [[40], [31, 9]]


@pytest.mark.parametrize(
    "values", [{"requests": "q20s70_2q1s66_q30", "page_size": 16}, {"mask": "left-padding:40:9"}, {"top_k": 8}]
)
def test_jaxs_own_checks_accept_the_calls_to_cudnn(monkeypatch, values):
    jax = pytest.importorskip("jax")
    library = pytest.importorskip("jax._src.cudnn.fused_attention_stablehlo")
    monkeypatch.setattr(library, "check_cudnn_version", lambda: 91900)
    monkeypatch.setattr(library, "check_compute_capability", lambda least: True)
    monkeypatch.setattr(library, "is_cuda_compute_capability_equal", lambda other: False)
    monkeypatch.setattr(authoring.context, "framework", open_framework("jax", "cpu"))
    case = case_of(lse=True, **HALF | values)
    kernel = _execute(ROOT / "backends/jax/jax-cudnn.py", "").prepare(case)
    tokens, cache = ((1, 52), (case.page_count, 16)) if case.packed else ((2, 40), (2, 40))
    q, k = jax.ShapeDtypeStruct((*tokens, 4, 128), "bfloat16"), jax.ShapeDtypeStruct((*cache, 2, 128), "bfloat16")
    if case.packed:
        out, lse = jax.eval_shape(kernel.run, q, *jax.eval_shape(kernel.store, k, k))
    else:
        out, lse = jax.eval_shape(kernel, q, k, k, indices=jax.ShapeDtypeStruct((2, 40, 8), "int32"))
    assert (out.shape, lse.shape) == (q.shape, (tokens[0], 4, tokens[1]))


def test_tokamax_is_pinned_to_a_kernel_that_the_gpu_has():
    choose = function_of("tokamax/_tokamax_choices.py", "implementation_for")
    majors = None, 7, 8, 9, 10, 12
    assert [choose(case_of(), major) for major in majors] == ["xla", "xla", "mosaic", "mosaic", "mosaic", "triton"]
    assert [choose(case_of(phase="bwd"), major) for major in (8, 9)] == ["triton", "mosaic"]
    assert [choose(case_of(dropout=0.1, phase=phase), 9) for phase in ("fwd", "bwd")] == ["triton", "xla"]


def test_pallas_gets_tiles_that_fit_shared_memory():
    forward, backward = (function_of("jax/_pallas_tiles.py", name) for name in ("forward_block", "backward_blocks"))
    cases = [case_of(dtype="float16", seq=256, head_dim=dim) for dim in (64, 96, 128, 256)]
    for capability in ("8.0", "9.0", "10.3"):
        assert [forward(case, capability, 2) for case in cases] == [128, 128, 128, 64]
    for capability in ("8.6", "8.9", "12.0"):
        assert [forward(case, capability, 2) for case in cases] == [128, 64, 64, 32]
        assert backward(cases[0], capability) == (32,) * 4
    assert backward(cases[0], "9.0") == (64, 128, 128, 64)


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@pytest.mark.parametrize("page_size", [16, 24])
def test_flex_splits_a_mixed_batch_on_small_pages(page_size):
    case = case_of(requests="q20s70_2q1s66", page_size=page_size, shared_prefix=page_size, alibi=True, heads=2)
    assert fault_of("torch-flex", case, compile="off") is None


def test_flex_keeps_each_requests_blocks_when_it_lists_them_all_as_partial(monkeypatch):
    from torch.nn.attention.flex_attention import create_block_mask

    monkeypatch.syspath_prepend(ROOT / "backends/pytorch")
    blocks = create_block_mask(lambda b, h, i, j: (j >= 40 * b) & (j < 40 * b + 40), 3, 1, 16, 128, "cpu", 16)
    assert blocks.full_kv_num_blocks.flatten().tolist() == [2, 2, 2]
    merged = function_of("pytorch/_flex_requests.py", "without_full_blocks")(blocks, True)
    listed = [sorted(merged.kv_indices[b, 0, 0, : merged.kv_num_blocks[b, 0, 0]].tolist()) for b in range(3)]
    assert listed == [[0, 1, 2], [2, 3, 4], [5, 6, 7]]
    assert merged.full_kv_num_blocks is None
    assert merged.q_num_blocks.sum() == 9


@pytest.mark.parametrize("values", [{"mask": "left-padding:30:9"}, {"mask": "window:7", "phase": "fwdbwd"}])
def test_sdpa_packs_the_heads_of_padded_decoding_as_transformers_does(values):
    case = case_of(seq=1, kv_seq=30, **values)
    assert fault_of("torch-sdpa", case) is None
    assert "heads packed" in str(authoring.context.notes)
    assert fault_of("torch-sdpa", case, repeat_kv=False) is None
    assert "heads packed" not in str(authoring.context.notes)


def test_jax_empties_the_rows_of_left_padding():
    assert fault_of("jax-xla", case_of(mask="left-padding:12:5", seq=12, heads=2)) is None


def test_the_flash_backend_of_flex_joins_only_cases_with_a_score_mod():
    (gpu,) = stand_ins("cuda", None)
    mod = f"{ROOT}/harness/attnbench/operators/softmax/conformance/sample_score_mod.py:wavy"
    plain, modified = ({one.name for one in default_backends(gpu, [case_of(score_mod=it)])} for it in (None, mod))
    assert modified - plain == {"torch-flex-flash"}
    assert not plain & {"fla", "attn-gym", "flash-qla"}
