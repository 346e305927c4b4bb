"""Judging pieces of a case whose whole reference would take too long."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation, Strictness
from attnbench.operators.softmax.reference.tiles import Part, scores_per_head
from attnbench.operators.softmax.tensors import DOUT, OUT
from attnbench.problem.case import flattened
from attnbench.problem.definitions import Tensors
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import Diagnosis, Expectation, Judgement

_ROW_BLOCKS = 8


def sample(case: SoftmaxCase, most_scores: float) -> list[Part]:
    """Evenly spread KV heads, or blocks of their rows if one head is too much. Empty if the whole case fits."""
    case = flattened(case)
    if most_scores == math.inf:
        return []
    scores = scores_per_head(case)
    heads, row_scores = case.batch * case.kv_heads, case.group * scores // case.seq
    if heads * case.seq * row_scores <= most_scores:
        return []
    count, rows = int(most_scores // (case.seq * row_scores)), case.seq
    if not count:
        count, rows = _ROW_BLOCKS, max(1, int(most_scores // (_ROW_BLOCKS * row_scores)))
    parts = []
    for n in range(count):
        share = 1 - n / max(1, count - 1)  # from the end, where an index is likeliest to overflow
        (b, h), start = divmod(round(share * (heads - 1)), case.kv_heads), round(share * (case.seq - rows))
        parts.append(Part(range(b, b + 1), range(h, h + 1), range(start, start + rows), case.group))
    return parts


class SampledExpectation(Expectation):
    """Judges some parts, and requires the whole result to be finite.

    dout is zero outside the parts whose gradients are judged. Those parts add to no common gradient, so each decides
    its own dk and dv.
    """

    def __init__(
        self, arrays: Arrays, case: SoftmaxCase, inputs: Tensors, strictness: Strictness, parts: list[Part]
    ) -> None:
        sums_over_batch = case.sinks or case.bias_gradient
        trained = {(part.kv_heads, sums_over_batch or part.batch): part for part in reversed(parts)}.values()
        if case.needs_gradients:
            dout = arrays.xp.zeros_like(inputs[DOUT.name])
            for part in trained:
                dout[part.index(DOUT)] = inputs[DOUT.name][part.index(DOUT)]
            inputs = inputs | {DOUT.name: dout}
        super().__init__(arrays, case, inputs)
        forward = replace(case, phase="fwd")
        self._parts = {
            part: SoftmaxExpectation(arrays, case if part in trained else forward, inputs, strictness, part=part)
            for part in parts
        }

    def judge(self, name: str, got: Any) -> Judgement:
        tensor = self.outputs[name]
        found = (one.judge(name, got[part.index(tensor)]) for part, one in self._parts.items() if name in one.outputs)
        worst = max(found, key=lambda one: one.error / one.limit)
        return worst if tensor is not OUT or self.arrays.xp.isfinite(got).all() else worst._replace(error=math.inf)

    def diagnose(self, outputs: Tensors) -> Diagnosis:
        name = self._wrong(outputs)[0][0]
        is_finite = self.outputs[name].logarithmic or self.arrays.xp.isfinite(outputs[name]).all()
        return Diagnosis(None, f"{name} " + ("is wrong in a sample of its rows" if is_finite else "holds NaN or inf"))

    def why_not_lossy(self, outputs: Tensors, tolerance: float, mean_errors: Mapping[str, float]) -> str | None:
        """A sample cannot tell noise from a mistake, so only the size of the error counts."""
        for name, found in self._wrong(outputs):
            if not (math.isfinite(found.error) and float(found.row_errors.mean()) <= tolerance):
                return f"the mean error of {name} is above the tolerance"
        return None

    def _wrong(self, outputs: Tensors) -> list[tuple[str, Judgement]]:
        judged = ((name, self.judge(name, got)) for name, got in outputs.items())
        return [(name, one) for name, one in judged if one.error > one.limit]
