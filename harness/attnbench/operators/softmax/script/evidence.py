"""The inputs and the limits with which a script shows what its row found."""

import math
from dataclasses import dataclass

from attnbench.errors import InputError
from attnbench.problem.case import Case
from attnbench.problem.dtypes import DTYPES, TF32
from attnbench.problem.properties import default_scale
from attnbench.problem.script import ScriptOrder

_SETS = ("random", "ordinary", "edges", "cancelling", "ties", "extremes")
_MARGIN = 1.5  # a script's random values may differ from the row's, so a fault must be this far past the limit


@dataclass(frozen=True)
class ScriptInputs:
    """The numbers of one input set, as operators/softmax/inputs/ has them."""

    input_set: str
    seed: int
    q_factor: float
    shift: float = 0.0
    gap: float = 0.0  # between the levels of the keys' logits, if they have levels


def inputs_for(case: Case, order: ScriptOrder) -> ScriptInputs:
    """Returns the inputs on which the row failed, or else those on which it was timed."""
    name, seed = _input_set(order), 2 * order.seed
    unit = default_scale(case.head_dim) / case.scale
    if name == "random":
        return ScriptInputs(name, seed, unit * case.logit_gain, case.logit_shift)
    if name == "ordinary":
        return ScriptInputs(name, seed + 2, unit)
    if name == "ties":
        return ScriptInputs(name, seed + 1, unit, case.logit_shift, 32 + case.logit_gain + abs(case.logit_shift) * 0.4)
    if name == "extremes":
        reach = min(768.0, 2.0**15 * case.scale) if case.dtype == "float16" else 768.0
        return ScriptInputs(name, seed + 1, unit, -reach, reach / 6)
    return ScriptInputs(name, seed + 1, unit * (0.5 if name == "edges" else 0.25))


def _input_set(order: ScriptOrder) -> str:
    if (name := order.wrong.input_set if order.wrong else "random") not in _SETS:
        raise InputError(f"the row failed on the input set {name}, which a script does not repeat.")
    return name


def limits_for(case: Case, order: ScriptOrder, inputs: ScriptInputs) -> dict[str, float]:
    """Returns the largest error that rounding leaves in a row of each output."""
    epsilon = (TF32 if case.precision == "tf32" and case.dtype == "float32" else DTYPES[case.dtype]).epsilon
    gain = case.logit_gain if inputs.input_set == "random" else 1
    logit = abs(inputs.shift) + (2 * inputs.gap or 5 * gain) + math.log(case.kv_seq) * (inputs.input_set == "edges")
    sums = DTYPES["float32"].epsilon * (min(64 + max(case.seq * case.group, case.kv_seq) / 8, 1536) + 2 * logit)
    # A rounded logit is a factor on its weight. Tied logits round alike.
    rounded, tied = math.expm1(min(epsilon * max(6, logit), 9)) + sums, 6 * epsilon + sums
    out, gradient = {"ties": (tied, tied), "cancelling": (0.125, 0.125), "extremes": (0.125, max(0.5, rounded))}.get(
        inputs.input_set, (rounded, rounded)
    )
    limits = {"out": out} | dict.fromkeys(("dq", "dk", "dv") * case.needs_gradients, gradient)
    limits = {name: max(usual, 2 * order.accepted_error) for name, usual in limits.items()}
    if wrong := order.wrong:
        if wrong.error < _MARGIN * wrong.limit:
            raise InputError("the row's error is so near its limit that a script might not show it.")
        for name in limits.keys() & wrong.outputs:
            limits[name] = wrong.limit if wrong.error < 2 * limits[name] else limits[name]
    return {name: float(f"{value:.2g}") for name, value in limits.items()}


def underflow_of(case: Case, input_set: str) -> str:
    """Returns an expression for the size below which a row of the output `name` may have underflowed."""
    least = DTYPES[case.dtype].smallest_normal * math.sqrt(max(case.head_dim, case.value_dim))
    if case.dtype != "float16":
        return "1e-30"
    if input_set == "cancelling":  # equal weights underflow alike
        return f"{least / 32:.1e}"
    return f'{least:.1e} * (1 if name == "out" else len(X)) ** 0.5' if case.needs_gradients else f"{least:.1e}"
