"""Telling a lossy kernel from a mistaken one. Noise is spread over the rows, and no simple change explains it."""

import math
from dataclasses import replace
from typing import Any

from attnbench.problem.definitions import Tensors
from attnbench.problem.tensors import OUT
from attnbench.reference.attention import attend
from attnbench.reference.cancelling import has_miscounted_terms
from attnbench.reference.diagnosis import Diagnoser
from attnbench.reference.expectation import Expectation, norms
from attnbench.reference.mistakes import Rule
from attnbench.reference.tiles import Part

_CLEARLY = 0.25  # of the squared error is left by a mistake that fits clearly better
_WORST_ROW = 25  # times the mean row. INT8 scores reach about 12 on a model's own values.
_DESIGNED = 4  # times the mean on random inputs, on the sets that magnify a fault and not noise
_NOTHING_LEFT = 0.9  # the error of a row whose weights have all underflowed is 1
_ROWS = 3
_KEYS = 6


def why_not_lossy(
    expectation: Expectation, outputs: Tensors, input_set: str, tolerance: float, usual_error: float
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
        if input_set == "cancelling" and has_miscounted_terms(expectation, name, got, _worst_rows(errors, limit)):
            return "it loses or doubles whole keys or queries, which no tolerance admits"
        is_far_worse = mean > _DESIGNED * usual_error or (input_set == "extremes" and worst > _NOTHING_LEFT)
        if input_set in ("ties", "extremes") and name == OUT.name and is_far_worse:
            return "it is far worse there than on random inputs, which no tolerance admits"
    return None


def _worst_rows(errors: Any, limit: float) -> list[int]:
    """A few of those that are past the limit, as flat indices."""
    errors = errors.reshape(-1)
    return [int(row) for row in (-errors).argsort()[:_ROWS] if errors[row] > limit]


def _mistake(expectation: Expectation, name: str, got: Any, errors: Any) -> str | None:
    # The others count as right, or a lossy forward pass would hide a mistake in the backward one.
    outputs = {other: got if other == name else expectation.values[other] for other in expectation.outputs}
    if cause := Diagnoser(expectation, outputs).closer_mistake(_CLEARLY):
        return cause
    if expectation.bias(name, got) ** 2 > (1 - _CLEARLY) * float((errors**2).mean()):
        return f"{name} is off by a constant factor"
    if name != OUT.name:
        return None
    past = _worst_rows(errors, expectation.limit(name))
    found = list(filter(None, (_miscounted_keys(expectation, got, row) for row in past)))
    return found[0] if 2 * len(found) > len(past) else None


def _miscounted_keys(right: Expectation, got: Any, row: int) -> str | None:
    """Whether losing or leaking one or two keys explains the row. Each moves it to or from that key's value."""
    case, arrays = right.case, right.arrays
    b, rest = divmod(row, case.heads * case.seq)
    h, i = divmod(rest, case.seq)
    part = Part(range(b, b + 1), range(h // case.group, h // case.group + 1), range(i, i + 1), case.group)
    values, target = arrays.cast(right.inputs["v"][b, h // case.group], "float64"), arrays.cast(got[b, h, i], "float64")

    def with_toggled(keys: list[int]) -> Any:
        def rule(b: Any, h: Any, i: Any, j: Any) -> Any:
            return case.mask.visible(b, h, i, j) ^ (sum(j == key for key in keys) > 0)

        other = replace(case, phase="fwd", mask=Rule(case.seq, case.kv_seq, rule, case.mask))
        return attend(arrays, other, right.inputs, part).values[OUT.name][0, h % case.group, 0]

    toggled: list[int] = []
    answer = right.values[OUT.name][b, h, i]
    honest = float(norms(target - answer)) ** 2
    for count in (1, 2):
        alignment = abs((values - answer) @ (target - answer)) / norms(values - answer).clip(1e-30, None)
        trials = [[*toggled, int(key)] for key in (-alignment).argsort()[:_KEYS]]
        toggled, answer = min(((keys, with_toggled(keys)) for keys in trials), key=lambda one: norms(target - one[1]))
        # The best of many directions explains this much of pure noise, which matters in few dimensions.
        by_chance = case.kv_seq ** (-2 * count / case.value_dim)
        if float(norms(target - answer)) ** 2 < _CLEARLY * by_chance * honest:
            return f"a key is lost or leaked: key {' and '.join(map(str, toggled))}, in row {i}"
    return None
