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
