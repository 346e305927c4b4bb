"""The judge of timed calls sees every row, although it computes few of them."""

import numpy as np
import pytest

from attnbench.judge.answers import CaseAnswers
from attnbench.judge.turn import Turn
from attnbench.operators.softmax.reference.attention import attend
from attnbench.reference.arrays import Arrays
from attnbench.runtime.messages import Caller
from support import make_case

CASE = make_case(heads=4, seq=400, head_dim=16, mask="causal", phase="fwdbwd", lse=True, dtype="bfloat16")


@pytest.fixture(scope="module")
def answers():
    return CaseAnswers(Arrays(), CASE, 0)


def wrong_in(answers, *calls):
    """Each call has a plugin, and the output of which it spoils one row, if any."""
    turn, arrays = Turn(answers, 1), answers.first.arrays
    right = attend(arrays, CASE, turn.inputs).values
    for number, (plugin, spoilt) in enumerate(calls):
        outputs = {name: right[name].astype("f4") for name in answers.first.outputs}
        outputs |= {name: arrays.rounded(x, "bfloat16") for name, x in outputs.items() if name != "lse"}
        if spoilt:
            outputs[spoilt][0, 2, 123] *= 1.5
        turn.judge(Caller(str(number), plugin, 2, False), outputs)
    turn.finish()
    return sorted(map(int, turn.wrong)), turn._whole is not None


def test_plugins_that_agree_need_no_whole_answer(answers):
    assert wrong_in(answers, ("a", None), ("b", None), ("c", None)) == ([], False)


@pytest.mark.parametrize("output", ["out", "lse", "dk"])
def test_one_bad_row_is_found_whoever_has_it(answers, output):
    assert wrong_in(answers, ("a", output), ("b", None))[0] == [0]
    assert wrong_in(answers, ("a", None), ("b", output), ("c", None))[0] == [1]
    assert wrong_in(answers, ("a", output))[0] == [0]
    assert wrong_in(answers, ("a", output), ("a", output))[0] == [0, 1]


def test_each_turn_has_other_norms_and_other_scores(answers):
    first, second = (Turn(answers, seed).inputs for seed in (1, 2))
    for name in ("q", "k", "v", "dout"):
        assert abs(np.corrcoef(abs(first[name]).ravel(), abs(second[name]).ravel())[0, 1]) < 0.05


def is_wrong(turn, out, caller):
    turn.judge(caller, {"out": out})
    turn.finish()
    return turn.wrong.pop(caller.name, None) is not None


def test_zeros_do_not_pass_under_the_wide_limit_of_large_logits(arrays):
    case = make_case(seq=128, dtype="bfloat16", logit_gain=100.0)
    turn, caller = Turn(CaseAnswers(arrays, case, 0), 1), Caller("a", "a", 2, False, mean_error=0.01)
    right = turn.whole.values["out"]
    assert [is_wrong(turn, out, caller) for out in (right, right * 0)] == [False, True]


def test_a_files_logits_keep_their_size_and_a_lossy_kernel_keeps_its_tolerance(tmp_path):
    q, k, v, noise = np.random.default_rng(0).standard_normal((4, 1, 2, 128, 8), "f4")
    np.savez(tmp_path / "own.npz", q=q, k=k, v=v)
    turn = Turn(CaseAnswers(Arrays(), make_case(seq=128, inputs=str(tmp_path / "own.npz")), 0), 1)
    given, timed = q @ k.swapaxes(2, 3), turn.inputs["q"] @ turn.inputs["k"].swapaxes(2, 3)
    assert (given * timed).sum() / (given * given).sum() == pytest.approx(1, abs=0.02)
    assert (timed != given).all()
    right, caller = turn.whole.values["out"], Caller("a", "a", 2, True, mean_error=1e-5, tolerance=0.02)
    assert [is_wrong(turn, right * (1 + size * noise), caller) for size in (0.01, 0.1)] == [False, True]


def test_threads_change_no_bit_of_the_answers_or_their_limits(answers):
    for one, other in zip(answers.input_sets, CaseAnswers(Arrays(), CASE, 0, threads=3).input_sets, strict=True):
        alone, threaded = one.expectation(), other.expectation()
        for name in alone.outputs:
            assert np.array_equal(alone.values[name], threaded.values[name])
            assert alone.limit(name) == threaded.limit(name)
