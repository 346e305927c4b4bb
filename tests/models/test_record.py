"""`attnbench.record`: what it sees, and that the program does not notice."""

import collections
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import programs
import pytest
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import attnbench
from attnbench.integrations.recording.descriptions import Descriptions
from attnbench.integrations.recording.session import Recording
from attnbench.integrations.recording.workload_file import omissions
from attnbench.operators.families import representatives
from attnbench.plan.shapes.reader import read_shapes
from support import make_case


@pytest.fixture
def recorded(tmp_path):
    """Runs a function, and returns the calls by the values of these properties, as `--shapes` reads them."""

    def run(function, *names):
        with attnbench.record(path := tmp_path / "workload.csv"):
            run.result = function()
        run.entries = read_shapes(path, "float32", {}).entries
        calls = collections.Counter()
        for entry in run.entries:
            calls[" ".join(str(getattr(entry.case, name)) for name in names)] += entry.calls
        return calls

    return run


def qkv(*shape, **options):
    return [torch.randn(shape or (1, 2, 8, 16), **options) for _ in range(3)]


@pytest.mark.parametrize(
    ("program", "names", "expected"),
    [
        (programs.vit, "seq kv_seq mask phase", {"17 17 none fwd": 3}),
        (
            programs.whisper,
            "seq kv_seq mask phase",
            {"12 12 none fwdbwd": 2, "5 5 causal fwdbwd": 3, "5 12 none fwdbwd": 3},
        ),
        (programs.gpt2, "seq mask phase memory_layout dropout", {"8 causal fwdbwd fused 0.1": 2}),
        (programs.generate, "seq bias", {"6 None": 2, "1 None": 2 * 19}),
        (programs.generate_with_gqa, "seq heads kv_heads bias", {"6 2 2 None": 2, "1 2 1 None": 2 * 19}),
        (programs.generate_from_one_prompt, "seq heads kv_heads bias", {"6 2 2 None": 2, "1 2 1 None": 2 * 19}),
    ],
)
def test_the_counts_match_the_models_layers_and_its_results_stay(recorded, program, names, expected):
    assert recorded(program, *names.split()) == expected
    assert all(torch.equal(*pair) for pair in zip(program(), recorded.result, strict=True))
    assert len(recorded.entries) <= 6
    assert program is not programs.generate or {it.case.mask.kind for it in recorded.entries} == {"left-padding"}
    assert all(entry.called_from.startswith("modeling_") and entry.program_ms > 0 for entry in recorded.entries)


def test_rows_that_share_a_mask_stay_rows_unless_they_decode_a_left_padded_batch(recorded):
    def program():
        (q, k, v), keys = qkv(2, 2, 8, 16), torch.arange(8).expand(2, 1, 1, 8)
        sdpa(q, k, v, keys > 2)  # an encoder
        sdpa(q[:, :, :3], k, v, keys < 5)
        sdpa(q[:, :, :4].transpose(1, 2).contiguous().transpose(1, 2), k, v, keys > 2)  # cross-attention

    assert recorded(program, "heads", "seq") == {"2 8": 1, "2 3": 1, "2 4": 1}


def test_many_lengths_become_a_few_cases_with_the_same_work():
    calls = {make_case(seq=1, kv_seq=length): 3 for length in range(2, 2000)}
    chosen = representatives(calls)
    assert len(set(chosen.values())) == 5
    assert sum(case.kv_seq for case in chosen.values()) == pytest.approx(sum(range(2, 2000)), rel=0.01)


def test_the_keys_that_a_mask_shows_decide_who_stands_for_a_case():
    def stand_ins(cases):
        return collections.Counter(str(one.mask) for one in representatives(dict.fromkeys(cases, 1)).values())

    windows = (make_case(seq=1, kv_seq=length, mask=f"window:{size}") for length in range(100, 300) for size in (8, 96))
    assert stand_ins(windows) == {"window:8": 200, "window:96": 200}
    filling = stand_ins(make_case(seq=1, kv_seq=512, mask=f"padding:{keys}") for keys in range(2, 500))
    assert len(filling) == 5
    assert sum(int(mask[8:]) * n for mask, n in filling.items()) == pytest.approx(sum(range(2, 500)), rel=0.01)
    assert stand_ins(make_case(seq=128, mask=f"padding:{keys}") for keys in (127, *range(8, 20)))["padding:127"] == 1


