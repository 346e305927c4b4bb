"""Saying where a kernel wrote into the arrays that hold its inputs. In an engine, that memory is someone else's."""

from typing import Any

from attnbench.problem.dtypes import DTYPES
from attnbench.problem.encodings import Paged
from attnbench.problem.pages import slots_of
from attnbench.problem.storage import Slot
from attnbench.runtime.devices.base import Runtime


def on_host(runtime: Runtime, address: int, slot: Slot) -> Any:
    """A copy of the stored array, as a NumPy array of its elements' bits."""
    import numpy as np

    bits = np.empty(slot.shape, f"u{DTYPES[slot.dtype].itemsize}")
    runtime.copy(bits.ctypes.data, address, bits.nbytes)
    return bits


def describe(changes: list[tuple[list[Slot], Any]]) -> str:
    """Each change has the tensors of one stored array, and a boolean array of the elements that were written."""
    inputs, outside = [], []
    for sharing, written in changes:
        for slot in sharing:
            own = slot.view(written)
            if slot.pool and (place := _take_unowned(slot.pool, slot, own)):
                outside.append(place)
            if own.any():
                inputs.append(slot.tensor.name)
            own[...] = False
        if written.any():
            names = "/".join(slot.tensor.name for slot in sharing)
            outside.append(f"the margin of {names}, which is a view of a larger array")
    found = [f"it changes its inputs ({', '.join(inputs)}); work on a copy"] if inputs else []
    found += [f"it writes to memory that it does not own: {'; '.join(outside)}"] if outside else []
    return "; ".join(found)


def _take_unowned(pool: Paged, slot: Slot, written: Any) -> str | None:
    """Names the first slot of the pool that was written and holds no request's key, and clears all those."""
    by_token = written if slot.layout == "BSHD" else written.swapaxes(1, 2)
    unowned = by_token.any((2, 3))
    unowned.flat[slots_of(pool.table, pool.lengths, pool.page_size)] = False
    if not unowned.any():
        return None
    page, token = divmod(int(unowned.argmax()), pool.page_size)
    by_token[unowned] = False
    if any(page in pages for pages in pool.table):
        return f"slot {token} of page {page} of {slot.tensor.name}, which lies past its request's last key"
    return f"page {page} of {slot.tensor.name}, which belongs to no request"
