"""How a case's tensors lie in memory for a plugin. The reference knows only their logical form, in BHSD.

There is one storage, the dense one. Another is a slot with its own shape, `pack` and `unpack`.
"""

import math
from dataclasses import dataclass
from typing import Any

from attnbench.problem.case import Case
from attnbench.problem.definitions import Tensor
from attnbench.problem.dtypes import DTYPES
from attnbench.problem.tensors import DOUT, gradients_of, inputs_of, outputs_of

LAYOUTS = ("BHSD", "BSHD")
_ALIGNMENT = 512


@dataclass(frozen=True)
class Slot:
    """A tensor's place in the buffer that the reference shares with a worker."""

    tensor: Tensor
    offset: int
    dtype: str
    layout: str | None  # for a tensor that follows one
    logical_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        sizes, tensor = self.logical_shape, self.tensor
        if self.layout:
            return tuple(sizes["BHSD".index(axis)] for axis in self.layout)
        return tuple(size for size, axis in zip(sizes, tensor.axes, strict=True) if axis or not tensor.squeezed)

    @property
    def nbytes(self) -> int:
        return math.prod(self.logical_shape) * DTYPES[self.dtype].itemsize

    def pack(self, logical: Any) -> Any:
        return logical.swapaxes(1, 2) if self.layout == "BSHD" else logical.reshape(self.shape)

    def unpack(self, stored: Any) -> Any:
        return stored.swapaxes(1, 2) if self.layout == "BSHD" else stored.reshape(self.logical_shape)


def input_layout(case: Case, layout: str) -> str:
    """How the inputs of a plugin with this layout lie in memory."""
    return layout if case.memory_layout == "contiguous" else case.memory_layout.upper()


def slots(case: Case, layout: str) -> dict[str, Slot]:
    """The inputs, then the outputs, which are in the plugin's own layout."""
    found, offset = {}, 0
    for tensors, order in ((inputs_of(case), input_layout(case, layout)), (outputs_of(case), layout)):
        for tensor in tensors:
            dtype = tensor.dtype or case.dtype
            slot = Slot(tensor, offset, dtype, order if tensor.follows_layout else None, tensor.shape(case))
            found[tensor.name] = slot
            offset += -(-slot.nbytes // _ALIGNMENT) * _ALIGNMENT
    return found


def shared_bytes(case: Case) -> int:
    return max(slot.offset + slot.nbytes for slot in slots(case, "BHSD").values())


def input_bytes(case: Case) -> int:
    found = slots(case, "BHSD")
    return sum(found[tensor.name].nbytes for tensor in inputs_of(case))


def least_traffic(case: Case, visible_keys: int, visible_pairs: int) -> int:
    """What any kernel must move: each output written once, and each input read once but for what is hidden."""
    of_backward = {DOUT.name, *(tensor.name for tensor in gradients_of(case))}
    forward = backward = 0
    for name, slot in slots(case, "BHSD").items():
        if name in of_backward:
            backward += slot.nbytes
        elif "kv_seq" not in slot.tensor.axes:
            forward += slot.nbytes
        elif "seq" in slot.tensor.axes:
            forward += slot.nbytes * visible_pairs // (case.batch * case.heads * case.seq * case.kv_seq)
        else:
            forward += slot.nbytes * visible_keys // (case.batch * case.kv_heads * case.kv_seq)
    return {"fwd": forward, "bwd": forward + backward, "fwdbwd": 2 * forward + backward}[case.phase]