def test_only_a_backward_pass_that_ran_counts_and_it_counts_once(recorded):
    def program():
        tensors = qkv(requires_grad=True)
        first, _ = sdpa(*tensors), sdpa(*tensors)
        first.sum().backward(retain_graph=True)
        first.sum().backward()
        with torch.autocast("cpu"):
            checkpoint(lambda *x: sdpa(*x).sin(), *tensors, use_reentrant=False).sum().backward()

    expected = {"float32 fwd": 1, "float32 fwdbwd": 1, "bfloat16 fwd": 1, "bfloat16 fwdbwd": 1}
    assert recorded(program, "dtype", "phase") == expected


def test_a_pinned_kernel_or_a_needless_mask_tensor_decides_the_programs_backend(recorded):
    def program():
        sdpa(*qkv())
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            sdpa(*qkv(1, 2, 9, 16))
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            sdpa(*qkv(1, 2, 10, 16))
        sdpa(*qkv(), torch.ones(8, 8, dtype=torch.bool).tril().expand(1, 2, 8, 8))

    recorded(program)
    expected = ["torch-sdpa", "torch-sdpa-math", "torch-sdpa-flash", "torch-sdpa [mask_tensor=true]"]
    assert [entry.program_backend for entry in recorded.entries] == expected


def test_shapes_that_rule_out_the_fused_kernels_make_the_math_kernel_the_baseline(recorded):
    def program():
        sdpa(*qkv(2, 8, 16))
        sdpa(*qkv(1, 2, 9, 16), torch.ones(2, 9, 9, dtype=torch.bool).tril())
        sdpa(qkv(1, 2, 10, 16)[0], *qkv(1, 1, 10, 16)[:2])
        sdpa(qkv(1, 2, 11, 16)[0], *qkv(1, 1, 11, 16)[:2], enable_gqa=True)

    recorded(program)
    assert [entry.program_backend for entry in recorded.entries] == [*["torch-sdpa [fused=false]"] * 3, "torch-sdpa"]


def test_frozen_attention_in_a_compiled_training_step_has_no_backward_pass(recorded):
    torch.compiler.reset()
    step = torch.compile(lambda q, weight: (sdpa(q, q, q[..., :8]) * weight).sum(), backend="aot_eager")
    assert recorded(lambda: step(qkv()[0], torch.ones(1, requires_grad=True)).backward(), "phase") == {"fwd": 1}


def test_a_case_with_a_second_derivative_is_left_out_everywhere(recorded):
    def program():
        q, k, v = qkv(requires_grad=True)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            torch.autograd.grad(sdpa(q, k, v).sum(), q, create_graph=True)
        sdpa(q, k, v).sum().backward()
        sdpa(q, k, v, is_causal=True).sum().backward()

    with pytest.warns(match="differentiated twice"):
        assert recorded(program, "mask") == {"causal": 1}


def test_torch_func_works_after_a_kernel_was_called_directly(recorded):
    def program():
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v)
        return torch.func.grad(lambda q: sdpa(q, k, v).sum())(q)

    q, k, v = qkv()
    with pytest.warns(match="Left out"):
        recorded(program)
    torch.testing.assert_close(recorded.result, program())


def test_the_share_is_unknown_where_threads_overlap(recorded):
    class Meeting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            if "attention" in str(operator):
                both.wait(60)
            return operator(*arguments, **keywords or {})

    def attend(tensors):
        with Meeting():
            sdpa(*tensors)

    both = threading.Barrier(2)
    with pytest.warns(match="Several threads"), ThreadPoolExecutor(2) as threads:
        recorded(lambda: list(threads.map(attend, [qkv(), qkv()])))
    assert [(entry.calls, entry.program_s) for entry in recorded.entries] == [(2, None)]


def test_no_tensor_outlives_the_programs_use(recorded):
    def program():
        q, k, v = (x * 2 for x in qkv(requires_grad=True))
        sdpa(q, k, v)
        return weakref.ref(q.untyped_storage())

    gc.disable()
    try:
        assert recorded(program, "seq") == {"8": 1}
        assert recorded.result() is None
    finally:
        gc.enable()


def test_multi_head_attention_is_seen_on_its_fast_path_too(recorded):
    layer, x = torch.nn.TransformerEncoderLayer(32, 2, 16, dropout=0, batch_first=True), torch.randn(2, 8, 32)

    def program():
        layer(x).sum().backward()
        with torch.no_grad():
            layer.eval()(x, src_key_padding_mask=torch.arange(8) >= torch.tensor([[8], [5]]))

    assert recorded(program, "head_dim", "mask", "phase") == {"16 none fwdbwd": 1, "16 padding:8:5 fwd": 1}


