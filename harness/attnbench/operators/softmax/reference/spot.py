"""A cheap look at a timed call: one KV head, or some of its rows, in a place that the kernel cannot foresee."""

import random
from dataclasses import replace
from typing import Any

from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation, Strictness
from attnbench.operators.softmax.reference.tiles import Part, scores_per_head
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import Diagnosis, Expectation, Judgement


def spot(case: SoftmaxCase, seed: int, most_scores: float) -> Part | None:
    """Chooses a part of a flattened case, or returns None if the whole case has at most `most_scores` scores."""
    head_scores = case.group * scores_per_head(case)
    if case.batch * case.kv_heads * head_scores <= most_scores:
        return None
    draw, rows = random.Random(seed), max(1, min(case.seq, int(most_scores * case.seq / head_scores)))
    b, h, start = draw.randrange(case.batch), draw.randrange(case.kv_heads), draw.randint(0, case.seq - rows)
    return Part(range(b, b + 1), range(h, h + 1), range(start, start + rows), case.group)


class SpotExpectation(Expectation):
    """It passes the outputs that its part does not decide."""

    def __init__(self, arrays: Arrays, case: SoftmaxCase, inputs: Tensors, strictness: Strictness, part: Part) -> None:
        super().__init__(arrays, case, inputs)
        self._part, self._answer = part, SoftmaxExpectation(arrays, case, inputs, strictness, part=part)

    def judge(self, name: str, got: Any) -> Judgement:
        if not self._decides(tensor := self.outputs[name]):
            return Judgement(0.0, 1.0, None)
        return self._answer.judge(name, got[self._part.index(tensor)])

    def diagnose(self, outputs: Tensors) -> Diagnosis:
        return Diagnosis(None, "a sample of the rows is wrong")

    def _decides(self, tensor: Tensor) -> bool:
        """An output that lacks an axis is a sum along it, so it needs a part that spans that axis."""
        part, whole = self._part, Part.whole(self._answer.case)
        widened = (
            replace(part, batch=whole.batch),
            replace(part, kv_heads=whole.kv_heads),
            replace(part, rows=whole.rows),
        )
        return all(wider == part or wider.index(tensor) != part.index(tensor) for wider in widened)
