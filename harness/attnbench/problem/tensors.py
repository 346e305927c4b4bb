"""Which tensors a case has, and where they lie in the memory that the reference shares with a worker."""

import math
from dataclasses import dataclass

from attnbench.problem.case import Case
from attnbench.problem.dtypes import DTYPES

LAYOUTS = ("BHSD", "BSHD")
GRADIENTS = ("dq", "dk", "dv")
_ALIGNMENT = 512


@dataclass(frozen=True)
class Slot:
    offset: int
    shape: tuple[int, ...]
    dtype: str
    layout: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize


def input_names(case: Case) -> tuple[str, ...]:
    return ("q", "k", "v", "dout") if case.needs_gradients else ("q", "k", "v")


def output_names(case: Case) -> tuple[str, ...]:
    return ("out",) + (("lse",) if case.lse else ()) + (GRADIENTS if case.needs_gradients else ())


def bhsd_shape(case: Case, name: str) -> tuple[int, ...]:
    queries, keys = (case.batch, case.heads, case.seq), (case.batch, case.kv_heads, case.kv_seq)
    shapes = {
        "q": (*queries, case.head_dim),
        "k": (*keys, case.head_dim),
        "v": (*keys, case.value_dim),
        "out": (*queries, case.value_dim),
        "lse": queries,
    }
    return shapes[name.removeprefix("d")]


def storage_layout(case: Case, layout: str) -> str:
    """How the inputs of a plugin with this layout lie in memory."""
    return layout if case.memory_layout == "contiguous" else case.memory_layout.upper()


def slots(case: Case, layout: str) -> dict[str, Slot]:
    """Inputs in their storage layout, then outputs in the plugin's."""
    layouts = dict.fromkeys(input_names(case), storage_layout(case, layout)) | dict.fromkeys(output_names(case), layout)
    found: dict[str, Slot] = {}
    offset = 0
    for name, order in layouts.items():
        shape = bhsd_shape(case, name)
        if name == "lse":
            found[name] = Slot(offset, shape, "float32", "BHS")
        else:
            found[name] = Slot(offset, tuple(shape["BHSD".index(axis)] for axis in order), case.dtype, order)
        offset += -(-found[name].nbytes // _ALIGNMENT) * _ALIGNMENT
    return found


def shared_bytes(case: Case) -> int:
    return max(slot.offset + slot.nbytes for slot in slots(case, "BHSD").values())


def input_bytes(case: Case) -> int:
    found = slots(case, "BHSD")
    return sum(found[name].nbytes for name in input_names(case))


def least_traffic(case: Case, visible_keys: int) -> int:
    """The bytes that any kernel must move: each input read once, but for hidden keys, and each output written once."""
    size = {name: slot.nbytes for name, slot in slots(case, "BHSD").items()}
    keys = visible_keys * (case.head_dim + case.value_dim) * DTYPES[case.dtype].itemsize
    forward = size["q"] + keys + size["out"] + size.get("lse", 0)
    backward = forward + sum(size.get(name, 0) for name in ("dout", *GRADIENTS))
    return {"fwd": forward, "bwd": backward, "fwdbwd": forward + backward}[case.phase]