@pytest.mark.parametrize(("backend", "value_dim"), [("eager", 16), ("aot_eager", 16), ("aot_eager", 8)])
def test_compiled_code_is_counted_each_time_that_it_runs(recorded, backend, value_dim):
    """With another value_dim, SDPA has no fused kernel on a CPU, and the compiler takes it apart."""
    torch.compiler.reset()
    step = torch.compile(lambda q: sdpa(q, q, q[..., :value_dim] + 1, is_causal=True).sum(), backend=backend)

    def program():
        for seq in (8, 8, 12, 20):
            step(torch.randn(1, 2, seq, 16, requires_grad=True)).backward()

    expected = {"8 causal fwdbwd": 2, "12 causal fwdbwd": 1, "20 causal fwdbwd": 1}
    assert recorded(program, "seq", "mask", "phase") == expected


def test_a_compiled_encoder_with_dropout_is_seen_and_compiling_is_no_part_of_its_time(recorded):
    torch.compiler.reset()
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    step = torch.compile(layer, backend="aot_eager")

    def program():
        step(torch.randn(3, 8, 16)).sum().backward()

    assert recorded(program, "batch", "heads", "seq", "head_dim", "dropout", "phase") == {"3 2 8 8 0.1 fwdbwd": 1}
    assert recorded.entries[0].startup_s > 0
    with pytest.warns(UserWarning, match="Left out 1 call .* nn.MultiheadAttention with a mask.* share .* unknown"):
        recorded(lambda: (program(), step(torch.randn(3, 8, 16), src_key_padding_mask=torch.zeros(3, 8))))
    assert recorded.entries[0].program_s is None


def test_the_time_of_calls_without_a_case_is_kept(recorded):
    with pytest.warns(UserWarning, match="Left out 1 call") as warned:
        recorded(lambda: (sdpa(*qkv()), sdpa(*qkv(dtype=torch.float64))))
    assert f"took {1000 * recorded.entries[0].left_out_s:,.1f} ms" in str(warned[0].message)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_is_recorded_with_its_mods(recorded):
    document = torch.tensor([0, 0, 0, 1, 1, 1, 1, 1])
    blocks = create_block_mask(lambda b, h, i, j: (i >= j) & (document[i] == document[j]), None, None, 8, 8, "cpu")
    strided = create_block_mask(lambda b, h, i, j: (i - j) % 3 == 0, None, None, 8, 8, "cpu")

    def program():
        for _ in range(2):
            flex_attention(*qkv(), block_mask=blocks)
        flex_attention(*qkv(), block_mask=strided, score_mod=lambda score, b, h, i, j: torch.tanh(score) + 2 * i - j)
        flex_attention(*qkv(), score_mod=lambda score, b, h, i, j: score + document[i])

    with pytest.warns(UserWarning, match="Left out 1 call at test_record.py:.* score_mod reads"):
        assert list(recorded(program, "mask").values()) == [2, 1]
    named, written = (entry.case for entry in recorded.entries)
    assert (str(named.mask), recorded.entries[0].program_backend) == ("documents:3:5", "torch-flex")
    zero, j = torch.tensor(0), torch.arange(4)
    assert written.mask.visible(zero, zero, zero + 3, j).tolist() == [True, False, False, True]
    assert written.score_mod(torch.tensor(50.0), zero, zero, zero + 3, j).tolist() == [7, 6, 5, 4]


def test_a_call_without_a_case_is_listed_and_an_error_keeps_the_rest(recorded, tmp_path):
    with pytest.warns(UserWarning, match="Left out 3 calls at .* float64"):
        assert recorded(lambda: [sdpa(*qkv(dtype=dtype)) for dtype in [torch.float64] * 3 + [None]]) == {"": 1}
    with pytest.raises(ZeroDivisionError):
        recorded(lambda: [sdpa(*qkv()), sdpa(*qkv()), 1 / 0])
    assert read_shapes(tmp_path / "workload.csv", "float32", {}).entries[0].calls == 2


def test_another_file_is_never_replaced_and_other_ranks_write_nothing(tmp_path, monkeypatch):
    (path := tmp_path / "mine.csv").write_text("seq\n8\n")
    with pytest.raises(ValueError, match="is not a recording"), attnbench.record(path):
        pass
    monkeypatch.setenv("RANK", "1")
    with attnbench.record(path):
        sdpa(*qkv())
    assert path.read_text() == "seq\n8\n"


