"""The scripts of `attnbench repro`. They really run."""

import ast
import json
import re

import numpy as np
import pytest
import torch

from attnbench.analysis.investigation.selection import numbered_rows
from attnbench.analysis.repro.script import Script
from attnbench.errors import InputError
from attnbench.operators.softmax.inputs.sets import RECIPES
from attnbench.problem.case import flattened
from attnbench.reference.arrays import TorchArrays
from repro_rows import DECLARED, MASKED, SHAPE, TORCH, assert_right, errors_in, repro, row_of, run_alone, run_here
from stored_rows import HOSTILE, has_control_characters, make_row
from support import RIGHT_NUMPY, ROOT, make_case

GRADIENTS = ("out", "dq", "dk", "dv")
REQUESTS = {"requests": "q9_2q1s30_q4s7", "heads": 4, "kv_heads": 2, "head_dim": 16}
BACKWARD = """
def backward(q, k, v, out, dout):
    p = np.exp((s := q @ k.swapaxes(2, 3) * 0.25) - s.max(-1, keepdims=True))
    p = p / p.sum(-1)[..., None]
    ds = p * (dout @ v.swapaxes(2, 3) - (dout * out).sum(-1)[..., None]) * 0.25
    return ds @ k, ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ dout * 1.05
"""
FAULTS = {  # by the input set that first shows each
    "random": "def run(q, k, v):\n    return attention(q * 1.1, k, v)",
    "edges": """
def run(q, k, v):
    scores = q @ k.swapaxes(2, 3) * 0.25
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights[..., 0] *= np.where((scores[..., 0] > 3) & (scores[..., -1] > 3), 0, 1)
    return weights / weights.sum(-1, keepdims=True) @ v
""",
    "cancelling": """
def run(q, k, v):
    lost = int(abs(v).min() == 16)
    return attention(q, k[:, :, lost:], v[:, :, lost:])
""",
    "extremes": """
def run(q, k, v):
    weights = np.exp(q @ k.swapaxes(2, 3) * 0.25)
    return weights / weights.sum(-1, keepdims=True) @ v
""",
    "cached": "kept = []\ndef run(*x):\n    kept.append(attention(*x))\n    return kept[min(1, len(kept) - 1)]",
    "mutates": "def run(q, k, v):\n    q *= 2\n    return attention(q / 2, k, v)",
}


def script_of(box, *subject):
    return repro(box, row_of(box, "mine", *subject)).stdout


def built_in(backend, case, **cells):
    return Script(make_row(backend, 1000.0, case=case if "requests" in case else SHAPE | case, **cells)).text


def names_after_the_inputs(script):
    exec(script.partition("# Call the kernel")[0], names := {})
    return names


@pytest.fixture(autouse=True)
def _all_kernels_afterwards():
    """A script may pin SDPA to one kernel, and set JAX's precision, for the whole process."""
    import jax

    precision = jax.config.jax_default_matmul_precision
    with torch.nn.attention.sdpa_kernel(list(torch.nn.attention.SDPBackend.__members__.values())[1:]):
        yield
    jax.config.update("jax_default_matmul_precision", precision)


@pytest.mark.parametrize(
    ("backend", "case", "cells"),
    [
        ("torch-sdpa", {"mask": "causal", "kv_heads": 2, "phase": "fwdbwd"}, {}),
        ("torch-sdpa", REQUESTS | {"phase": "fwdbwd"}, {"detail": "padded | K/V repeated"}),
        ("torch-sdpa", REQUESTS | {"requests": "3q2s9"}, {}),
        ("torch-sdpa-flash", {"mask": "padding:20:3", "kv_seq": 21, "phase": "bwd", "dtype": "bfloat16"}, {}),
        ("torch-sdpa-math", {"mask": "window:5", "kv_seq": 11, "value_dim": 8, "memory_layout": "bshd"}, {}),
        ("torch-sdpa", {"mask": "window:5", "seq": 1, "kv_seq": 11, "kv_heads": 2}, {"detail": "heads packed"}),
        ("torch-sdpa", {"mask": "causal"}, {"options": '{"fused": false, "mask_tensor": true}'}),
        ("torch-naive", {"mask": "gap:2", "kv_heads": 1, "phase": "fwdbwd", "dtype": "float16", "scale": 0.4}, {}),
        ("torch-naive", REQUESTS | {"requests": "q9_q1s30", "mask": "window:3"}, {}),
        ("torch-flex", {"mask": "padding:20:3", "kv_heads": 2}, {"options": '{"compile": "off"}'}),
        ("jax-naive", {"mask": "documents:5:9", "phase": "bwd", "kv_heads": 2}, {}),
        ("jax-xla", {"mask": "window:4", "phase": "fwdbwd", "dtype": "bfloat16"}, {}),
        ("jax-xla", {"mask": "prefix-lm:4", "logit_shift": 20.0}, {}),
    ],
)
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_a_built_in_backend_calls_its_library(backend, case, cells):
    script = built_in(backend, case, device_id="cpu", **cells)
    assert_right(run_here(script), GRADIENTS if "phase" in case else ("out",), 0.05 if "dtype" in case else 1e-4)
    assert sum(bool(line.strip()) for line in script.splitlines()) < 75


