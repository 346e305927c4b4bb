"""Between the reference's logical tensors and the shared buffer, where they lie as a plugin gets them."""

from collections.abc import Iterable
from typing import Any

from attnbench.problem.case import Case
from attnbench.problem.definitions import Tensor, Tensors
from attnbench.problem.pages import slots_of
from attnbench.problem.storage import Slot, allowance_slots, input_arrays, slots
from attnbench.reference.arrays import Arrays
from attnbench.runtime.devices.base import Runtime

_POISON = 256.0  # as stored. FP8 holds it, and a product with it seldom overflows float16.


class PagePool:
    """A paged case's keys or values, with the pages end to end along the sequence axis."""

    def __init__(self, arrays: Arrays, case: Case) -> None:
        self._arrays, self.size = arrays, case.page_count * case.page_size
        self.owned = arrays.indices(slots_of(case.page_table, case.kv_lens, case.page_size))

    def filled(self, tensor: Tensor, logical: Any, poison: float = _POISON) -> Any:
        """The poison's sign alternates, so that of two slots one has a large logit, whatever the query."""
        pool = logical[:, :, self._arrays.arange(0, self.size) * 0]
        pool[:, :, 0::2], pool[:, :, 1::2] = poison * tensor.scale, -poison * tensor.scale
        pool[:, :, self.owned] = logical
        return pool


class Transfer:
    def __init__(self, arrays: Arrays, runtime: Runtime, case: Case, address: int) -> None:
        self._arrays, self._runtime, self._case, self._address = arrays, runtime, case, address
        self._pool = PagePool(arrays, case) if case.page_size else None

    def write(self, inputs: Tensors, layout: str, poison: float = _POISON) -> None:
        """Writes all inputs, in the layout that later reads use too. The poison fills what is no part of a tensor."""
        self._slots, self._allowance_slots = slots(self._case, layout), allowance_slots(self._case, layout)
        for sharing in input_arrays(self._case, layout).values():
            self._write(sharing, inputs, poison)

    def write_allowances(self, allowances: Tensors) -> None:
        for name, rows in allowances.items():
            self._write([self._allowance_slots[name]], {name: self._arrays.cast(rows[..., None], "float32")}, _POISON)

    def read(self, names: Iterable[str]) -> Tensors:
        """Of outputs, which have no margins, pages or scales."""
        found = {}
        for name in names:
            slot = self._slots[name]
            stored = self._arrays.read(self._runtime, self._address + slot.offset, slot.shape, slot.dtype)
            found[name] = (stored.swapaxes(1, 2) if slot.layout == "BSHD" else stored).reshape(slot.logical_shape)
        return found

    def _write(self, sharing: list[Slot], tensors: Tensors, poison: float) -> None:
        """Writes one stored array, with the tensors that lie in it."""
        first = sharing[0]
        pieces = [self._packed(slot, tensors[slot.tensor.name], poison) for slot in sharing]
        stored = pieces[0]
        if any(first.margins):
            stored = self._arrays.zeros(first.shape, str(stored.dtype).rpartition(".")[2])
            stored[...] = poison
            for slot, piece in zip(sharing, pieces, strict=True):
                slot.view(stored)[...] = piece
        self._arrays.write(self._runtime, self._address + first.offset, stored, first.dtype)

    def _packed(self, slot: Slot, x: Any, poison: float) -> Any:
        if slot.pool and self._pool:
            x = self._pool.filled(slot.tensor, x, poison).reshape(x.shape[1], *slot.pool, -1).swapaxes(0, 1)
        x = x if slot.tensor.scale == 1 else x / slot.tensor.scale
        return x.swapaxes(1, 2) if slot.layout == "BSHD" else x.reshape(slot.own_shape)
