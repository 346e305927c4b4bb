"""The answer for one input set, and the limit on each row's error. docs/reference/linear.md derives the limits."""

import functools
import math
from typing import Any, NamedTuple

from attnbench.operators.linear.case import LinearCase
from attnbench.operators.linear.chunk import Arithmetic
from attnbench.operators.linear.diagnosis import cause_of
from attnbench.operators.linear.recurrence import recur
from attnbench.operators.linear.sizes import row_sizes
from attnbench.problem.case import changed
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.problem.dtypes import DTYPES, TF32
from attnbench.problem.tensors import inputs_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import Diagnosis, Expectation, FullExpectation, Judgement

_EPSILONS = 5.0
_CHUNKED_MULTIPLE = 3.0
_LARGEST_CHUNK = 256
_LONGEST_SUM = 4096  # tokens whose gates a right kernel may add up in float32
_SHARED_ROUNDINGS = 1.5 * DTYPES["bfloat16"].epsilon  # three that all rows may have in common, such as the scale's


class Judging(NamedTuple):
    """How the outputs on one input set are judged."""

    slack: float = 1.0  # right kernels scatter more on some designs
    judges_bias: bool = False
    tells_gates_apart: bool = True  # if all gates are near 0, or steep, most mistakes in them look alike
    only_decays: bool = False  # the final state is then the given one times its gates, with no sum to round


class LinearExpectation(FullExpectation):
    case: LinearCase

    def __init__(self, arrays: Arrays, case: LinearCase, inputs: Tensors, judging: Judging) -> None:
        super().__init__(arrays, case, inputs)
        self.judging, self._format = judging, TF32 if case.precision == "tf32" else DTYPES[case.dtype]
        self.values = recur(arrays, self.case, inputs)
        self.sizes = row_sizes(arrays, self.case, inputs, self.values)

    def judge(self, name: str, got: Any) -> Judgement:
        """The worst row's error and its limit, unless that passes and the bias does not."""
        found = self.judge_rows(name, got)
        bias_limit = _SHARED_ROUNDINGS + found.limit / math.sqrt(math.prod(found.row_errors.shape))
        is_open = self.judging.judges_bias and bias_limit < found.error <= found.limit
        if is_open and (bias := self.bias(name, got)) > bias_limit:
            return Judgement(bias, bias_limit, found.row_errors)
        return found

    def judge_rows(self, name: str, got: Any) -> Judgement:
        """Most outputs are within the least limit, and the full one costs a second pass of the recurrence."""
        errors = self.row_errors(name, got)
        worst = float(errors.max())
        least = self._least_limit(name)
        return Judgement(worst, least if worst <= least else self.limit(name), errors)

    def limit(self, name: str) -> float:
        return max(self._least_limit(name), _CHUNKED_MULTIPLE * self.judging.slack * self._chunked_errors[name])

    def _least_limit(self, name: str) -> float:
        epsilons = 1 if self.judging.only_decays and name == "final_state" else _EPSILONS * self.judging.slack
        return epsilons * self._format.epsilon + self._single_error

    @functools.cached_property
    def _single_error(self) -> float:
        """What float32 loses in the state and in the sums of the gates."""
        tokens = min(max(self.case.q_lens), _LONGEST_SUM)
        gate = float(abs(self.inputs["g"]).mean(2).max())
        return DTYPES["float32"].epsilon * (256 + tokens + gate * (2 * tokens + 8 * min(tokens, _LARGEST_CHUNK)))

    def diagnose(self, outputs: Tensors) -> Diagnosis:
        return super().diagnose(outputs)._replace(cause=cause_of(self, outputs))

    @functools.cached_property
    def _chunked_errors(self) -> dict[str, float]:
        """Returns the errors of a chunked kernel that rounds the operands of every matrix product."""
        if self._format is DTYPES["float32"]:
            return dict.fromkeys(self.outputs, 0.0)
        rounded = recur(self.arrays, self.case, self.inputs, Arithmetic(self._format.mantissa_bits))
        return {name: self.error(name, x) for name, x in rounded.items()}


class SampledHeads(Expectation):
    """Judges about `share` of the heads and batch elements, which the seed chooses. All outputs must be finite."""

    def __init__(
        self, arrays: Arrays, case: LinearCase, inputs: Tensors, judging: Judging, share: float, seed: int
    ) -> None:
        super().__init__(arrays, case, inputs)
        qk_heads = _spread(case.qk_heads, share, seed)
        batch = _spread(case.batch, share * case.qk_heads / len(qk_heads), seed // case.qk_heads)
        heads = [head * case.group + n for head in qk_heads for n in range(case.group)]
        self._chosen = {"batch": batch, "qk_heads": qk_heads, "heads": heads}
        smaller = changed(case, **{axis: len(own) for axis, own in self._chosen.items()})
        sample = {one.name: self._sample(one, inputs[one.name]) for one in inputs_of(case)}
        self._part = LinearExpectation(arrays, smaller, sample, judging)

    def judge(self, name: str, got: Any) -> Judgement:
        found = self._part.judge_rows(name, self._sample(self.outputs[name], got))
        return found if self.arrays.xp.isfinite(got).all() else found._replace(error=math.inf)

    def diagnose(self, outputs: Tensors) -> Diagnosis:
        judged = ((name, self.judge(name, got)) for name, got in outputs.items())
        name = next(name for name, one in judged if one.error > one.limit)
        is_finite = self.arrays.xp.isfinite(outputs[name]).all()
        return Diagnosis(None, f"{name} " + ("is wrong in a sample of its heads" if is_finite else "holds NaN or inf"))

    def _sample(self, tensor: Tensor, x: Any) -> Any:
        x = x[:, self.arrays.indices(self._chosen[str(tensor.axes[1])])]
        return x[self.arrays.indices(self._chosen["batch"])] if tensor.axes[0] == "batch" else x


def _spread(size: int, share: float, seed: int) -> list[int]:
    count = min(size, max(1, int(size * share)))
    return sorted((seed + n * size // count) % size for n in range(count))
