"""`attnbench capture`, `attnbench.capture`, and comparing on what they save."""

import contextlib
import threading

import pytest
import torch
from safetensors import safe_open
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.flop_counter import FlopCounterMode

import attnbench
from attnbench.integrations.masks import recognise
from attnbench.operators.grid import expand
from attnbench.plan.input_files import with_input_files
from attnbench.reference.arrays import Arrays
from attnbench.ui.cli.commands.capture import command
from support import SMOL, expect

INT8_SCORES = """
    def prepare(case, is_lossy=True):
        seen = np.tri(case.seq, dtype=bool)
        def coarse(x):
            step = abs(x).max((2, 3), keepdims=True) / 127
            return (x / step).round() * step if is_lossy else x
        def run(q, k, v):
            q32, k32, v32 = (x.astype("f4").repeat(n, 1) for x, n in ((q, 1), (k, case.group), (v, case.group)))
            scores = np.where(seen, coarse(q32) @ coarse(k32).swapaxes(2, 3) * case.scale, -np.inf)
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            return (weights / weights.sum(-1, keepdims=True) @ v32).astype(q.dtype)
        return run
"""


def answer_from(path):
    """The case that the file makes, and the float64 result for it."""
    (case,) = expand(with_input_files({"inputs": [str(path)]}), "float32")
    return case, torch.as_tensor(expect(Arrays(), case, "file", 0).values["out"]).float()


@pytest.mark.downloads
def test_a_real_models_layers_are_captured_and_show_a_lossy_kernel_as_random_inputs_do_not(box, capsys):
    command(SMOL, out=box.folder / "acts", layers="18,0", tokens="64", dtype="fp32", device="cpu")
    assert "Saved 2 of 30 layers, for 64 tokens" in capsys.readouterr().out
    with safe_open(box.folder / "acts/layer-18.safetensors", "pt") as file:
        assert file.metadata() == {"layout": "BHSD", "mask": "causal", "scale": "0.125"}
        assert [file.get_slice(name).get_shape()[1] for name in "qkv"] == [9, 3, 3]  # as its config has them
    shape = ("--heads", "9", "--kv-heads", "3", "--seq", "64", "--mask", "causal", "--dtype", "fp16")
    lossy = (*box.plugin("int8", INT8_SCORES), "--option", "is_lossy=true,false", "--tolerance", "0.2")
    table = box.compare("--inputs", "acts,none", *shape, *lossy).table.fillna({"inputs": "drawn"})
    statuses = table.groupby("variant").status.agg(list).to_dict()
    assert statuses == {"is_lossy=true": ["approximate"] * 3, "is_lossy=false": ["ok"] * 3}
    errors = table[table.variant == "is_lossy=true"].set_index("inputs").error
    assert errors["acts/layer-18.safetensors"] > 3 * errors["drawn"]


ROW, KEY = torch.arange(6)[:, None], torch.arange(6)
LEFT_PADDED = torch.stack([KEY <= ROW, (KEY <= ROW) & (KEY > 1)])[:, None]


@pytest.mark.parametrize(
    ("mask", "spelling", "has_bias"),
    [
        (KEY[None] >= 0, "none", False),
        (KEY <= ROW, "causal", False),
        (torch.where(KEY <= ROW, 0, torch.finfo(torch.float32).min), "causal", False),
        ((KEY <= ROW) & (KEY > ROW - 3), "window:3", False),
        ((KEY <= ROW + 1) & (KEY >= ROW - 2), "band:2:1", False),
        (torch.stack([KEY < 6, KEY < 2])[:, None, None], "padding:6:2", False),
        ((KEY <= ROW) & ((ROW < 4) | (KEY >= 4)), "documents:4:2", False),
        (torch.where(KEY <= ROW, -0.5 * (ROW - KEY), -torch.inf), "causal", True),
        ((ROW + KEY) % 2 == 0, "none", True),
        (LEFT_PADDED, "left-padding:6:4", False),
        (LEFT_PADDED & (KEY > ROW - 3), "causal", True),
    ],
)
def test_a_masked_call_is_saved_so_that_its_answer_is_sdpas(tmp_path, mask, spelling, has_bias):
    q, k, v = torch.randn(3, 2, 4, 6, 8, generator=torch.Generator().manual_seed(0))
    with attnbench.capture(tmp_path) as saved:
        out = sdpa(q, k[:, :2], v[:, :2], mask, scale=0.5, enable_gqa=True)
    case, answer = answer_from(*saved)
    assert (str(case.mask), bool(case.bias), case.scale, case.kv_heads) == (spelling, has_bias, 0.5, 2)
    torch.testing.assert_close(answer[:, :, 2:], out[:, :, 2:])  # the first rows of a padded batch mean nothing


