"""`attnbench.apply`: which calls it reroutes, and that the program's results stay."""

import functools
from concurrent.futures import ThreadPoolExecutor

import programs
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import attnbench
from attnbench.integrations.masks import MaskCache
from attnbench.plan.shapes.reader import read_shapes
from attnbench.problem.case import properties
from report_rows import row, written
from support import make_case

PLUGIN = 'import torch\nFRAMEWORK, LAYOUT = "torch", "BHSD"\n'


def rows_of(case, times, **use):
    common = properties(case) | {"case_id": case.id, "framework": "torch", "device_id": "cpu", "timer": "host"} | use
    return [
        row(name.rpartition("/")[2], ms, **common | {"plugin": name if "/" in name else None})
        for name, ms in times.items()
    ]


@pytest.fixture
def results(tmp_path):
    """Made-up times for the case of `qkv`, in which SDPA takes 10 ms."""
    return lambda times, phase="fwd", **values: written(
        tmp_path / "results.csv", rows_of(make_case(phase=phase, **values), {"torch-sdpa": 10} | times)
    )


def qkv(seq=8, **options):
    return [torch.randn(1, 2, seq, 8, **options) for _ in range(3)]


@pytest.mark.parametrize("program", [programs.vit, programs.whisper, programs.gpt2, *programs.GENERATING])
def test_a_models_outputs_and_gradients_match(tmp_path, program):
    winner = "torch-sdpa-math" if program is programs.gpt2 else "torch-naive"  # it draws the same dropout mask
    with attnbench.record(workload := tmp_path / "workload.csv"):
        expected = program()
    entries = read_shapes(workload, "float32", {}).entries
    rows = [one for it in entries for one in rows_of(it.case, {"torch-sdpa": 10, winner: 1}, **it.columns)]
    with attnbench.apply(written(tmp_path / "results.csv", rows)) as applied:
        found = program()
    assert applied.calls == {winner: sum(entry.calls for entry in entries)}, applied
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_only_a_clear_winners_own_case_is_rerouted_and_only_inside(results):
    with attnbench.apply(attnbench.load(results({"torch-naive": 1}))) as applied:
        tensors = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in qkv()]
        strides = sdpa(*tensors).stride()
        sdpa(*qkv(9)), sdpa(*qkv(), is_causal=True), sdpa(*qkv(), dropout_p=0.5), sdpa(*qkv(dtype=torch.float64))
        torch.func.grad(lambda q: sdpa(q, *tensors[1:]).sum())(tensors[0])
    assert sdpa(*tensors).stride() == strides
    assert applied.calls == {"torch-naive": 1}
    with attnbench.apply(results({"torch-naive": 9.9})) as applied:
        sdpa(*qkv())
    assert not applied.calls


def test_a_winner_without_a_backward_pass_says_why_it_was_not_used(results):
    with attnbench.apply(results({"torch-naive": 1})) as applied:
        sdpa(*qkv(requires_grad=True))
    assert not applied.calls
    assert "torch.no_grad()" in applied.problems["torch-naive"]


def test_masks_that_never_have_a_winner_stop_being_read(results, monkeypatch):
    reads, mask = [], torch.ones(8, 8, dtype=torch.bool).tril()
    original = MaskCache.recognise
    monkeypatch.setattr(MaskCache, "recognise", lambda *given: reads.append(1) or original(*given))
    with attnbench.apply(results({"torch-naive": 1})) as applied:
        q, k, v = qkv()
        sdpa(q, k[:, :, :4], v[:, :, :4], mask[:, :4])
        assert not reads
        for _ in range(300):
            sdpa(q, k, v, mask)
    assert (len(reads), applied.calls) == (128, {})


