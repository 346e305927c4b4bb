"""The memory through which the reference and one worker at a time pass arrays."""

import ctypes
import mmap
import os

from attnbench.runtime.devices.base import Runtime
from attnbench.runtime.messages import BufferHandle


class SharedBuffer:
    """Device memory if the device can share it, and otherwise an anonymous file, which is freed even after a crash."""

    def __init__(self, runtime: Runtime, handle: BufferHandle, owned_address: int | None = None) -> None:
        self.handle = handle
        self._runtime, self._owned = runtime, owned_address is not None
        self._map: mmap.mmap | None = None
        if handle.on_device is not None:
            self.address = runtime.attach(handle.on_device) if owned_address is None else owned_address
        else:
            self._map = mmap.mmap(handle.descriptor, handle.nbytes)
            self._on_host = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
            self.address = runtime.map_host(self._on_host, handle.nbytes)

    @classmethod
    def create(cls, runtime: Runtime, nbytes: int, descriptor: int) -> "SharedBuffer":
        if shared := runtime.share(nbytes):
            address, on_device = shared
            return cls(runtime, BufferHandle(nbytes, descriptor, on_device), address)
        os.ftruncate(descriptor, nbytes)
        return cls(runtime, BufferHandle(nbytes, descriptor, None))

    def close(self) -> None:
        if self._map is not None:
            self._runtime.unmap_host(self._on_host)
            self._map.close()
        elif self._owned:
            self._runtime.unshare(self.address)
        else:
            self._runtime.detach(self.address)
