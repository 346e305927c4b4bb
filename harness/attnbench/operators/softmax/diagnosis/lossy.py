"""Telling a lossy kernel from a mistaken one. Noise is spread over the rows, and no simple change explains it."""

import math
from typing import Any

from attnbench.operators.softmax.diagnosis.causes import Diagnoser
from attnbench.operators.softmax.diagnosis.miscounted import miscounted_rows, shared_miscount, worst_rows
from attnbench.operators.softmax.diagnosis.wrong_output import WrongOutput
from attnbench.operators.softmax.inputs.cancelling import has_miscounted_terms
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.operators.softmax.tensors import OUT
from attnbench.problem.definitions import Tensors

_CLEARLY = 0.25  # of the squared error is left by a mistake that fits clearly better
_WORST_ROW = 25  # times the mean row. INT8 scores reach about 12 on a model's own values.
_DESIGNED = 4  # times the mean on random inputs, on the sets that magnify a fault and not noise
_NOTHING_LEFT = 0.9  # the error of a row whose weights have all underflowed is 1


def why_not_lossy(
    expectation: SoftmaxExpectation, outputs: Tensors, input_set: str, tolerance: float, usual_error: float
) -> str | None:
    for name, got in outputs.items():
        error, limit, errors = expectation.judge(name, got)
        if error <= limit:
            continue
        mean, worst = float(errors.mean()), float(errors.max())
        if not math.isfinite(worst):
            return f"{name} is not finite"
        if input_set in ("random", "ordinary", "edges") and (cause := _mistake(expectation, name, got, errors)):
            return cause
        if mean > tolerance:
            return f"the mean error of {name}, {mean:.2g}, is above the tolerance"
        if input_set == "random" and worst > _WORST_ROW * mean:
            return "a few rows are far worse than the rest, which no tolerance admits"
        has_terms = input_set == "cancelling" and not expectation.outputs[name].logarithmic
        if has_terms and has_miscounted_terms(expectation, name, got, worst_rows(errors, limit)):
            return f"{name} is off by whole terms of its sum, and a tolerance admits only noise"
        is_far_worse = mean > _DESIGNED * usual_error or (input_set == "extremes" and worst > _NOTHING_LEFT)
        if input_set in ("ties", "extremes") and name == OUT.name and is_far_worse:
            return "it is far worse there than on random inputs, which no tolerance admits"
    return None


def _mistake(expectation: SoftmaxExpectation, name: str, got: Any, errors: Any) -> str | None:
    """A loose fit shows that the error is not noise. Naming its cause takes a close fit in every row."""
    # Each output is examined alone, or a lossy forward pass would hide a mistake in the backward one.
    diagnoser = Diagnoser(WrongOutput(expectation, {name: got}, is_lossy=True))
    miscounted = miscounted_rows(expectation, got, errors) if name == OUT.name else []
    is_biased = expectation.bias(name, got) ** 2 > (1 - _CLEARLY) * float((errors**2).mean())
    if not (miscounted or is_biased or diagnoser.search.least_share_left() < _CLEARLY):
        return None
    cause = diagnoser.cause() or (miscounted and shared_miscount(expectation, got, errors, miscounted[0]))
    return cause or f"the error of {name} is systematic, and a tolerance admits only noise"
