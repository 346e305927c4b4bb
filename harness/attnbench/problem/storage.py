"""How a case's tensors lie in memory for a plugin. The reference knows only their real values, in BHSD."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from attnbench.grouping import grouped
from attnbench.problem.case import Case, flattened
from attnbench.problem.definitions import Tensor
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.encodings import Paged
from attnbench.problem.memory_layouts import FUSED_LAYOUTS
from attnbench.problem.tensors import arguments_of, inputs_of, outputs_of

LAYOUTS = ("BHSD", "BSHD")
_ALIGNMENT = 512
_WIDE_ELEMENTS = 2**31 * 8 // 7  # so the last eighth of the tokens lies past what a 32-bit offset reaches


class Margins(NamedTuple):
    """What the stored array holds beside a tensor that is a view of it."""

    tokens: int = 0  # after the last, as in a cache that is not full
    left: int = 0  # columns
    right: int = 0
    between: int = 0  # columns after each of the tensor's own


_MARGINS = {"sliced": Margins(3, 16, 16), "unaligned": Margins(0, 1, 2), "strided": Margins(between=1)}


@dataclass(frozen=True)
class Slot:
    """A tensor's place in the buffer that the reference shares with a worker."""

    tensor: Tensor
    offset: int  # of the stored array, as are `shape` and `nbytes`
    dtype: str
    layout: str | None  # for a tensor that follows one
    logical_shape: tuple[int, ...]
    margins: Margins = Margins()  # noqa: RUF009
    is_fused: bool = False  # the stored array has one row for each token, with all heads of all arguments side by side

    @property
    def pool(self) -> Paged | None:
        return self.tensor.encoding if isinstance(self.tensor.encoding, Paged) else None

    @property
    def array(self) -> str:
        """The name of the stored array."""
        return "fused" if self.is_fused else self.tensor.name

    @property
    def shape(self) -> tuple[int, ...]:
        if not (self.layout and any(self.margins)):
            return self.own_shape
        axes = zip(self._rows, self.layout, strict=False)
        rows = (size + self.margins.tokens * (axis == "S") for size, axis in axes)
        return (*rows, self.columns.stop + self.margins.right)

    @property
    def columns(self) -> slice:
        """Where the tensor lies in a row of the stored array."""
        step, count = 1 + self.margins.between, math.prod(self.own_shape[len(self._rows) :])
        return slice(self.margins.left, self.margins.left + count * step, step)

    def view(self, stored: Any) -> Any:
        """The tensor within its stored array, which may be of any framework."""
        if not any(self.margins):
            return stored
        own = stored[(*map(slice, self._rows), self.columns)]
        return own.reshape(self.own_shape) if self.is_fused else own  # splitting an axis never copies

    @property
    def _rows(self) -> tuple[int, ...]:
        return self.own_shape[: -2 if self.is_fused else -1]

    @property
    def own_shape(self) -> tuple[int, ...]:
        tensor = self.tensor
        sizes = tensor.encoding.stored_shape(self.logical_shape)
        order = ["BHSD".index(axis) for axis in self.layout] if self.layout else range(len(sizes))
        return tuple(sizes[axis] for axis in order if tensor.axes[axis] or not tensor.squeezed)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize


def input_layout(case: Case, layout: str) -> str:
    """How the inputs of a plugin with this layout lie in memory."""
    if case.memory_layout in FUSED_LAYOUTS:
        return "BSHD"
    return case.memory_layout.upper() if case.memory_layout.upper() in LAYOUTS else layout


def slots(case: Case, layout: str) -> dict[str, Slot]:
    """The inputs, then the outputs, which are in the plugin's own layout. A view of another input has no slot."""
    case = flattened(case)
    found = _fused_slots(case) if case.memory_layout in FUSED_LAYOUTS else {}
    offset = max(map(_after, found.values()), default=0)
    margins = _MARGINS.get(case.memory_layout, Margins())
    groups = (inputs_of(case), input_layout(case, layout), margins), (outputs_of(case), layout, Margins())
    for tensors, order, around in groups:
        for tensor in (tensor for tensor in tensors if not (tensor.view_of or tensor.name in found)):
            slot = Slot(tensor, offset, tensor.stored_dtype(case), None, tensor.shape(case))
            if tensor.follows_layout and tensor.squeezed:  # it has no last axis for the margins to widen
                slot = replace(slot, layout=order)
            elif tensor.follows_layout:
                slot = replace(slot, layout=order, margins=around._replace(tokens=0) if slot.pool else around)
            found[tensor.name], offset = slot, _after(slot)
    return found


def _fused_slots(case: Case) -> dict[str, Slot]:
    """Lays out q, k and v as `qkv.split(...)` does: in each token's row, all heads of the first argument, then those of
    the next.
    """
    widths = [(tensor, tensor.shape(case)[1] * tensor.shape(case)[3]) for tensor in arguments_of(case)]
    row = sum(width for _, width in widths)
    if case.memory_layout == "wide":
        row = -(-max(row, _WIDE_ELEMENTS // case.seq) // _ALIGNMENT) * _ALIGNMENT
    found, left = {}, 0
    for tensor, width in widths:
        margins = Margins(left=left, right=row - left - width)
        found[tensor.name] = Slot(tensor, 0, tensor.stored_dtype(case), "BSHD", tensor.shape(case), margins, True)
        left += width
    return found


def _after(slot: Slot) -> int:
    return slot.offset + -(-slot.nbytes // _ALIGNMENT) * _ALIGNMENT


def input_slots(case: Case, layout: str) -> dict[str, Slot]:
    names = {tensor.name for tensor in inputs_of(case)}
    return {name: slot for name, slot in slots(case, layout).items() if name in names}


def input_arrays(case: Case, layout: str) -> dict[str, list[Slot]]:
    """The stored arrays, each with the inputs that lie in it. Those have the same offset, shape and dtype."""
    return grouped(input_slots(case, layout).values(), lambda slot: slot.array)


def shared_bytes(case: Case) -> int:
    return max(map(_after, slots(case, "BHSD").values()))


def bytes_to_judge(case: Case) -> int:
    """Returns the memory that the reference needs to check a call, since it compares in float64."""
    return 16 * shared_bytes(case)


def input_bytes(case: Case) -> int:
    return sum(first.nbytes for first, *_ in input_arrays(case, "BHSD").values())
