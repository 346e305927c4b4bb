"""Naming the cause of a wrong result. A mistake is named only if it reproduces the kernel's outputs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from attnbench.operators.linear.mistakes import LinearMistakes
from attnbench.operators.linear.recurrence import STATES
from attnbench.operators.linear.sizes import row_sizes
from attnbench.problem.case import changed
from attnbench.problem.definitions import Tensors
from attnbench.problem.tensors import results_of
from attnbench.reference.expectation import norms

if TYPE_CHECKING:
    from attnbench.operators.linear.expectation import LinearExpectation

_EXPLODED = 1e3  # times the right size. From there on a kernel may overflow, and its rows tell nothing.
_CLOSER = 4  # in a wrong row, a true cause lies this much closer to the output than the right answer does
_FIRST_TOKENS = 320  # more than the largest tile
_FEWEST_ROWS = 8  # some factor fits fewer rows by chance


def cause_of(right: LinearExpectation, outputs: Tensors) -> str | None:
    """Returns the cause, or None if no known mistake fits, or if several do."""
    judged = {name: right.judge(name, got) for name, got in outputs.items()}
    errors = {name: one.row_errors for name, one in judged.items()}
    wrong = [name for name, one in judged.items() if one.error > one.limit]
    if any(one.name in wrong for one in results_of(right.case)):
        mistakes = LinearMistakes(right.arrays, right.case, right.inputs)
        ruled_out = _ruled_out_early(right, outputs["out"])
        tried = ((cause, results) for cause, results in mistakes if cause not in ruled_out)
        causes = {cause for cause, results in tried if _reproduces(right, results(), outputs, errors)}
        if not right.judging.tells_gates_apart and causes & {cause for cause, _ in mistakes.of_the_gate()}:
            return None
    else:
        causes = set.intersection(*(_usual_factors(right, name, outputs[name]) for name in wrong))
        causes = {f"in {' and '.join(wrong)}, {cause}" for cause in causes}
    if causes:
        return causes.pop() if len(causes) == 1 else None
    factors = {name: _free_factor(right, name, outputs[name]) for name in wrong}
    if not all(factors.values()):
        return None
    return "; ".join(f"{name} is {factor:.3g} times the right value" for name, factor in factors.items())


def _ruled_out_early(right: LinearExpectation, out: Any) -> set[str]:
    """Returns the mistakes that are far off in the first tokens of a long case, since each costs a whole recurrence."""
    if right.case.packed or right.case.seq < 2 * _FIRST_TOKENS:
        return set()
    first = {name: x if name in STATES else x[:, :, :_FIRST_TOKENS] for name, x in right.inputs.items()}
    got, sizes = right.arrays.cast(out[:, :, :_FIRST_TOKENS], "float64"), right.sizes["out"][:, :, :_FIRST_TOKENS]

    def is_close(want: Any) -> bool:
        counts = (~(norms(want) < _EXPLODED * sizes)).cumsum(2) == 0
        bound = _CLOSER * right.limit("out") * right.arrays.xp.maximum(norms(want), sizes)
        return not (counts & ~(norms(got - want) <= bound)).any()

    mistakes = list(LinearMistakes(right.arrays, changed(right.case, seq=_FIRST_TOKENS), first))
    return {cause for cause, _ in mistakes} - {cause for cause, results in mistakes if is_close(results()["out"])}


def _reproduces(right: LinearExpectation, mistaken: Tensors, outputs: Tensors, errors: Tensors) -> bool:
    xp, own_sizes = right.arrays.xp, row_sizes(right.arrays, right.case, right.inputs, mistaken)
    exploded = ~(norms(mistaken["out"]) < _EXPLODED * right.sizes["out"])
    explains = False
    for name in mistaken.keys() & outputs.keys():
        want, sizes, limit = mistaken[name], own_sizes[name], right.limit(name)
        if exploded.any():
            if name != "out":
                continue
            sizes = xp.maximum(norms(want), right.sizes[name])
        distances = norms(right.arrays.cast(outputs[name], "float64") - want)
        counts = exploded.cumsum(2) == 0 if name == "out" else xp.isfinite(sizes)
        if (counts & ~(distances <= limit * sizes)).any():
            return False
        is_closer = _CLOSER * distances < errors[name] * right.sizes[name]
        explains |= bool((counts & is_closer & (errors[name] > limit)).any())
    return explains


def _usual_factors(right: LinearExpectation, name: str, got: Any) -> set[str]:
    return {cause for cause, factor in right.outputs[name].usual_factors.items() if _fits(right, name, got, factor)}


def _free_factor(right: LinearExpectation, name: str, got: Any) -> float | None:
    """Returns the factor by which the output is off, if one explains it."""
    want, got = right.values[name], right.arrays.cast(got, "float64")
    if not right.judging.judges_bias or math.prod(want.shape[:3]) < _FEWEST_ROWS:
        return None
    factor = float((got * want).sum() / (want * want).sum())
    return factor if factor and _fits(right, name, got, factor) else None


def _fits(right: LinearExpectation, name: str, got: Any, factor: float) -> bool:
    before, after = right.judge(name, got), right.judge(name, right.arrays.cast(got, "float64") / factor)
    return after.error <= after.limit and bool(_CLOSER * after.row_errors.mean() < before.row_errors.mean())