def test_a_mask_that_is_only_nearly_one_of_ours_is_not_taken_for_it():
    mask = KEY <= ROW
    mask[4, 1] = False
    assert recognise(mask, 6, 6)[1] is not None


def test_calls_inside_torchs_own_modules_and_a_training_step_are_seen_once(tmp_path):
    layer, x = torch.nn.TransformerEncoderLayer(16, 2, 8, dropout=0, batch_first=True), torch.randn(3, 5, 16)
    with attnbench.capture(tmp_path) as saved:
        layer(x).sum().backward()
        with torch.no_grad(), torch.autocast("cpu"):
            out = torch.nn.functional.scaled_dot_product_attention(x[:, :2], x, x, is_causal=True)
    (first, _), (second, answer) = map(answer_from, saved)
    assert (first.batch, first.heads, first.seq, first.head_dim) == (3, 2, 5, 8)
    assert (second.heads, second.mask, second.dtype) == (3, "causal-top-left", "bfloat16")
    torch.testing.assert_close(answer[0], out.float(), atol=0.03, rtol=0.03)
    assert torch.nn.functional.scaled_dot_product_attention is sdpa


def test_it_writes_only_the_chosen_calls_within_its_limit_and_over_nothing(tmp_path):
    q = torch.ones(1, 1, 1024, 32)  # a call is 3/8 MiB
    with pytest.warns(match="left out 2 calls"), attnbench.capture(tmp_path, calls=range(1, 9), limit_mib=1):
        for _ in range(5):
            sdpa(q, q, q)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["call-001.safetensors", "call-002.safetensors"]
    with pytest.raises(ValueError, match="already holds inputs"), attnbench.capture(tmp_path):
        pass


Q, K, V = torch.randn(3, 2, 2, 6, 8, generator=torch.Generator().manual_seed(0))
ENCODER = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()


def nested(layout):
    x = torch.nested.nested_tensor([Q[0, :, :4].transpose(0, 1), Q[1].transpose(0, 1)], layout=layout).transpose(1, 2)
    x = x.contiguous() if layout == torch.strided else x
    return torch.cat([piece.flatten() for piece in sdpa(x, x, x).unbind()])


def counted_flops():
    with FlopCounterMode(display=False) as counter:
        sdpa(Q[0], K[0], V[0], KEY <= ROW)
    return torch.tensor(counter.get_total_flops())


def in_a_thread():
    results = []
    (thread := threading.Thread(target=lambda: results.append(sdpa(Q, K, V)))).start()
    thread.join()
    return results[0]


def checkpointed():
    q = Q.clone().requires_grad_()
    return torch.autograd.grad(torch.utils.checkpoint.checkpoint(sdpa, q, K, V, use_reentrant=False).sum(), q)[0]


