"""Naming the cause of a wrong result. A mistake is named only if it reproduces the kernel's outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attnbench.operators.linear.mistakes import LinearMistakes
from attnbench.operators.linear.sizes import row_sizes
from attnbench.problem.definitions import Tensors
from attnbench.problem.tensors import results_of
from attnbench.reference.expectation import norms

if TYPE_CHECKING:
    from attnbench.operators.linear.expectation import LinearExpectation

_EXPLODED = 1e3  # times the right size. From there on a kernel may overflow, and its rows tell nothing.
_CLOSER = 4  # in a wrong row, a true cause lies this much closer to the output than the right answer does


def cause_of(right: LinearExpectation, outputs: Tensors) -> str | None:
    """None if no known mistake fits, or if several do."""
    errors = {name: right.row_errors(name, got) for name, got in outputs.items()}
    wrong = [name for name, own in errors.items() if own.max() > right.limit(name)]
    if any(one.name in wrong for one in results_of(right.case)):
        mistakes = LinearMistakes(right.arrays, right.case, right.inputs)
        causes = {cause for cause, results in mistakes if _reproduces(right, results(), outputs, errors)}
    else:
        causes = set.intersection(*(_factors(right, name, outputs[name]) for name in wrong))
        causes = {f"in {' and '.join(wrong)}, {cause}" for cause in causes}
    return causes.pop() if len(causes) == 1 else None


def _reproduces(right: LinearExpectation, mistaken: Tensors, outputs: Tensors, errors: Tensors) -> bool:
    xp, own_sizes = right.arrays.xp, row_sizes(right.arrays, right.case, right.inputs, mistaken)
    exploded = ~(norms(mistaken["out"]) < _EXPLODED * right.sizes["out"])
    explains = False
    for name, want in mistaken.items():
        sizes, limit = own_sizes[name], right.limit(name)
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


def _factors(right: LinearExpectation, name: str, got: Any) -> set[str]:
    factors = right.outputs[name].usual_factors
    return {cause for cause, factor in factors.items() if right.error(name, got / factor) <= right.limit(name)}
