"""The input sets on which a case is judged. The first is the one that is timed."""

from collections.abc import Callable
from dataclasses import dataclass

from attnbench.problem.case import Case
from attnbench.problem.definitions import Tensors
from attnbench.reference.arrays import Arrays
from attnbench.reference.cancelling import cancelling_inputs
from attnbench.reference.expectation import Expectation, Strictness
from attnbench.reference.inputs import edge_inputs, file_inputs, ordinary_inputs, random_inputs, score_features
from attnbench.reference.ties import extreme_inputs, tied_inputs

MAIN = "main"  # what the first set is called in requests to the reference
_ORDINARY_LOGIT = 8
_LARGE_LOGIT = 30


@dataclass(frozen=True)
class InputSet:
    draw: Callable[[Arrays, Case, int], Tensors]
    phrase: str  # for the reason of a row that fails on it
    strictness: Callable[[Case], Strictness]
    applies: Callable[[Case], bool] = lambda case: True

    def expect(self, arrays: Arrays, case: Case, seed: int) -> Expectation:
        return Expectation(arrays, case, self.draw(arrays, case, seed), self.strictness(case))


def _largest_logit(case: Case) -> float:
    return abs(case.logit_shift) + 4 * case.logit_gain


def _has_large_logits(case: Case) -> bool:
    return _largest_logit(case) > _LARGE_LOGIT and case.head_dim > 1


def _random(case: Case) -> Strictness:
    are_large = _has_large_logits(case)
    return Strictness(judges_bias=case.dtype != "fp8", logits_are_large=are_large, ties_follow=are_large)


# Right kernels scatter more on designed inputs, so those have more slack.
_FREE_WEIGHTS = Strictness(slack=2, logits_are_tied=True, is_gross=True, weights_are_free=True)
INPUT_SETS = {
    # A model's rows share keys and values, so their rounding does not average out, and a bias is not judged.
    "file": InputSet(file_inputs, "", lambda case: Strictness(), lambda case: bool(case.inputs)),
    "random": InputSet(random_inputs, "random inputs", _random),
    # Large logits widen the limit, so such a case is also judged without them.
    "ordinary": InputSet(
        ordinary_inputs,
        "random inputs with logits of ordinary size",
        lambda case: Strictness(judges_bias=case.dtype != "fp8"),
        lambda case: _largest_logit(case) > _ORDINARY_LOGIT,
    ),
    "edges": InputSet(edge_inputs, "inputs that stress the mask's edges", lambda case: Strictness(slack=2)),
    "cancelling": InputSet(
        cancelling_inputs,
        "inputs that show one lost or doubled key or query",
        lambda case: Strictness(slack=2, is_gross=True, terms_cancel=True),
    ),
    "ties": InputSet(
        tied_inputs,
        "large logits whose rounding does not matter",
        lambda case: _FREE_WEIGHTS if score_features(case) else Strictness(slack=2, logits_are_tied=True),
        _has_large_logits,
    ),
    "extremes": InputSet(
        extreme_inputs,
        "logits far above and far below zero",
        lambda case: _FREE_WEIGHTS,
        lambda case: case.head_dim > 1,  # the levels and the shift need a column each
    ),
}


def input_sets(case: Case) -> dict[str, InputSet]:
    """The main one first."""
    return {name: one for name, one in INPUT_SETS.items() if one.applies(case)}
