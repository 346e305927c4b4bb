"""Each kernel has one bug. All must be rejected, with the right cause or with none."""

import json
import runpy

import ml_dtypes
import numpy as np
import pytest

from attnbench.operators.registry import PROPERTIES, build_case
from attnbench.operators.softmax.diagnosis.causes import diagnose
from attnbench.problem.tensors import keywords_of
from attnbench.reference.arrays import Arrays
from support import ROOT, expect, expectations_of, make_case

FAULTY = ROOT / "tests/plugins/faulty.py"

# A bug's entry is the start of its reason: a named cause, or the tensor and place where no cause is to be named.
GROUPS = {
    "--dtype bfloat16 --seq 100": {
        "no scale": "a different scale: 1 (no scale)",
        "scale is 1/d": "a different scale: 0.03125 (1 / head_dim)",
        "scale from the padded dimension": "a different scale: 0.158",
        "exp2 for exp": "a different scale: 0.1225 (exp2 without log2(e))",
        "last key dropped": "last key lost",
        "first key dropped": "first key lost",
        "tail tile dropped": "last partial tile of keys lost, from key 64",
        "padding not masked": "keys padded to 128, and the padding not masked",
        "k and v swapped": "k and v swapped",
        "no batch stride": "every batch element reads the first one's",
        "last row unwritten": "out is zero in 8 of 800 rows (row 99)",
        "tail rows unwritten": "out is zero in 288 of 800 rows (rows 64-99, only the last partial tile)",
        "one head unwritten": "out is zero in 200 of 800 rows (head 3)",
        "last column unwritten": "out is wrong in",
        "one element off": "out is wrong in 1 of 800 rows (batch 0, head 1, row 7)",
        "one key in one row": "out is wrong in 1 of 800 rows (batch 1, head 2, row 40)",
    },
    "--dtype float16 --seq 70 --kv-seq 90 --mask causal --kv-heads 2": {
        "mask ignored": "mask ignored",
        "top-left causal": "the other causal alignment: top-left",
        "own key hidden": "mask diagonal off by -1",
        "one future key": "mask diagonal off by +1",
        "round-robin heads": "grouped heads mapped round-robin",
        "first kv head": "every head reads the first key/value head",
    },
    "--dtype float16 --seq 70 --kv-seq 90 --mask causal-top-left --scale 0.4": {
        "bottom-right causal": "the other causal alignment: bottom-right",
        "default scale": "a different scale: 0.1768 (the default scale)",
    },
    "--dtype bfloat16 --batch 1 --heads 2 --seq 64 --kv-seq 4096 --mask window:3968": {
        "window one too wide": "window off by +1",
        "window three too narrow": "window off by -3",
        "window ignored": "a causal mask in place of window",
    },
    "--seq 40 --mask gap:5 --lse true": {
        "no empty-row guard": "empty rows give NaN",
        "finite mask value": "empty rows give the mean of V",
        "empty rows unmasked": "empty rows attend to every key",
        "lse in base 2": "the other log base",
        "empty lse is +inf": "empty rows give an lse of inf",
        "half-precision inputs": "lower precision than declared: about float16",
        "mask inverted": "mask inverted",
    },
    "--dtype bfloat16 --seq 60 --softcap 30 --alibi true --mask padding:50:25": {
        "softcap ignored": "softcap ignored",
        "alibi ignored": "ALiBi ignored",
        "first mask for all": "the first batch element's mask used for all",
    },
    "--heads 16 --seq 16": {"wrong layout": "heads and sequence swapped"},
    "--seq 40 --logit-gain 40": {"no max subtraction": "out is NaN in"},
    "--dtype bfloat16 --seq 100 --mask causal --kv-heads 2 --phase fwdbwd": {
        "dq 5% high": "dq is 1.05 times the right value",
        "dq without scale": "dq is 5.657 times the right value (the scale is left out)",
        "dk sign": "dk is -1 times the right value",
        "dq forgotten": "dq is all zeros",
        "dk and dv swapped": "dk and dv swapped",
        "group averaged": "dk is 0.5 times the right value (a group's heads are averaged",
        "no mask in backward": "mask ignored in the backward pass",
        "group overwritten": "dk is wrong in",
        "no delta term": "dq is wrong in",
        "last dk row lost": "dk is zero in 4 of 400 rows (row 99)",
        "one head's dv lost": "dv is zero in 100 of 400 rows (batch 1, head 0)",
    },
    "--dtype float16 --seq 50 --mask prefix-lm:20 --stop-gradient true --softcap 4 --phase bwd": {
        "stop-gradient ignored": "stop-gradient ignored in the backward pass",
        "no softcap derivative": "dq is wrong in",
    },
    "--dtype bfloat16 --seq 4 --kv-seq 4k --kv-heads 2 --sinks true --lse true --softcap 6 --phase fwdbwd": {
        "sinks ignored": "sinks ignored",
        "sinks scaled": "sinks multiplied by the scale",
        "sinks capped": "sinks capped",
        "sinks of the kv head": "sinks indexed by the key/value head",
        "no sink in lse": "sinks ignored: lse is wrong",
        "no sinks in backward": "sinks ignored in the backward pass",
        "dsinks sign": "dsinks is -1 times the right value",
        "dsinks of one element": "dsinks is wrong in",
    },
    "--dtype bfloat16 --seq 40 --mask causal --bias heads --bias-gradient true --softcap 2 --phase fwdbwd": {
        "bias ignored": "bias ignored",
        "bias scaled": "bias added before the scale",
        "bias transposed": "bias transposed",
        "bias before the cap": "softcap applied after the bias, not before",
        "dbias averaged": "dbias is 0.5001 times the right value (the batch is averaged",
        "dbias scaled": "dbias is 0.1768 times the right value (the scale is applied to it)",
        "dbias overwritten": "dbias is wrong in",
    },
    "--dtype float16 --seq 48 --sinks true --softcap 30 --logit-gain 16 --phase fwdbwd": {
        "sinks twice": "sinks counted twice",
        "dsinks sign": "dsinks is -1",
    },
    "--seq 16 --sinks true --phase fwdbwd": {
        "dsinks averaged": "dsinks is 0.5 times the right value (the batch is averaged",
    },
    "--seq 30 --kv-seq 50 --bias full": {
        "first bias for all": "the first batch element's bias used for all",
        "last key dropped": "last key lost",
    },
}


