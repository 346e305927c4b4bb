"""The right answer for one input set, and how far from it each row may lie."""

import math
from typing import Any

from attnbench.case import Case
from attnbench.dtypes import DTYPES, TF32
from attnbench.reference.arrays import Arrays
from attnbench.reference.attention import Tensors, attend
from attnbench.reference.tiles import Part
from attnbench.tensors import output_names

_EPSILONS = 3.0
_EPSILONS_FOR_EACH_LOGIT = 0.5  # a rounded logit moves its weight in proportion to its size
_PLAIN_MULTIPLE = 2.0
_NEGLIGIBLE = 1e-4  # rows this far below the tensor's typical row are judged against that size


class Expectation:
    def __init__(self, arrays: Arrays, case: Case, inputs: Tensors, part: Part | None = None) -> None:
        self.arrays, self.case, self.inputs, self.part = arrays, case, inputs, part
        answer = attend(arrays, case, inputs, part)
        self.values, self.visible_pairs, self._largest_logit = answer.values, answer.visible_pairs, answer.largest_logit
        self.visible_keys = int(answer.keys_seen.sum())
        self.empty_rows = answer.values["lse"] == -math.inf
        self._sizes = {name: self._row_sizes(name, answer.uncancelled[name]) for name in output_names(case)}
        self._plain_errors: dict[str, float] = {}

    def row_errors(self, name: str, got: Any) -> Any:
        """Each row's distance from the answer, relative to its size. NaN counts as infinite."""
        xp, want = self.arrays.xp, self.values[name]
        got = self.arrays.cast(got, "float64")
        errors = xp.where(got == want, 0.0, abs(got - want)) if name == "lse" else norms(got - want) / self._sizes[name]
        return xp.where(xp.isnan(errors), math.inf, errors)

    def error(self, name: str, got: Any) -> float:
        return float(self.row_errors(name, got).max())

    def plain_error(self, name: str) -> float:
        """The worst row of plain attention in the case's dtype."""
        if not self._plain_errors:
            plain = attend(self.arrays, self.case, self.inputs, self.part, plain=True).values
            self._plain_errors = {name: self.error(name, plain[name]) for name in output_names(self.case)}
        return self._plain_errors[name]

    def limit(self, name: str) -> float:
        form = TF32 if self.case.precision == "tf32" else DTYPES[self.case.dtype]
        rounding = form.epsilon * max(_EPSILONS, _EPSILONS_FOR_EACH_LOGIT * self._largest_logit)
        # Every dtype sums in float32. Tensor cores truncate as they do, so that error grows with the count of terms.
        summing = DTYPES["float32"].epsilon * (64 + self._terms(name) / 8)
        plain = self.plain_error(name)
        return max(rounding + summing, _PLAIN_MULTIPLE * plain if math.isfinite(plain) else 0.0)

    def _terms(self, name: str) -> int:
        return self.case.seq * self.case.group if name in ("dk", "dv") else self.case.kv_seq

    def _row_sizes(self, name: str, uncancelled: Any) -> Any:
        if name == "lse":
            return None  # a logarithm's absolute error is already a relative one
        value = self.values[name]
        sizes = self.arrays.xp.maximum(norms(value), uncancelled**0.5)
        # Gradients are sums of normalised weights, and each of those may underflow.
        underflow = DTYPES[self.case.dtype].smallest_normal * math.sqrt(
            value.shape[-1] * (1 if name == "out" else self._terms(name))
        )
        return sizes + (underflow + _NEGLIGIBLE * float((sizes * sizes).mean()) ** 0.5)


def norms(x: Any) -> Any:
    return (x * x).sum(-1) ** 0.5