@pytest.mark.gpu
@pytest.mark.parametrize("winner", ["torch-sdpa-flash", "torch-sdpa-cudnn"])
def test_on_a_gpu_a_training_call_with_a_mask_tensor_is_rerouted_but_not_in_a_graph(tmp_path, winner):
    fused = torch.randn(2, 512, 3, 4, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    mask, weights = torch.ones(512, 512, dtype=torch.bool, device="cuda").tril(), torch.randn_like(fused[:, :, 0])

    def attend(x):
        return sdpa(*(part.transpose(1, 2) for part in x.unbind(2)), mask).transpose(1, 2)

    def program():
        out = attend(fused)
        return out, *torch.autograd.grad(out, fused, weights.contiguous())

    with attnbench.record(workload := tmp_path / "workload.csv"):
        expected = program()
        attend(fused.detach())
    entries = read_shapes(workload, "float32", {}).entries
    use = {"device_id": "cuda:0", "program_backend": "torch-sdpa"}
    rows = [one for it in entries for one in rows_of(it.case, {"torch-sdpa": 10, winner: 1}, **use)]
    with attnbench.apply(written(tmp_path / "results.csv", rows)) as applied:
        found = program()
        attend(fused.detach())
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            replayed = attend(fused.detach())
    graph.replay()
    assert applied.calls == {winner: 2}, applied
    torch.testing.assert_close([*found, replayed], [*expected, expected[0]], rtol=0.05, atol=0.05)


@pytest.mark.parametrize(("slope", "rerouted"), [(1 / 4, 1), (-1000.7, 1), (20.7, 0)])
def test_a_float32_bias_is_rounded_only_where_that_changes_nothing(results, slope, rerouted):
    tensors, bias = qkv(dtype=torch.bfloat16), (slope * torch.arange(8.0)).expand(1, 2, 8, 8).contiguous()
    with attnbench.apply(results({"torch-naive": 1}, dtype="bfloat16", bias="heads")) as applied:
        sdpa(*tensors, bias)
    assert applied.calls.total() == rerouted


def test_one_fast_call_does_not_keep_the_slow_ones_from_their_winner(tmp_path):
    use = {"calls": 41, "program_backend": "1 x torch-sdpa + 40 x torch-sdpa-math"}
    rows = rows_of(make_case(), {"torch-sdpa": 1, "torch-sdpa-flash": 1, "torch-sdpa-math": 10}, **use)
    with attnbench.apply(written(tmp_path / "results.csv", rows)) as applied:
        sdpa(*qkv())
    assert applied.calls == {"torch-sdpa-flash": 1}


def test_threads_meet_no_pinned_kernel_and_leave_no_setting_behind(results):
    tensors, before = qkv(), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        with attnbench.apply(results({"torch-sdpa-flash": 1})) as applied, ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda dropout: sdpa(*tensors, dropout_p=dropout), [0, 0.5] * 200))  # flash has no dropout
        assert (torch.get_float32_matmul_precision(), torch.backends.cuda.math_sdp_enabled()) == ("high", True)
    finally:
        torch.set_float32_matmul_precision(before)
    assert applied.calls == {"torch-sdpa-flash": 200}


def test_selective_checkpointing_with_a_mask_and_a_missing_gradient_work(results):
    class Stop(torch.autograd.Function):
        forward, backward = staticmethod(lambda _, x: x.clone()), staticmethod(lambda _, gradient: None)

    def loss(*tensors):
        return (sdpa(*tensors, mask).sin() + Stop.apply(sdpa(*tensors, mask))).sum()

    tensors, mask = qkv(requires_grad=True), torch.ones(8, 8, dtype=torch.bool).tril()
    expected = torch.autograd.grad(loss(*tensors), tensors)
    contexts = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    with attnbench.apply(results({"torch-sdpa-flash": 1}, "fwdbwd", mask="causal")) as applied:
        found = torch.autograd.grad(checkpoint(loss, *tensors, use_reentrant=False, context_fn=contexts), tensors)
    assert applied.calls
    torch.testing.assert_close(found, expected)


def test_checkpointing_gets_the_same_gradients(results):
    tensors = qkv(requires_grad=True)
    expected = torch.autograd.grad(sdpa(*tensors).square().sum(), tensors)
    with attnbench.apply(results({"torch-naive": 1}, "fwdbwd")) as applied:
        found = torch.autograd.grad(checkpoint(sdpa, *tensors, use_reentrant=False).square().sum(), tensors)
    assert applied.calls
    torch.testing.assert_close(found, expected)


def test_a_winner_that_does_not_import_gives_way_to_the_next(results, tmp_path):
    (path := tmp_path / "absent.py").write_text(PLUGIN + "import no_such_library")
    with attnbench.apply(results({str(path): 1, "torch-naive": 2})) as applied:
        sdpa(*qkv())
    assert applied.calls == {"torch-naive": 1}
    assert "no_such_library" in str(applied)


def test_a_winner_that_is_wrong_here_raises(results, tmp_path):
    (path := tmp_path / "broken.py").write_text(PLUGIN + "def run(q, k, v): return (q @ k.mT).softmax(-1) @ v")
    with pytest.raises(attnbench.WrongResult), attnbench.apply(results({str(path): 1})):
        sdpa(*qkv())
    sdpa(*qkv())


def test_bad_results_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv"), attnbench.apply(tmp_path / "absent.csv"):
        pass