def case_of(options):
    names, values = options.split()[::2], options.split()[1::2]
    given = {name[2:].replace("-", "_"): value for name, value in zip(names, values, strict=True)}
    usual = {"batch": 2, "heads": 4, "head_dim": 32, "dtype": "float32", "mask": "none", "phase": "fwd"}
    return build_case(usual | {name: PROPERTIES[name].parse(value) for name, value in given.items()})


def outputs_of(expectation, kernel):
    """The plugin's functions, called on the tensors as its contract gives them."""
    case, (forward, backward) = expectation.case, kernel
    dtype = ml_dtypes.bfloat16 if case.dtype == "bfloat16" else case.dtype
    inputs = {name: x.astype(dtype) for name, x in expectation.inputs.items()}
    more = {one.name: inputs[one.name] for one in keywords_of(case)}
    more |= {"sinks": expectation.inputs["sinks"].ravel()} if case.sinks else {}
    q, k, v = (inputs[name] for name in "qkv")
    found = list(forward(q, k, v, **more)) if case.lse else [forward(q, k, v, **more)]
    found += backward(q, k, v, found[0], inputs["dout"], **more) if case.needs_gradients else []
    pairs = zip(expectation.outputs, found, strict=True)
    return {name: x.astype("f4").reshape(expectation.values[name].shape) for name, x in pairs}


def reason(expectations, kernel):
    """The diagnosis on the first input set that the kernel fails."""
    for expectation in expectations:
        outputs = outputs_of(expectation, kernel)
        if any(np.greater(*expectation.verdict(name, value)) for name, value in outputs.items()):
            return ": ".join(filter(None, diagnose(expectation, outputs)))
    return "ok"


@pytest.mark.parametrize(("options", "bugs"), GROUPS.items(), ids=list(GROUPS))
def test_each_bug_is_rejected_and_explained(options, bugs):
    case, prepare = case_of(options), runpy.run_path(FAULTY)["prepare"]
    expectations = expectations_of(Arrays(), case, 0).values()
    assert reason(expectations, prepare(case)) == "ok"
    reasons = {bug: reason(expectations, prepare(case, bug)) for bug in bugs}
    assert {bug: found for bug, found in reasons.items() if not found.startswith(bugs[bug])} == {}


def test_the_command_gives_a_bug_its_reason_and_no_time(box):
    bugs = {
        "last key dropped": "last key lost: out is wrong in",
        "dq 5% high": "dq is 1.05 times the right value",
        "one head unwritten": "out is zero in 60 of 240 rows (head 3)",
        "wrong dtype": "out has dtype float64, not float16",
        "dsinks missing": "backward must return (dq, dk, dv, dsinks)",
    }
    scenario = f"""
        backends = ["{FAULTY}"]
        grid = {{ batch = 2, heads = 4, head_dim = 32 }}
        variants = [{{ backend = "faulty" }}, {{ backend = "faulty", options.bug = {json.dumps(list(bugs))} }}]
    """
    options = "--dtype float16 --seq 30 --kv-seq 50 --sinks true --memory-layout bshd --phase fwdbwd"
    rows = box.compare(box.write("bugs.toml", scenario), *options.split()).table.set_index("variant")
    assert rows.status["default"] == "ok", rows.reason["default"]
    faulty = rows.drop("default")
    assert faulty.status.to_dict() == {f"bug={bug}": "wrong" for bug in bugs}
    assert faulty.time_ms.isna().all()
    reasons = {bug: faulty.reason[f"bug={bug}"] for bug in bugs}
    assert {bug: reason for bug, reason in reasons.items() if not reason.startswith(bugs[bug])} == {}


def test_a_wide_limit_is_flagged_and_still_rejects_nonsense(box):
    zeros = box.plugin("zeros", "FEATURES = ['alibi']\ndef run(q, k, v): return q * 0")
    options = "--batch 1 --heads 4 --seq 512 --head-dim 16 --dtype bf16 --alibi true --mask padding:100,padding:1"
    table = box.compare(*zeros, "--backend", FAULTY, *options.split()).table
    assert table.status.to_list() == ["wrong", "ok"] * 2
    assert "weak check" in table.warnings[1]


def test_float16_does_not_pass_as_float32_however_long_the_keys():
    expectation = expect(Arrays(), make_case(heads=1, seq=4, kv_seq=131072, head_dim=32), "random", 0)
    prepare = runpy.run_path(FAULTY)["prepare"]
    assert reason([expectation], prepare(expectation.case)) == "ok"
    outputs = outputs_of(expectation, prepare(expectation.case, "half-precision inputs"))
    assert np.greater(*expectation.verdict("out", outputs["out"]))
