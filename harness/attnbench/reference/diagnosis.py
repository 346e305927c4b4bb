"""Naming the mistake behind a wrong output. A cause is named only if it reproduces the whole output."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from attnbench.problem.case import Case
from attnbench.problem.definitions import Feature, Mistake, Tensors
from attnbench.problem.dtypes import TF32
from attnbench.problem.features import features_of
from attnbench.problem.masks.base import overlap
from attnbench.problem.masks.none import NoMask
from attnbench.problem.tensors import LSE, OUT, gradients_of, inputs_of, outputs_of
from attnbench.reference import mistakes, serving_mistakes
from attnbench.reference.attention import attend
from attnbench.reference.expectation import Expectation
from attnbench.reference.location import describe_rows
from attnbench.reference.tiles import Part

_SCREENED_ROWS = 64
_VERIFIED = 3
_SAME_ROW = 1e-5  # of the right answer's misfit
_WORST_FIT = 0.5
_BETTER_BY = 4  # a cause must fit this much better than the right answer does
_LOWER_PRECISIONS = {3: "float8", 7: "bfloat16", 10: "float16 or TF32"}


def diagnose(expectation: Expectation, outputs: Tensors) -> tuple[str | None, str]:
    """The cause, if one fits, and where the error lies."""
    diagnosis = Diagnoser(expectation, outputs)
    case, tensors = expectation.case, expectation.outputs
    places = (
        describe_rows(case, tensors[name], diagnosis.bad_rows[name], outputs[name]) for name in diagnosis.suspects
    )
    return diagnosis.cause(), "; ".join(places)


def _features_in(mistake: Mistake) -> list[Feature]:
    return features_of(mistake.case)[:: -1 if mistake.reverses_features else 1]


def _rows_around(i: int, case: Case) -> range:
    """Of its own request, since each further one costs a tile."""
    start = max(0, i - _SCREENED_ROWS // 2)
    own = next(block.queries for block in case.mask._blocks(0) if i in block.queries)
    return overlap(range(start, start + _SCREENED_ROWS), own)


class Diagnoser:
    def __init__(self, expectation: Expectation, outputs: Tensors) -> None:
        self.right, self.arrays, self.xp = expectation, expectation.arrays, expectation.arrays.xp
        self.got = {name: self.arrays.cast(value, "float64") for name, value in outputs.items()}
        self.errors = {name: expectation.row_errors(name, value) for name, value in self.got.items()}
        self.bad_rows = {name: self.errors[name] > expectation.verdict(name, got)[1] for name, got in self.got.items()}
        failed = [name for name in expectation.outputs if self.bad_rows[name].any()]
        self.gradients = [tensor.name for tensor in gradients_of(expectation.case)]
        # A wrong forward pass spoils the gradients too, so it is the one to explain.
        self.suspects = failed if failed[0] in self.gradients else failed[:1]
        self.first = expectation.outputs[failed[0]]
        self.case = expectation.case if failed[0] in self.gradients else replace(expectation.case, phase="fwd")

    def cause(self) -> str | None:
        if cause := self._empty_rows():
            return cause
        if not all(math.isfinite(float(self.errors[name].max())) for name in self.suspects):
            return None
        return (
            self._swapped_gradients()
            or self._best_of(serving_mistakes.scale_mistakes(self.case))
            or self._constant_factor()
            or self._best_of(self._mistakes())
            or self._precision()
        )

    def closer_mistake(self, share: float) -> str | None:
        """One that leaves at most this share of the squared error, though noise may keep it from reproducing it."""
        most = share * self._misfit(Mistake("", self.case))
        candidates = [*serving_mistakes.scale_mistakes(self.case), *self._mistakes()]
        misfit, cause = min((self._misfit(mistake), mistake.cause) for mistake in candidates)
        return cause if misfit < most else None

    def _fits(self, name: str, error: float, limit: float) -> bool:
        return error <= min(limit, _WORST_FIT) and error * _BETTER_BY <= float(self.errors[name].max())

    def _empty_rows(self) -> str | None:
        name, empty = self.suspects[0], self.right.empty_rows
        if self.first.axes[:3] != LSE.axes or (self.bad_rows[name] != empty).any():
            return None
        rows = self.got[name][empty]
        if self.xp.isnan(rows).all():
            return f"empty rows give NaN in {name}"
        if self.first is LSE and (rows == rows[0]).all():
            return f"empty rows give an lse of {float(rows[0]):.3g}, not {float(self.right.values[name][empty][0]):.3g}"
        if self.first is OUT and not self.case.packed:
            values = self.arrays.cast(self.right.inputs["v"], "float64").mean(2)
            mean = values[:, self.arrays.arange(0, self.case.heads) // self.case.group, None]
            if abs((self.got[name] - mean)[empty]).max() <= 4 * self.right.limit(name) * abs(mean).max():
                return "empty rows give the mean of V"
            unmasked = replace(self.case, mask=NoMask(self.case.seq, self.case.kv_seq))
            other = Expectation(self.arrays, unmasked, self.right.inputs, self.right.strictness)
            if other.row_errors(name, self.got[name])[empty].max() <= other.limit(name):
                return "empty rows attend to every key"
        return None

    def _swapped_gradients(self) -> str | None:
        if self.suspects != ["dk", "dv"] or self.case.head_dim != self.case.value_dim:
            return None
        pairs = (("dk", "dv"), ("dv", "dk"))
        fits = all(self.right.error(name, self.got[other]) <= self.right.limit(name) for name, other in pairs)
        return "dk and dv swapped" if fits else None

    def _constant_factor(self) -> str | None:
        causes = []
        for name in self.suspects:
            got, want = self.got[name], self.right.values[name]
            if not (got != 0).any():
                causes.append(f"{name} is all zeros")
                continue
            finite = self.xp.isfinite(want)
            factor = float((got[finite] * want[finite]).sum() / (want[finite] ** 2).sum())
            if not factor or not self._fits(name, self.right.error(name, got / factor), self.right.limit(name)):
                return None
            causes.append(self._named_factor(name, factor))
        return "; ".join(causes)

    def _named_factor(self, name: str, factor: float) -> str:
        tensor = self.right.outputs[name]
        if tensor.logarithmic and math.isclose(factor, 1 / math.log(2), rel_tol=0.005):
            return "the other log base: lse is in base 2, not e"
        usual = dict(tensor.usual_factors)
        if "batch" not in tensor.axes and self.case.batch > 1:
            usual["the batch is averaged, not summed"] = 1 / self.case.batch
        known = [f" ({text})" for text, value in usual.items() if math.isclose(factor, value, rel_tol=0.005)]
        return f"{name} is {factor:.4g} times the right value{''.join(known[:1])}"

    def _best_of(self, candidates: Iterator[Mistake]) -> str | None:
        """Screen every mistake on a few rows around the worst, then verify the best at full size."""
        # Rounded, so that of two mistakes that give the same output the earlier, plainer one wins.
        screened = [(float(f"{self._misfit(mistake):.3g}"), mistake) for mistake in candidates]
        honest = self._misfit(Mistake("", self.case))
        # A spare slot takes over a row, which then looks the same whichever mistake led there.
        alike = [pair for pair in screened if self.case.page_size and pair[0] < _SAME_ROW * honest]
        for misfit, mistake in alike + sorted(screened, key=lambda pair: pair[0])[len(alike) :][:_VERIFIED]:
            if misfit < honest and self._reproduces(mistake):
                return mistake.cause + (" in the backward pass" if self.case.needs_gradients else "")
        return None

    def _mistakes(self) -> Iterator[Mistake]:
        if self.case.packed:
            yield from serving_mistakes.request_mistakes(self.arrays, self.case)
        else:
            yield from mistakes.mask_mistakes(self.case)
        yield from mistakes.score_mistakes(self.case)
        yield self._best_scale()
        if not self.case.needs_gradients:
            yield from mistakes.indexing_mistakes(self.arrays, self.case)

    def _best_scale(self) -> Mistake:
        centre, step = self.case.scale, 2.0
        for reach in (10, *[4] * max(5, self.right.format.mantissa_bits // 2)):  # each round gains two bits
            scales = [centre * step**n for n in range(-reach, reach + 1)]
            centre = min(scales, key=lambda scale: self._misfit(mistakes.scale_mistake(self.case, scale)))
            step **= 0.25
        for name, scale in mistakes.usual_scales(self.case).items():
            if math.isclose(centre, scale, rel_tol=0.01) and scale != self.case.scale:
                return mistakes.scale_mistake(self.case, scale, name)
        return mistakes.scale_mistake(self.case, centre)

    def _misfit(self, mistake: Mistake) -> float:
        tensor, name, case = self.first, self.first.name, mistake.case
        inputs = mistake.inputs(self.right.inputs)
        if name not in (output.name for output in outputs_of(case)) or any(
            tuple(inputs[given.name].shape) != given.shape(case) for given in inputs_of(case)
        ):
            return math.inf  # the mistake does not fit a feature's tensors
        _, heads, rows = self.errors[name].shape
        b, flat = divmod(int(self.errors[name].argmax()), heads * rows)
        h, i = divmod(flat, rows)[:: -1 if mistake.swaps_axes else 1]
        kv_head = h if "kv_heads" in tensor.axes else h // case.group
        # An axis that the tensor lacks is summed over, so all of it is needed.
        queries = _rows_around(i, case) if "seq" in tensor.axes else range(case.seq)
        batch = range(b, b + 1) if "batch" in tensor.axes else range(case.batch)
        part = Part(batch, range(kv_head, kv_head + 1), queries, case.group)
        want = attend(self.arrays, case, inputs, part, features=_features_in(mistake)).values[name]
        got = self._as_seen_by(mistake, name)[part.index(tensor)]
        misfit = float((self.xp.where(got == want, 0.0, got - want) ** 2).mean())
        return math.inf if math.isnan(misfit) else misfit

    def _reproduces(self, mistake: Mistake) -> bool:
        inputs = mistake.inputs(self.right.inputs)
        other = Expectation(self.arrays, mistake.case, inputs, self.right.strictness, _features_in(mistake))
        # The gradients that passed are evidence too: the mistake must not have spoilt them.
        names = [
            name for name in (self.gradients if self.case.needs_gradients else self.suspects) if name in other.outputs
        ]
        errors = {name: other.error(name, self._as_seen_by(mistake, name)) for name in names}
        return all(error <= other.limit(name) for name, error in errors.items()) and all(
            self._fits(name, errors[name], other.limit(name)) for name in self.suspects if name in errors
        )

    def _as_seen_by(self, mistake: Mistake, name: str) -> Any:
        return self.got[name].swapaxes(1, 2) if mistake.swaps_axes else self.got[name]

    def _precision(self) -> str | None:
        """Rounding cannot be reproduced bit for bit. The error must be of its size, and carry its trace."""
        name = self.suspects[0]
        worst, typical = float(self.errors[name].max()), float(self.errors[name].mean())
        for bits, label in _LOWER_PRECISIONS.items():
            of_its_size = worst <= 16 * 2.0**-bits and typical >= 2.0**-bits / 16
            if bits < self.right.format.mantissa_bits and of_its_size and self._has_trace_of(name, bits):
                return f"lower precision than declared: about {label}"
        return None

    def _has_trace_of(self, name: str, bits: int) -> bool:
        def cut(x: Any, truncate: bool = False) -> Any:
            return self.arrays.with_mantissa(self.arrays.cast(x, "float32"), bits, truncate)

        if (cut(self.got[name]) == self.got[name]).all():
            return True
        want = self.right.values[name]
        finite = self.xp.isfinite(want)
        error = (self.got[name] - want)[finite]
        for truncate in (False, True) if bits == TF32.mantissa_bits else (False,):  # only TF32 is ever truncated
            coarse = {key: cut(value, truncate) for key, value in self.right.inputs.items()}
            trace = (attend(self.arrays, self.case, coarse).values[name] - want)[finite]
            # Truncation also shrinks every value, which any slightly small output would correlate with.
            trace = trace - want[finite] * ((trace * want[finite]).sum() / (want[finite] ** 2).sum())
            if (error * trace).sum() > (0.3 + 3 / len(error) ** 0.5) * ((error**2).sum() * (trace**2).sum()) ** 0.5:
                return True
        return False
