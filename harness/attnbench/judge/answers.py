"""The right answers of one case, which are computed once and serve all of its backends."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from attnbench.problem.case import Case, operator_of
from attnbench.problem.definitions import Tensors
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.tensors import gradients_of, results_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.expectation import WEAK_LIMIT, FullExpectation
from attnbench.reference.input_set import InputSet
from attnbench.runtime.messages import BufferHandle, CaseInfo, Differences


class CaseAnswers:
    def __init__(self, arrays: Arrays, case: Case, seed: int, threads: int = 1) -> None:
        """`threads` compute the answers of several input sets at once. They do not change a bit of them."""
        self._arrays, self.case = arrays, case
        # The draws share one generator, so they are made here, in order.
        drawn = ((one, one.draw()) for one in operator_of(case).input_sets(arrays, case, seed))
        if threads > 1:
            with ThreadPoolExecutor(threads, initializer=arrays.ignore_float_errors) as pool:
                self.input_sets = list(pool.map(lambda pair: _computed(*pair), drawn))
        else:
            self.input_sets = [_computed(*pair) for pair in drawn]
        first = self.input_sets[0].expectation()
        assert isinstance(first, FullExpectation)
        self.first = first

    def info(self, buffer: BufferHandle) -> CaseInfo:
        result, work = results_of(self.case)[0], operator_of(self.case).work(self.case, self.first)
        largest = float(abs(self.first.values[result.name]).max())
        return CaseInfo(
            buffer=buffer,
            flops=work.flops,
            moved_bytes=work.moved_bytes,
            is_weak_check=max(map(self.first.limit, self.first.outputs)) > WEAK_LIMIT,
            output_step=largest
            and DTYPES[result.real_dtype(self.case)].epsilon * 2.0 ** math.floor(math.log2(largest)),
        )

    def differences(self, outputs: Tensors, baseline: Tensors) -> Differences:
        ours, theirs = (
            {name: self._arrays.cast(x, "float32") for name, x in one.items()} for one in (outputs, baseline)
        )
        result = results_of(self.case)[0].name
        output_diff, gradient_diff = float(abs(ours[result] - theirs[result]).max()), None
        if names := [tensor.name for tensor in gradients_of(self.case)]:
            gap = sum(float(((ours[name] - theirs[name]) ** 2).sum()) for name in names)
            size = sum(float((theirs[name] ** 2).sum()) for name in names)
            gradient_diff = math.sqrt(gap / size) if size else math.inf if gap else 0.0
        return Differences(output_diff, gradient_diff)


def _computed(input_set: InputSet, inputs: Tensors) -> InputSet:
    """Judging the answer itself computes what every verdict needs now, while no backend holds memory."""
    expectation = input_set.expect(inputs)
    assert isinstance(expectation, FullExpectation)
    name = next(iter(expectation.outputs))
    expectation.judge(name, expectation.values[name])
    return replace(
        input_set,
        draw=lambda: expectation.inputs,
        expect=lambda given: expectation if given is expectation.inputs else input_set.expect(given),
    )
