"""Comparing the bits of calls on the same random inputs: a whole batch, and one of its requests alone.

It computes no float64 answer, so its cases may be large.
"""

import functools
from typing import Any

from attnbench.judge.transfer import Transfer
from attnbench.problem.case import Case, flattened, operator_of
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.problem.tensors import inputs_of, outputs_of
from attnbench.reference.arrays import Arrays
from attnbench.runtime.devices.base import Runtime


class BitProbe:
    """The request is the first element of a dense batch, since a mask may depend on `b`, or else the last request."""

    def __init__(self, arrays: Arrays, runtime: Runtime, address: int, batch: Case, alone: Case, seed: int) -> None:
        self._inputs = operator_of(batch).input_sets(arrays, batch, seed)[0].draw()
        self._case, self._alone = flattened(batch), flattened(alone)
        self._transfer = functools.partial(Transfer, arrays, runtime, address=address)

    def write(self, layout: str, alone: bool) -> None:
        inputs = self._inputs
        if alone:
            inputs = {tensor.name: self._of_request(tensor, inputs[tensor.name]) for tensor in inputs_of(self._case)}
        self._transfer(self._alone if alone else self._case, layout=layout).write(inputs)

    def keep(self, layout: str) -> None:
        """Keeps the whole batch's outputs, with which later calls are compared."""
        self._kept: Tensors = self._transfer(self._case, layout=layout).read()

    def is_the_same(self, layout: str, alone: bool) -> bool:
        outputs = self._transfer(self._alone if alone else self._case, layout=layout).read()
        return all(
            bool((outputs[one.name] == (self._of_request(one, kept) if alone else kept)).all())
            for one, kept in zip(outputs_of(self._case), self._kept.values(), strict=True)
            if not alone or "batch" in one.axes  # the gradient of a shared parameter is a sum over the batch
        )

    def _of_request(self, tensor: Tensor, x: Any) -> Any:
        sizes = zip(tensor.axes, tensor.shape(self._alone), strict=True)
        return x[tuple(slice(size) if axis == "batch" else slice(-size, None) for axis, size in sizes)]
