"""A kernel's outputs that are past the limit, and what each proposed mistake leaves of their error."""

import math
from dataclasses import replace
from typing import Any

from attnbench.operators.softmax.diagnosis import evidence
from attnbench.operators.softmax.features import features_of
from attnbench.operators.softmax.features.base import Mistake
from attnbench.operators.softmax.masks.base import overlap
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.operators.softmax.reference.tiles import Part, scores_per_head
from attnbench.problem.definitions import Tensors
from attnbench.problem.tensors import gradients_of, inputs_of, outputs_of

_SCREENED_ROWS = 64
_FEW_VALUES = 256
_FACTOR_LEAVES = 0.1  # of a lossy kernel's squared error, at most
_CHEAP_SCORES = 1 << 22
_MOST_GROWTH = 8  # times the scores of the right mask


class WrongOutput:
    """With `is_lossy`, the kernel's own noise is larger than rounding, and only the wrong outputs are evidence."""

    def __init__(self, right: SoftmaxExpectation, outputs: Tensors, is_lossy: bool = False) -> None:
        self.right, self.is_lossy = right, is_lossy
        self.got = {name: right.arrays.cast(value, "float64") for name, value in outputs.items()}
        judged = {name: right.judge(name, got) for name, got in self.got.items()}
        self.errors = {name: one.row_errors for name, one in judged.items()}
        self.bad_rows = {name: one.row_errors > one.limit for name, one in judged.items()}
        failed = [name for name in right.outputs if name in outputs and self.bad_rows[name].any()]
        self.gradients = [tensor.name for tensor in gradients_of(right.case)]
        # A wrong forward pass spoils the gradients too, so it is the one to explain.
        self.suspects = failed if failed[0] in self.gradients else failed[:1]
        self.first = right.outputs[failed[0]]
        self.case = right.case if failed[0] in self.gradients else replace(right.case, phase="fwd")
        _, heads, rows = self.errors[failed[0]].shape
        b, flat = divmod(int(self.errors[failed[0]].argmax()), heads * rows)
        self._worst = (b, *divmod(flat, rows))

    def is_explained(self, name: str, other: SoftmaxExpectation, got: Any, swaps_axes: bool = False) -> bool:
        """Whether `got`, which is this output with a cause undone, is the answer in `other` but for noise."""
        right, errors = self.right, other.row_errors(name, got)
        if not (self.is_lossy or evidence.is_rounding(other, name, errors)):
            return False
        if name not in self.suspects:
            return True
        before, after, is_factor = self.errors[name], errors, other is right
        if not right.outputs[name].logarithmic:
            left = (got - other.values[name]).swapaxes(1, 2) if swaps_axes else got - other.values[name]
            # A rounded logit can move a row just as a mistake does, but it does not scale the row as a factor does.
            removed = self.got[name] - right.values[name] - left
            if (self.is_lossy or is_factor) and not evidence.is_unrelated(left, removed):
                return False
            after = right.row_errors(name, right.values[name] + left)  # relative to the same row sizes as `before`
        # Nothing bounds a lossy kernel's noise, so the fewer its values are, the closer the fit must be.
        closer = 1 + (_FEW_VALUES / math.prod(got.shape)) ** 0.5 if self.is_lossy else 1
        is_close = closer * float(errors.max()) <= evidence.most_left(before)
        is_close = is_close and closer * evidence.BETTER_BY * float(after.max()) <= float(before.max())
        if self.is_lossy and is_factor:  # it changes all rows alike, so the noisiest row says little about it
            is_close = closer**2 * float((after * after).mean()) <= _FACTOR_LEAVES * float((before * before).mean())
        return is_close and evidence.improves_everywhere(other, name, before, after)

    def expect(self, mistake: Mistake, part: Part | None = None, inputs: Tensors | None = None) -> SoftmaxExpectation:
        """What a kernel with this mistake would give."""
        right, features = self.right, features_of(mistake.case)[:: -1 if mistake.reverses_features else 1]
        given = mistake.inputs(inputs or right.inputs)
        return SoftmaxExpectation(right.arrays, mistake.case, given, right.strictness, features, part)

    def as_seen_by(self, mistake: Mistake, name: str) -> Any:
        return self.got[name].swapaxes(1, 2) if mistake.swaps_axes else self.got[name]

    def can_try(self, mistake: Mistake) -> bool:
        """Returns False if the mistake does not fit a feature's tensors, or screening it takes quadratic time."""
        case, inputs = mistake.case, mistake.inputs(self.right.inputs)
        needs_all_rows = "seq" not in self.first.axes
        if needs_all_rows and scores_per_head(case) > _CHEAP_SCORES + _MOST_GROWTH * scores_per_head(self.case):
            return False
        return self.first.name in (output.name for output in outputs_of(case)) and all(
            tuple(inputs[given.name].shape) == given.shape(case) for given in inputs_of(case)
        )

    def near_the_worst_row(self, mistake: Mistake) -> tuple[SoftmaxExpectation, Any]:
        """What the mistake would give in a few rows around the worst one, and the first suspect in those rows."""
        tensor, case, (b, *place) = self.first, mistake.case, self._worst
        h, i = place[:: -1 if mistake.swaps_axes else 1]
        kv_head = h if "kv_heads" in tensor.axes else h // case.group
        # An axis that the tensor lacks is summed over, so all of it is needed.
        batch = range(b, b + 1) if "batch" in tensor.axes else range(case.batch)
        rows = range(case.seq)
        if "seq" in tensor.axes:  # only the row's own request, since each further one costs a tile
            blocks = (case if mistake.swaps_axes else self.case).mask._blocks(0)
            start = max(0, i - _SCREENED_ROWS // 2)
            rows = overlap(range(start, start + _SCREENED_ROWS), next(x.queries for x in blocks if i in x.queries))
        part = Part(batch, range(kv_head, kv_head + 1), rows, case.group)
        return self.expect(mistake, part), self.as_seen_by(mistake, tensor.name)[part.index(tensor)]

    def misfit(self, other: SoftmaxExpectation, got: Any) -> float:
        """The mean squared distance of the first suspect's rows from that answer."""
        name = self.first.name
        misfit = float((evidence.distances(self.right, name, got, other.values[name]) ** 2).mean())
        return math.inf if math.isnan(misfit) else misfit
