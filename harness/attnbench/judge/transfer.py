"""Copies tensors between the reference and the shared buffer, where they have the layout that the plugin gets."""

from typing import Any

from attnbench.problem.case import Case
from attnbench.problem.definitions import Tensors
from attnbench.problem.encodings import POISON
from attnbench.problem.storage import Slot, input_arrays, slots
from attnbench.problem.tensors import outputs_of
from attnbench.reference.arrays import Arrays
from attnbench.runtime.devices.base import Runtime


class Transfer:
    def __init__(self, arrays: Arrays, runtime: Runtime, case: Case, address: int, layout: str) -> None:
        self._arrays, self._runtime, self._address = arrays, runtime, address
        self._inputs = input_arrays(case, layout)
        places = slots(case, layout)
        self._outputs = {tensor.name: places[tensor.name] for tensor in outputs_of(case)}

    def write(self, inputs: Tensors, poison: float = POISON) -> None:
        """Writes all inputs. The poison fills what is no part of a tensor."""
        for sharing in self._inputs.values():
            self._write(sharing, inputs, poison)

    def read(self) -> Tensors:
        """Reads all outputs. They are dense, and have no margins."""
        found = {}
        for name, slot in self._outputs.items():
            stored = self._arrays.read(self._runtime, self._address + slot.offset, slot.shape, slot.dtype)
            found[name] = (stored.swapaxes(1, 2) if slot.layout == "BSHD" else stored).reshape(slot.logical_shape)
        return found

    def _write(self, sharing: list[Slot], tensors: Tensors, poison: float) -> None:
        """Writes one stored array, with the tensors that lie in it."""
        first = sharing[0]
        pieces = [self._encoded(slot, tensors[slot.tensor.name], poison) for slot in sharing]
        stored = pieces[0]
        if any(first.margins):
            stored = self._arrays.zeros(first.shape, str(stored.dtype).rpartition(".")[2])
            stored[...] = poison
            for slot, piece in zip(sharing, pieces, strict=True):
                slot.view(stored)[...] = piece
        self._arrays.write(self._runtime, self._address + first.offset, stored, first.dtype)

    def _encoded(self, slot: Slot, x: Any, poison: float) -> Any:
        x = slot.tensor.encoding.encode(self._arrays, x, poison)
        return (x.swapaxes(1, 2) if slot.layout == "BSHD" else x).reshape(slot.own_shape)