@pytest.mark.gpu
@pytest.mark.parametrize(
    "backend",
    [
        *("torch-sdpa-cudnn", "torch-sdpa-efficient", "torch-flex", "torch-varlen", "jax-cudnn"),
        *("xformers", "xformers-cutlass", "xformers-flash", "flash-attn-2", "flash-attn-3", "flash-attn-4"),
    ],
)
def test_a_gpu_backend_calls_its_library(box, backend):
    box.write("cases.csv", "seq,mask,requests", "256,causal,", "256,documents:64,", ",causal,q90_q40s70")
    shape = ("--heads=4", "--kv-heads=2", "--head-dim=64", "--dtype=bfloat16", "--phase=fwdbwd")
    box.compare(f"--backend={backend}", "--shapes=cases.csv", *shape, device="cuda")
    if not (rows := [row for row in numbered_rows(box.folder / "out.csv") if row["status"] == "ok"]):
        pytest.skip(f"{backend} does not run here")
    for row in (row for row in rows if not (row["requests"] and backend in ("torch-flex", "jax-cudnn"))):
        if "JAX's private interface" not in (row["detail"] or ""):
            done = run_alone(box, Script(row).text)
            if "ModuleNotFoundError" in done.stderr:
                pytest.skip(f"{backend} runs in an environment of its own")
            assert_right(done, GRADIENTS, 0.05)


@pytest.mark.parametrize("backend", ["xformers", "flash-attn-2", "flash-attn-4", "torch-flex", "jax-cudnn"])
@pytest.mark.parametrize("case", [{"mask": "none"}, {"mask": "causal", "phase": "fwdbwd"}])
def test_the_script_of_a_gpu_backend_is_written_without_a_gpu(backend, case):
    compile(built_in(backend, case | {"dtype": "bfloat16"}, device_id="cuda:0"), backend, "exec")


@pytest.mark.parametrize(
    "case",
    [
        *({"mask": mask, "kv_seq": 31} for mask in ("causal", "causal-top-left", "window:3", "band:2:5", "gap:1")),
        *({"mask": mask, "kv_seq": 19} for mask in ("prefix-lm:4", "padding:0:7", "documents:4:2:3")),
        {"mask": "documents:5:bidirectional", "kv_seq": 40},
        REQUESTS | {"mask": "band:2:1"},
    ],
    ids=lambda case: case["mask"],
)
def test_the_mask_is_the_harnesss(case):
    case = flattened(make_case(**(values := case if "requests" in case else SHAPE | case)))
    indices = np.ix_(*map(np.arange, (case.batch, 1, case.seq, case.kv_seq)))
    visible = names_after_the_inputs(built_in("torch-sdpa", values, device_id="cpu"))["visible"]
    assert (visible(*map(torch.tensor, indices)).numpy() == case.mask.visible(*indices)).all()


@pytest.mark.parametrize("phase", ["fwd", "fwdbwd"])
@pytest.mark.parametrize("name", ["random", "ordinary", "edges", "cancelling", "ties", "extremes"])
def test_with_torch_the_inputs_are_the_rows_and_a_right_kernel_passes(name, phase):
    case = {"mask": "window:7", "kv_heads": 2, "kv_seq": 29, "dtype": "bfloat16", "phase": phase, "scale": 0.3}
    case |= {"logit_gain": 8.0, "logit_shift": -40.0}
    cells = {"status": "wrong", "wrong_on": name, "error": np.inf, "error_limit": 0.1, "seed": 3}
    script = built_in("torch-sdpa", case, device_id="cpu", **cells)
    drawn = RECIPES[name].draw(TorchArrays("cpu"), make_case(**SHAPE | case), 3)
    for got, want in zip(names_after_the_inputs(script)["inputs"], drawn.values(), strict=True):
        assert torch.allclose(got, want, 0, 0.05 * (name == "edges"))  # the harness rounds q on the way
    assert run_here(script).returncode == 0


