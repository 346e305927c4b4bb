"""The input sets on which a case is judged. The first is the one that is timed."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from attnbench.errors import CaseCodeError
from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.diagnosis.causes import diagnose
from attnbench.operators.softmax.diagnosis.lossy import why_not_lossy
from attnbench.operators.softmax.features import features_of
from attnbench.operators.softmax.inputs.cancelling import cancelling_inputs
from attnbench.operators.softmax.inputs.drawing import (
    edge_inputs,
    file_inputs,
    ordinary_inputs,
    random_inputs,
    score_features,
)
from attnbench.operators.softmax.inputs.ties import extreme_inputs, tied_inputs
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation, Strictness
from attnbench.operators.softmax.reference.sample import SampledExpectation, sample
from attnbench.operators.softmax.reference.tiles import require_index_width_not_to_matter
from attnbench.problem.case import flattened
from attnbench.problem.definitions import Tensors
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import Diagnosis, Expectation
from attnbench.reference.input_set import InputSet

_ORDINARY_LOGIT = 8
_LARGE_LOGIT = 30


@dataclass(frozen=True)
class Recipe:
    draw: Callable[[Arrays, SoftmaxCase, int], Tensors]
    phrase: str  # for the reason of a row that fails on it
    strictness: Callable[[SoftmaxCase], Strictness]
    applies: Callable[[SoftmaxCase], bool] = lambda case: True


class _Diagnosing(SoftmaxExpectation):
    input_set = ""

    def diagnose(self, outputs: Tensors) -> Diagnosis:
        return diagnose(self, outputs)

    def why_not_lossy(self, outputs: Tensors, tolerance: float, mean_errors: Mapping[str, float]) -> str | None:
        return why_not_lossy(self, outputs, self.input_set, tolerance, mean_errors.get("random", 0.0))


def _largest_logit(case: SoftmaxCase) -> float:
    return abs(case.logit_shift) + 4 * case.logit_gain


def _has_large_logits(case: SoftmaxCase) -> bool:
    return _largest_logit(case) > _LARGE_LOGIT and case.head_dim > 1


def _suits_large_logits(case: SoftmaxCase) -> bool:
    return all(feature.suits_large_logits(case) for feature in features_of(case))


def _random(case: SoftmaxCase) -> Strictness:
    are_large = _has_large_logits(case)
    ties_follow = are_large and _suits_large_logits(case)
    return Strictness(judges_bias=not case._has_fp8_queries, logits_are_large=are_large, ties_follow=ties_follow)


# The errors of correct kernels vary more on designed inputs, so those have wider limits.
_FREE_WEIGHTS = Strictness(slack=2, logits_are_tied=True, is_gross=True, weights_are_free=True)
RECIPES = {
    # A model's rows share keys and values, so their rounding does not average out, and a bias is not judged.
    "file": Recipe(file_inputs, "", lambda case: Strictness(), lambda case: bool(case.inputs)),
    "random": Recipe(random_inputs, "random inputs", _random),
    # Large logits widen the limit, so such a case is also judged without them.
    "ordinary": Recipe(
        ordinary_inputs,
        "random inputs with logits of ordinary size",
        lambda case: Strictness(judges_bias=not case._has_fp8_queries),
        lambda case: _largest_logit(case) > _ORDINARY_LOGIT,
    ),
    "edges": Recipe(edge_inputs, "inputs that stress the mask's edges", lambda case: Strictness(slack=2)),
    "cancelling": Recipe(
        cancelling_inputs,
        "inputs that show one lost or doubled key or query",
        lambda case: Strictness(slack=2, is_gross=True, terms_cancel=True),
    ),
    "ties": Recipe(
        tied_inputs,
        "large logits whose rounding does not matter",
        lambda case: _FREE_WEIGHTS if score_features(case) else Strictness(slack=2, logits_are_tied=True),
        lambda case: _has_large_logits(case) and _suits_large_logits(case),
    ),
    "extremes": Recipe(
        extreme_inputs,
        "logits far above and far below zero",
        lambda case: _FREE_WEIGHTS,
        lambda case: case.head_dim > 1 and _suits_large_logits(case),  # the levels and the shift need a column each
    ),
}


def input_sets(arrays: Arrays, case: SoftmaxCase, seed: int, most_scores: float = math.inf) -> list[InputSet]:
    require_index_width_not_to_matter(arrays, flattened(case))
    if case.dropout and case.score_mod and case.score_mod.hides_by_score:
        raise CaseCodeError(
            f"score_mod {case.score_mod} hides keys by their score, so a dropout mask cannot be read; remove --dropout"
        )
    return [input_set(name, arrays, case, seed, most_scores) for name, one in RECIPES.items() if one.applies(case)]


def input_set(name: str, arrays: Arrays, case: SoftmaxCase, seed: int, most_scores: float = math.inf) -> InputSet:
    """A case with more than `most_scores` is judged on a sample."""
    recipe = RECIPES[name]

    def expect(inputs: Tensors) -> Expectation:
        if parts := sample(case, most_scores):
            return SampledExpectation(arrays, case, inputs, recipe.strictness(case), parts)
        whole = _Diagnosing(arrays, case, inputs, recipe.strictness(case))
        whole.input_set = name
        if case.score_mod and not arrays.xp.isfinite(whole.values["out"]).all():
            raise CaseCodeError(f"score_mod {case.score_mod} gives NaN or +inf for a visible key; clamp its argument")
        return whole

    return InputSet(name, recipe.phrase, functools.partial(recipe.draw, arrays, case, seed), expect)