# Each program, with the masks of the files that it should give, and words of the warning that it should give.
PROGRAMS = {
    "CausalBias": (lambda: sdpa(Q[:, :, :2], K, V, causal_lower_right(2, 6)), ["causal"], None),
    "two axes": (lambda: sdpa(Q[0, 0], K[0, 0], V[0, 0]), ["none"], None),
    "five axes": (lambda: sdpa(Q.expand(3, *Q.shape), K, V, KEY <= ROW), ["causal"], None),
    "float64": (lambda: sdpa(Q.double(), K.double(), V.double()), ["none"], None),
    "inference": (torch.inference_mode()(lambda: sdpa(Q, K, V)), ["none"], None),
    "dispatch mode": (counted_flops, ["causal"], None),
    "thread": (in_a_thread, ["none"], None),
    "checkpoint": (checkpointed, ["none"], None),
    "dropout": (lambda: sdpa(Q, K, V, dropout_p=0.5), ["none"], "the dropout of 1 call"),
    "empty": (lambda: sdpa(Q[:0], K[:0], V[:0]), [], "1 call: one of its tensors is empty"),
    "NaN": (lambda: sdpa(Q, K, V * torch.nan), [], "NaN"),
    "scale": (lambda: sdpa(Q, K, V, scale=-1.0), [], "its scale"),
    "meta": (lambda: torch.tensor(sdpa(*[Q.to("meta")] * 3).shape), [], "meta device"),
    "nested": (lambda: nested(torch.strided), [], "nested"),
    "jagged": (lambda: nested(torch.jagged), [], "jagged"),
    "vmap": (lambda: torch.vmap(sdpa)(Q, K, V), [], "vmap"),
    "grad": (lambda: torch.func.grad(lambda q: sdpa(q, K, V).sum())(Q), [], "torch.func"),
    "fast path": (torch.no_grad()(lambda: ENCODER(Q[0], src_key_padding_mask=ROW[2:4] < KEY)), [], "fast path"),
    "compiled": (torch.compile(lambda: sdpa(Q, K, V), backend="aot_eager", fullgraph=True), [], "compiled code"),
    "Flex": (lambda: flex_attention(Q, K, V), [], "FlexAttention"),
}
with contextlib.suppress(RuntimeError):  # recent releases of PyTorch refuse this call
    (mask_and_flag := lambda: sdpa(Q, K, V, KEY > ROW - 2, is_causal=True))()
    PROGRAMS["mask and flag"] = (mask_and_flag, ["window:2"], None)


@pytest.mark.parametrize(("program", "masks", "words"), PROGRAMS.values(), ids=PROGRAMS)
def test_a_program_is_unchanged_and_what_is_left_out_is_said(tmp_path, recwarn, program, masks, words):
    def results(observing):
        torch.manual_seed(0)
        with observing:
            return program(), torch.rand(1)

    found = results(attnbench.capture(tmp_path))
    torch.testing.assert_close(found, results(contextlib.nullcontext()), atol=0, rtol=0, equal_nan=True)
    assert [str(answer_from(path)[0].mask) for path in sorted(tmp_path.iterdir())] == masks
    said = " ".join(str(one.message) for one in recwarn if "attnbench" in str(one.message))
    assert words in said if words else not said


def test_a_failure_of_ours_does_not_stop_the_program_and_its_own_error_passes(tmp_path, monkeypatch):
    monkeypatch.setattr("safetensors.torch.save", lambda *_: 1 / 0)
    with pytest.warns(match="saving failed with ZeroDivisionError"), attnbench.capture(tmp_path):
        sdpa(Q, K, V)
        with pytest.raises(RuntimeError, match="same dtype"):
            sdpa(Q, K.half(), V)


def test_nested_blocks_both_see_a_mask_that_is_changed_in_place(tmp_path):
    with torch.inference_mode(), attnbench.capture(tmp_path / "outer") as outer:
        with attnbench.capture(tmp_path / "inner") as inner:
            sdpa(Q, K, V, mask := torch.ones(6, 6, dtype=torch.bool))
        sdpa(Q, K, V, mask.tril_())
    sdpa(Q, K, V)
    assert [str(answer_from(path)[0].mask) for path in inner + outer] == ["none", "none", "causal"]


@pytest.mark.gpu
def test_on_a_gpu_results_are_unchanged_and_a_direct_call_of_a_kernel_is_reported(tmp_path):
    q = torch.randn(1, 2, 128, 64, device="cuda", dtype=torch.bfloat16)

    def program():
        with torch.inference_mode():
            inferred = sdpa(q, q, q)
        return inferred, sdpa(q, q, q, is_causal=True), sdpa(q[:, :, :8], q, q, causal_lower_right(8, 128))

    with pytest.warns(match="called directly"), attnbench.capture(tmp_path) as saved:
        found = program()
    torch.testing.assert_close(found, program(), atol=0, rtol=0)
    assert [str(answer_from(path)[0].mask) for path in saved] == ["none", "causal"]