def test_on_a_gpu_a_shared_mask_is_read_once_and_only_in_a_sample_of_the_steps():
    descriptions, reads, found = Descriptions(), [], collections.Counter()
    for _ in range(1000):
        masks = {"window": torch.ones(1), "full": torch.ones(1)}
        for kind in ["window"] * 5 + ["full"]:
            found[descriptions.get("same", [masks[kind]], lambda kind=kind: reads.append(kind) or kind, True)] += 1
    assert found == {"window": 5000, "full": 1000}
    assert len(reads) == 2 * 80


STAND_INS = {  # with the signatures of the real functions, up to the last argument that is used here
    "flash_attn/__init__.py": "from flash_attn.flash_attn_interface import *",
    "flash_attn/flash_attn_interface.py": """
def flash_attn_func(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0):
    return q * 2
def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, causal=False):
    return q
def flash_attn_with_kvcache(q, k_cache, v_cache, k=None, v=None, rotary_cos=None, cache_seqlens=None, block_table=None):
    return q
""",
    "xformers/__init__.py": "",
    "xformers/ops/__init__.py": "from .fmha import *",
    "xformers/ops/fmha.py": """
class LowerTriangularMask: pass
def memory_efficient_attention(query, key, value, attn_bias=None, p=0.0, scale=None, *, op=None):
    return query
""",
    "fla/__init__.py": "",
    "fla/ops/__init__.py": "",
    "fla/ops/kda.py": """
def chunk_kda(q, k, v, g, beta, scale=None, initial_state=None, output_final_state=False, **kwargs):
    return v * 2, None
""",
}


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    for name, source in STAND_INS.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("flash_attn", "xformers", "fla")]:
        del sys.modules[name]


def test_flash_attn_xformers_and_fla_are_seen_and_restored(recorded, stand_ins):
    import flash_attn

    before = flash_attn.flash_attn_func

    def program():
        import fla.ops.kda
        import xformers.ops

        q, k, v = qkv(2, 8, 4, 16, requires_grad=True)
        flash_attn.flash_attn_func(q, k[:, :, :2], v[:, :, :2], 0.0, None, True, window_size=(3, -1)).sum().backward()
        starts = torch.tensor([0, 3, 8])
        flash_attn.flash_attn_varlen_func(q[0], k[0], v[0], starts, starts, 5, 5, causal=True)
        flash_attn.flash_attn_with_kvcache(q[:, :1], k, v, k[:, :1], v[:, :1], cache_seqlens=torch.tensor([2, 4]))
        flash_attn.flash_attn_with_kvcache(q, k, v, rotary_cos=q)
        xformers.ops.memory_efficient_attention(q, k, v, xformers.ops.LowerTriangularMask())
        fla.ops.kda.chunk_kda(q, k, v, k, k[..., 0], output_final_state=True)[0].sum().backward()

    with pytest.warns(UserWarning, match="Left out 1 call .* `rotary_cos`"):
        recorded(program)
    *softmax, linear = (entry.case for entry in recorded.entries)
    assert [f"{case.kv_heads} {case.requests} {case.mask} {case.phase}" for case in softmax] == [
        "2 None window:4 fwdbwd",
        "4 q3_q5 causal fwd",
        "4 q1s3_q1s5 none fwd",
        "4 None causal fwd",
    ]
    assert (linear.operator, linear.heads, linear.seq, linear.state, linear.phase) == ("kda", 4, 8, True, "fwdbwd")
    assert flash_attn.flash_attn_func is before


def test_jax_is_seen_and_the_hidden_counts_are_mentioned(recorded):
    import jax

    def program():
        x = jax.numpy.ones((1, 8, 2, 16))
        loss = lambda q: jax.nn.dot_product_attention(q, x, x, is_causal=True, local_window_size=(2, 0)).sum()  # noqa: E731
        jax.eval_shape(loss, x)
        jax.eval_shape(jax.grad(loss), x)

    with pytest.warns(UserWarning, match="JAX's compiler hides how often"):
        assert recorded(program, "heads", "mask", "phase") == {"2 window:3 fwd": 1, "2 window:3 fwdbwd": 1}
    assert recorded.entries[0].program_s is None  # a share from these counts would be far too small


