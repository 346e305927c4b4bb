"""A fault that the diagnosis does not know gets no cause, and one that it knows gets its own."""

import math
import random

import numpy as np
import pytest

from attnbench.operators.softmax.diagnosis.causes import diagnose
from attnbench.operators.softmax.diagnosis.lossy import why_not_lossy
from attnbench.operators.softmax.reference import selected, tiles
from attnbench.reference.arrays import Arrays
from planted_faults import BACKWARD, FAULTS, along, hidden, outputs
from support import expect, expectations_of, make_case

OBSERVATIONS = ("is systematic", "far worse", "not finite", "whole terms")  # these objections name no cause
LOSES_KEYS = ("top", "small weights skipped", "odd keys lost", "a middle", "last key lost in one head", "dropout")


def is_wrong(expectation, found):
    return any(np.greater(*expectation.verdict(name, value)) for name, value in found.items())


def causes(expectation, found, input_set="random"):
    """Those that are named, without a tolerance and with one."""
    objection = why_not_lossy(expectation, found, input_set, math.inf, math.inf) or OBSERVATIONS[0]
    return diagnose(expectation, found)[0], None if any(words in objection for words in OBSERVATIONS) else objection


def drawn_case(draw, stage):
    seq, kv_seq = draw.choice([(1, 40), (1, 500), (4, 300), (24, 24), (50, 50), (20, 100)])
    heads, kv_heads = draw.choice([(2, 2), (2, 1), (4, 2)])
    half = kv_seq // 2 + 1
    return make_case(
        **{"batch": draw.choice([1, 1, 2]), "heads": heads, "kv_heads": kv_heads, "seq": seq, "kv_seq": kv_seq},
        head_dim=draw.choice([8, 16, 32, 64]),
        dtype=draw.choice(["bfloat16", "bfloat16", "float16", "float32", *["fp8"] * (stage not in BACKWARD)]),
        mask=draw.choice(["none", "causal", f"window:{half}", f"documents:{half}", f"padding:{kv_seq - 2}"]),
        lse=stage == "lse" or draw.random() < 0.2,
        logit_gain=draw.choice([1.0, 1.0, 1.0, 0.5, 4.0, 12.0]),
        phase="fwdbwd" if stage in BACKWARD else "fwd",
    )


@pytest.mark.parametrize("stage", FAULTS)
def test_no_unknown_fault_gets_a_cause(stage):
    draw, caught, named = random.Random(stage), set(), []
    for fault, change in FAULTS[stage].items():
        case = drawn_case(draw, stage)
        for set_name, expectation in expectations_of(Arrays(), case).items():
            if is_wrong(expectation, found := outputs(case, expectation.inputs, stage, change)):
                caught.add(fault)
                named += [(fault, set_name, cause) for cause in causes(expectation, found, set_name) if cause]
    assert [one for one in named if not (one[0].startswith(LOSES_KEYS) and one[2].startswith("a key is lost"))] == []
    assert len(caught) >= len(FAULTS[stage]) / 2


@pytest.mark.parametrize(
    ("stage", "fault"),
    [("dk", "dk lacks one head"), ("out", "one head 10% too large"), ("scores", "top quarter"), ("scores", "top 1")],
)
def test_faults_that_resemble_another_precision_or_scale_get_no_cause(stage, fault):
    phase = "fwdbwd" if stage in BACKWARD else "fwd"
    case = make_case(heads=4, kv_heads=2, seq=96, head_dim=32, dtype="bfloat16", phase=phase)
    for set_name in ("random", "edges"):
        expectation = expect(Arrays(), case, set_name, 0)
        found = outputs(case, expectation.inputs, stage, FAULTS[stage][fault])
        assert is_wrong(expectation, found)
        assert causes(expectation, found, set_name) == (None, None)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "fp8"])
@pytest.mark.parametrize(
    ("stage", "change", "cause"),
    [
        ("scores", lambda s: s * 1.5, "a different scale: 0.26"),
        ("out", lambda x: x * 1.5, "out is 1."),
        ("scores", lambda s: hidden(s, along(s, 3) == 0), "first key lost"),
    ],
)
def test_a_known_fault_gets_its_cause_with_and_without_a_tolerance(dtype, stage, change, cause):
    expectation = expect(Arrays(), make_case(seq=40, head_dim=32, dtype=dtype), "random", 0)
    for named in causes(expectation, outputs(expectation.case, expectation.inputs, stage, change)):
        assert named.startswith(cause)


def test_no_scale_is_named_on_the_evidence_of_two_rows():
    expectation = expect(Arrays(), make_case(heads=2, seq=1, kv_seq=500, dtype="bfloat16"), "random", 0)
    assert causes(expectation, outputs(expectation.case, expectation.inputs, "scores", lambda s: s * 1.8))[0] is None


@pytest.mark.parametrize("input_set", ["cancelling", "ties", "extremes"])
def test_equal_or_tied_logits_name_no_cause(input_set):
    case = make_case(seq=40, head_dim=16, dtype="bfloat16", mask="causal", logit_gain=20.0)
    expectation = expect(Arrays(), case, input_set, 0)
    found = outputs(make_case(seq=40, head_dim=16, dtype="bfloat16", mask="none"), expectation.inputs)
    assert is_wrong(expectation, found)
    assert diagnose(expectation, found)[0] is None


@pytest.mark.parametrize("extra", [1, 3, 11])
def test_an_offset_that_the_output_cannot_show_is_not_named(extra):
    shape = {"heads": 1, "seq": 1, "kv_seq": 8300, "head_dim": 32, "dtype": "bfloat16"}
    expectation = expect(Arrays(), make_case(mask="window:8192", **shape), "edges", 0)
    found = outputs(make_case(mask=f"window:{8192 + extra}", **shape), expectation.inputs)
    assert diagnose(expectation, found)[0] == "window too wide"


@pytest.mark.parametrize("name", ["out", "dk"])
def test_a_diagnosis_computes_scores_in_proportion_to_the_tokens(monkeypatch, name):
    def counted(*arguments):
        for tile in tiles.tiles(*arguments):
            scores[-1] += len(tile.rows) * sum(map(len, tile.keys))
            yield tile

    scores = []
    monkeypatch.setattr(selected, "tiles", counted)
    monkeypatch.setattr(Arrays, "tile_elements", 1 << 16)
    monkeypatch.setattr("attnbench.operators.softmax.diagnosis.wrong_output._CHEAP_SCORES", 0)
    for seq in (1536, 3072):
        scores.append(0)
        expectation = expect(Arrays(), make_case(heads=1, seq=seq, mask="documents:16", phase="fwdbwd"), "random", 0)
        found = {one: expectation.values[one] for one in expectation.outputs}
        assert diagnose(expectation, found | {name: found[name].clip(0)})[0] is None
    assert scores[1] < 2.2 * scores[0]
