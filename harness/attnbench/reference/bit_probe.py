"""Comparing the bits of calls on the same random inputs: a whole batch, and one of its requests alone.

It computes no float64 answer, so its cases may be large.
"""

from typing import Any

from attnbench.problem.case import Case, flattened
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.problem.tensors import inputs_of, outputs_of
from attnbench.reference.arrays import Arrays
from attnbench.reference.inputs import random_inputs
from attnbench.reference.transfer import Transfer
from attnbench.runtime.devices.base import Runtime


class BitProbe:
    """The request is the first element of a dense batch, since a mask may depend on `b`, or else the last request."""

    def __init__(self, arrays: Arrays, runtime: Runtime, address: int, batch: Case, alone: Case, seed: int) -> None:
        self._case, self._inputs = batch, random_inputs(arrays, batch, seed)
        self._transfers = [Transfer(arrays, runtime, flattened(case), address) for case in (batch, alone)]
        self._request = {"batch": slice(1), "seq": slice(-alone.seq, None), "kv_seq": slice(-alone.kv_seq, None)}

    def write(self, layout: str, alone: bool) -> None:
        inputs = self._inputs
        if alone:
            inputs = {tensor.name: self._of_request(tensor, inputs[tensor.name]) for tensor in inputs_of(self._case)}
        self._transfers[alone].write(inputs, layout)

    def keep(self) -> None:
        """Keeps the whole batch's outputs, with which later calls are compared."""
        self._kept: Tensors = self._transfers[False].read(tensor.name for tensor in outputs_of(self._case))

    def is_the_same(self, alone: bool) -> bool:
        outputs = self._transfers[alone].read(self._kept)
        return all(
            bool((outputs[one.name] == (self._of_request(one, kept) if alone else kept)).all())
            for one, kept in zip(outputs_of(self._case), self._kept.values(), strict=True)
            if not alone or "batch" in one.axes  # the gradient of a shared parameter is a sum over the batch
        )

    def _of_request(self, tensor: Tensor, x: Any) -> Any:
        return x[tuple(self._request.get(axis or "", slice(None)) for axis in tensor.axes)]