@pytest.mark.filterwarnings("ignore:.*JAX's compiler hides")
@pytest.mark.parametrize("transform", ["jit", "checkpoint", "scan", "vmap", "frozen"])
def test_a_backward_pass_and_a_mapped_batch_show_through_jaxs_transforms(recorded, transform):
    import jax

    def attend(x):
        return jax.nn.dot_product_attention(x, x, x)

    def gradient():
        layers = {
            "scan": lambda x: jax.lax.scan(lambda x, _: (attend(x), None), x, length=2)[0],
            "frozen": lambda x: x * attend(jax.lax.stop_gradient(x)),
        }
        layer = layers.get(transform) or getattr(jax, transform)(lambda x: attend(x))
        return jax.jit(jax.grad(lambda x: layer(x).sum()))(jax.random.normal(jax.random.key(0), (3, 8, 2, 16)))

    assert recorded(gradient, "batch", "phase") == {"3 fwd" if transform == "frozen" else "3 fwdbwd": 1}
    assert (recorded.result == gradient()).all()


class Event:
    """Stands in for a CUDA event that has not passed yet. Waiting for it gives the program time for `meanwhile`."""

    def __init__(self, ms, meanwhile=lambda: None):
        self.ms, self.synchronize, self.query = ms, meanwhile, lambda: False

    def elapsed_time(self, end):
        return end.ms - self.ms


def test_a_gpu_that_is_always_behind_does_not_hold_up_the_end_and_calls_on_the_cpu_are_left_out(tmp_path):
    recording = Recording(path := tmp_path / "workload.csv")
    recorder = recording.recorder

    def call():
        tally = recorder.count(make_case(seq=9), "torch-sdpa", 1.0, "cuda")
        recorder.add_time(tally.forward, Event(1), Event(3, meanwhile=call))

    recorder.count(make_case(), "torch-sdpa", 1.0, "cpu")
    call()
    recording.finish()
    (entry,) = read_shapes(path, "float32", {}).entries
    assert (recorder.device_kind, entry.case.seq, entry.program_ms) == ("cuda", 9, 2)
    assert "ran on the CPU" in omissions(recorder)[0]


def test_a_torch_that_cannot_be_hooked_leaves_the_program_running(tmp_path, monkeypatch, capsys):
    monkeypatch.delattr(torch.library, "get_kernel")
    with pytest.warns(UserWarning, match="No attention call"), attnbench.record(tmp_path / "workload.csv"):
        sdpa(*qkv())
    assert "cannot record torch" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION"])
def test_on_a_gpu_each_kernel_is_counted_and_timed_as_cuda_events_time_it(recorded, kernel):
    tensors = qkv(2, 16, 4096, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def program():
        with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, kernel)):
            for step in range(24):
                if step == 4:
                    start.record()
                out = sdpa(*tensors, is_causal=True)
                torch.autograd.grad(out, tensors, out.detach())
        end.record()
        return out

    assert recorded(program, "mask", "phase") == {"causal fwdbwd": 24}
    (entry,) = recorded.entries
    assert entry.program_backend == f"torch-sdpa-{kernel.partition('_')[0].lower()}"
    assert 0.7 < entry.program_ms / (start.elapsed_time(end) / 20) < 1.3  # both passes, in the right unit
    assert torch.equal(recorded.result, program())


@pytest.mark.gpu
def test_on_a_gpu_dropout_masks_and_graphs_work_as_they_do_unrecorded(recorded):
    tensors = qkv(2, 2, 128, 64, device="cuda", dtype=torch.float16, requires_grad=True)
    visible = (torch.arange(128, device="cuda") < torch.tensor([[128], [70]], device="cuda"))[:, None, None]

    def program():
        torch.manual_seed(0)
        sdpa(*tensors, visible).sum().backward()
        found = [sdpa(*tensors, dropout_p=0.25), sdpa(*tensors, causal_lower_right(128, 128))]
        with torch.no_grad():
            found.append(sdpa(*tensors))
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                found.append(sdpa(*tensors))
        graph.replay()
        torch.cuda.synchronize()
        return found

    with pytest.warns(UserWarning, match="Left out 1 call .* CUDA graph"):
        calls = recorded(program, "mask", "dropout", "phase")
    assert calls == {"padding:128:70 0.0 fwdbwd": 1, "none 0.25 fwd": 1, "causal 0.0 fwd": 1, "none 0.0 fwd": 1}
    assert all(torch.equal(*pair) for pair in zip(program(), recorded.result, strict=True))
