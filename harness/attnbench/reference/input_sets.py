"""The input sets on which a case is judged. The first is the one that is timed."""

from collections.abc import Callable
from dataclasses import dataclass

from attnbench.problem.case import Case
from attnbench.problem.definitions import Tensors
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import Expectation, Strictness
from attnbench.reference.inputs import edge_inputs, file_inputs, random_inputs, score_features, tied_inputs, wave_inputs

MAIN = "main"  # what the first set is called in requests to the reference
_LONG_ROW = 8192  # up to here, 64 lost keys show among random ones
_LARGE_LOGIT = 30


@dataclass(frozen=True)
class InputSet:
    draw: Callable[[Arrays, Case, int], Tensors]
    phrase: str  # for the reason of a row that fails on it
    strictness: Callable[[Case], Strictness]
    applies: Callable[[Case], bool] = lambda case: True

    def expect(self, arrays: Arrays, case: Case, seed: int) -> Expectation:
        return Expectation(arrays, case, self.draw(arrays, case, seed), self.strictness(case))


def _has_long_rows(case: Case) -> bool:
    return max(case.kv_lens) > _LONG_ROW and case.dtype != "fp8"


def _has_large_logits(case: Case) -> bool:
    return abs(case.logit_shift) + 4 * case.logit_gain > _LARGE_LOGIT and case.head_dim > 1 and case.dtype != "fp8"


def _untied(case: Case, slack: float = 1, judges_bias: bool = False) -> Strictness:
    are_large = _has_large_logits(case)
    return Strictness(
        slack, judges_bias, logits_are_large=are_large, ties_follow=are_large and not score_features(case)
    )


def _tied(case: Case) -> Strictness:
    ties_break = bool(score_features(case))
    return Strictness(slack=2, logits_are_tied=not ties_break, logits_are_large=ties_break)


# On designed inputs right kernels scatter more, and the faults sought are gross.
INPUT_SETS = {
    # A model's rows share keys and values, so their rounding does not average out, and a bias is not judged.
    "file": InputSet(file_inputs, "", lambda case: Strictness(), lambda case: bool(case.inputs)),
    "random": InputSet(random_inputs, "random inputs", lambda case: _untied(case, judges_bias=case.dtype != "fp8")),
    "edges": InputSet(edge_inputs, "inputs that stress the mask's edges", lambda case: _untied(case, slack=2)),
    "waves": InputSet(
        wave_inputs, "inputs that show a lost block of keys", lambda case: Strictness(slack=2), _has_long_rows
    ),
    "ties": InputSet(tied_inputs, "large logits whose rounding does not matter", _tied, _has_large_logits),
}


def input_sets(case: Case) -> dict[str, InputSet]:
    """The main one first."""
    return {name: one for name, one in INPUT_SETS.items() if one.applies(case)}
