"""The fresh inputs of a timed call."""

from dataclasses import replace

from attnbench.operators.softmax.inputs.drawing import integer_inputs, representable
from attnbench.operators.softmax.inputs.sets import input_set
from attnbench.operators.softmax.reference.expectation import SoftmaxExpectation
from attnbench.operators.softmax.reference.spot import SpotExpectation, spot
from attnbench.operators.softmax.tensors import qkv_of
from attnbench.problem.definitions import Tensors
from attnbench.problem.dtypes import LARGEST
from attnbench.reference.input_set import InputSet

_JITTER = 1 / 8


def timed_inputs(checked: SoftmaxExpectation, seed: int, most_scores: float) -> InputSet:
    arrays, case = checked.arrays, checked.case
    fresh = input_set("file" if case.inputs else "random", arrays, case, seed)
    if case.inputs:
        fresh = replace(fresh, draw=lambda: _jittered(checked, seed))
    if part := spot(case, seed, most_scores):
        return replace(fresh, expect=lambda inputs: SpotExpectation(arrays, case, inputs, checked.strictness, part))
    return fresh


def _jittered(checked: SoftmaxExpectation, seed: int) -> Tensors:
    """Changes each of a user's values a little, at random.

    The size of the logits decides the speed and the error of some kernels, so q and k keep theirs on average. V only
    shrinks, which makes an earlier result wrong even where a row averages over many keys.
    """
    arrays, case, inputs = checked.arrays, checked.case, dict(checked.inputs)
    arrays.seed(seed)
    for tensor in qkv_of(case):
        noise = arrays.normal(tensor.shape(case), "float32").clip(-2, 2)
        values = arrays.cast(inputs[tensor.name], "float32")
        if tensor.name == "v":
            values = values * (1 - _JITTER * abs(noise))
        else:
            largest = LARGEST[tensor.real_dtype(case)]
            values = (values * (1 + _JITTER / 2 * noise)).clip(-largest, largest)
        inputs[tensor.name] = representable(arrays, case, tensor, values)
    return inputs | integer_inputs(arrays, case)