def test_a_real_wrong_row_is_reproduced_or_has_no_script(box):
    backends = [word for name, fault in FAULTS.items() for word in box.plugin(f"{name}_fault", fault)]
    box.compare(*backends, "--heads=2", "--seq=40", "--head-dim=16", "--dtype=float32")
    rows = {
        row["backend"].removesuffix("_fault"): row | {"plugin": str(box.folder / row["plugin"])}
        for row in numbered_rows(box.folder / "out.csv")
    }
    for name in FAULTS.keys() & RECIPES.keys():
        assert (rows[name]["wrong_on"], rows[name]["wrong_outputs"]) == (name, "out")
        with np.errstate(all="ignore"):
            done = run_here(script := Script(rows[name]).text)
        assert (done.returncode, done.stderr) == (1, "wrong: out"), name
        assert_right(run_here(script.replace("[run(q, k, v)]", "[attention(q, k, v)]")), limit=1e-3)
    for name in ("cached", "mutates"):
        with pytest.raises(InputError, match="no single call"):
            Script(rows[name])


def test_a_wrong_gradient_is_named(box):
    cells = {"status": "wrong", "wrong_on": "random", "wrong_outputs": "dv"}
    cells |= {"error": 0.05, "error_limit": 1e-5}
    done = run_alone(box, script_of(box, RIGHT_NUMPY + BACKWARD, {"phase": "fwdbwd"}, cells))
    assert (done.returncode, done.stderr) == (1, "wrong: dv\n")
    assert errors_in(done.stdout)["dv"] == pytest.approx(0.05, rel=0.1)


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
def test_the_plugin_of_attnbench_new_has_a_script(box, framework):
    source = (ROOT / f"harness/attnbench/ui/templates/{framework}_plugin.py").read_text()
    assert_right(
        run_here(script_of(box, source, REQUESTS | {"requests": None, "phase": "fwdbwd", "mask": "causal"})), GRADIENTS
    )


def test_a_plugin_reads_its_case_and_its_mask(box):
    source = f"""{DECLARED}from attnbench import Kernel, Unsupported as No
{MASKED}
def prepare(case):
    attnbench.note(detail=attnbench.device())
    if (case.mask, case.mask.kind, case.mask.window) != ("window:3", "window", 3) or case.mask.same_as("none"):
        raise No(case.mask)
    assert (case.q_lens, case.kv_lens) == ((9, 1), (9, 30))
    return Kernel(lambda *qkv: masked(*qkv, case.mask.visible(0, 0, np.arange(10)[:, None], np.arange(39))))
"""
    case = {"requests": "q9_q1s30", "mask": "window:3", "batch": None, "seq": None}
    assert_right(run_here(script_of(box, source, case)))


def test_a_backward_function_may_be_returned_through_a_variable(box):
    source = RIGHT_NUMPY + "def prepare(case):\n    pair = attention, None\n    return pair"
    assert_right(run_here(script_of(box, source, {})))


def test_the_script_leaves_the_plugins_globals_alone(box):
    source = "from __future__ import annotations\n" + RIGHT_NUMPY + "scale = time = q = None\n"
    source += "def run(x: Undefined, k, v):\n    assert scale is time is q is None\n    return attention(x, k, v)\n"
    source += "if __name__ == '__main__':\n    raise SystemExit(3)"
    assert_right(run_alone(box, script_of(box, source, {})))


def test_a_traceback_points_at_the_plugin_and_an_edit_there_mends_it(box):
    script = script_of(box, RIGHT_NUMPY + "def run(*x):\n    return attention(*x) * (1 // 0)", {}, {"status": "error"})
    done = run_alone(box, script)
    line = int(re.findall(r'bug\.py", line (\d+), in run$', done.stderr, re.MULTILINE)[-1])
    assert script.splitlines()[line - 1] == "    return attention(*x) * (1 // 0)"
    assert_right(run_here(script.replace("(1 // 0)", "1")))


def test_a_large_case_is_checked_in_some_rows(box, monkeypatch):
    monkeypatch.setattr("attnbench.operators.softmax.script.steps._MOST_SCORES", 200)
    source = TORCH + "def run(*qkv):\n    return attention(*qkv, is_causal=True)"
    assert_right(run_here(script_of(box, source, {"mask": "causal", "phase": "fwdbwd"})), ("out", "dq"))
    assert run_here(script_of(box, source, {})).returncode == 1


def test_text_stays_text(box):
    hostile = HOSTILE + " coding: utf-7\n"
    cells = dict.fromkeys(("variant", "device", "driver", "versions", "reason"), hostile) | {"status": "error"}
    options = {hostile: [hostile, float("nan"), {"a": -float("inf")}], "class": 1}
    echo = RIGHT_NUMPY + "def prepare(case, **options):\n    print(ascii(options))\n    return attention\n"
    script = script_of(box, echo, {}, cells | {"options": json.dumps(options)})
    assert_right(done := run_here(script))
    assert done.stdout.splitlines()[0] == ascii(options)
    assert "{{ 7 * 7 }}" in " ".join(ast.get_docstring(ast.parse(script)).split())
    assert not has_control_characters(script)
