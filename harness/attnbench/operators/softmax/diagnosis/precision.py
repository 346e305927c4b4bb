"""Recognising an output that was computed in a lower precision than the case declares."""

from collections.abc import Iterator
from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.diagnosis.evidence import by_group, is_designed
from attnbench.operators.softmax.reference.attention import Answer, attend
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.problem.dtypes import TF32

_LOWER_PRECISIONS = {3: "float8", 7: "bfloat16", 10: "float16 or TF32"}
_LARGER_BY = 4  # a kernel that rounds every step is this much further off than one that rounds only its inputs
_CORRELATION = 0.3
_FEWEST_VALUES = 8  # fewer could all have short mantissas by chance


def lower_precision(right: SoftmaxExpectation, case: SoftmaxCase, name: str, got: Any) -> str | None:
    """Rounding cannot be reproduced bit for bit. The error must be of its size everywhere, and carry its trace."""
    errors = right.row_errors(name, got)
    for bits, label in _LOWER_PRECISIONS.items():
        step = 2.0**-bits
        if bits >= right.format.mantissa_bits or float(errors.max()) > 16 * step or float(errors.mean()) < step / 16:
            continue
        is_coarse = bool((_cut(right, got, bits) == got).all()) and int((got != 0).sum()) >= _FEWEST_VALUES
        for answer in _from_coarse_inputs(right, case, bits):
            coarse = answer.values[name]
            expected = right.row_errors(name, coarse)
            # Storing the result rounds it too, and a log-sum-exp's error is absolute.
            expected = expected + right.row_errors(name, _cut(right, coarse, bits)) * is_coarse
            # On designed inputs, the same few keys decide all rows, so a correlation may be chance.
            has_trace = is_coarse or (not is_designed(right) and _follows(right, name, got, answer))
            if has_trace and _is_of_its_size(errors, expected):
                return f"lower precision than declared: about {label}"
    return None


def _cut(right: SoftmaxExpectation, x: Any, bits: int, truncate: bool = False) -> Any:
    return right.arrays.with_mantissa(right.arrays.cast(x, "float32"), bits, truncate)


def _from_coarse_inputs(right: SoftmaxExpectation, case: SoftmaxCase, bits: int) -> Iterator[Answer]:
    for truncate in (False, True) if bits == TF32.mantissa_bits else (False,):  # only TF32 is ever truncated
        floats = (key for key, value in right.inputs.items() if "float" in str(value.dtype))
        yield attend(
            right.arrays, case, right.inputs | {key: _cut(right, right.inputs[key], bits, truncate) for key in floats}
        )


def _is_of_its_size(errors: Any, expected: Any) -> bool:
    worst = float(expected.max())
    return float(errors.max()) <= _LARGER_BY * worst and all(
        float((found - _LARGER_BY * usual).max()) <= _LARGER_BY * worst / count
        for (found, count), (usual, _) in zip(by_group(errors), by_group(expected), strict=True)
    )


def _follows(right: SoftmaxExpectation, name: str, got: Any, coarse: Answer) -> bool:
    """Whether the error points the way that rounding the inputs does. Each row has one vote, however large it is."""
    xp, want = right.arrays.xp, right.values[name]
    finite = xp.isfinite(want)
    error, trace, want = (
        xp.where(finite, x, 0.0).reshape(*want.shape[:3], -1) for x in (got - want, coarse.values[name] - want, want)
    )
    # Truncation also shrinks every value, which any slightly small output would correlate with.
    trace = trace - want * ((trace * want).sum() / (want * want).sum())
    sizes = ((error * error).sum(-1) * (trace * trace).sum(-1)) ** 0.5
    cosines = (error * trace).sum(-1)[sizes > 0] / sizes[sizes > 0]
    # Where a few keys decide a row, every fault moves it within the same few directions.
    directions = len(cosines) * min(want.shape[-1], 2 / coarse.concentration)
    return directions > 0 and float(cosines.mean()) > _CORRELATION + 3 / directions**0.5
