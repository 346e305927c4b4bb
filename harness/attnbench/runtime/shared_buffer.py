"""The memory through which the reference and one worker at a time pass arrays."""

import ctypes
import mmap
import os
from typing import Any

from attnbench.runtime.devices.base import Runtime


class Area:
    """On the device where it can share memory; else in a nameless file, which the kernel reclaims whoever dies."""

    def __init__(self, runtime: Runtime, ticket: dict[str, Any], owned_address: int | None = None) -> None:
        self.ticket = ticket
        self._runtime, self._owned = runtime, owned_address is not None
        self._map: mmap.mmap | None = None
        if "handle" in ticket:
            self.address = runtime.attach(ticket["handle"]) if owned_address is None else owned_address
        else:
            self._map = mmap.mmap(ticket["descriptor"], ticket["nbytes"])
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._map))

    @classmethod
    def create(cls, runtime: Runtime, nbytes: int, descriptor: int) -> "Area":
        if shared := runtime.share(nbytes):
            return cls(runtime, {"handle": shared[1]}, shared[0])
        os.ftruncate(descriptor, nbytes)
        return cls(runtime, {"descriptor": descriptor, "nbytes": nbytes})

    def close(self) -> None:
        if self._map is not None:
            self._map.close()
        elif self._owned:
            self._runtime.unshare(self.address)
        else:
            self._runtime.detach(self.address)
