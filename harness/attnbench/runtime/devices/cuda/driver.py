"""The CUDA driver through ctypes, because a worker's interpreter need hold nothing but its framework."""

import ctypes
import functools
from typing import Any

_OUT_OF_MEMORY = 2
PTX_HEADER = ".version 7.0\n.target sm_70\n.address_size 64\n"

# CUdevice_attribute
SM_CLOCK_KHZ = 13
SM_COUNT = 16
INTEGRATED = 18
COMPUTE_MODE = 20
MEMORY_CLOCK_KHZ = 36
MEMORY_BUS_BITS = 37
L2_BYTES = 38
CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76
MPS_ENABLED = 133


class DriverError(RuntimeError):
    pass


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: Any) -> None:
    """Plain ints are passed as C ints: wrap addresses and sizes in `wide`."""
    status = getattr(_library(), function)(*arguments)
    if status:
        text = ctypes.c_char_p()
        _library().cuGetErrorString(status, ctypes.byref(text))
        message = f"{function}: {text.value.decode() if text.value else status}"
        raise MemoryError(message) if status == _OUT_OF_MEMORY else DriverError(message)


def fetch(kind: Any, function: str, *arguments: Any) -> Any:
    """Call a function whose first parameter receives its result."""
    result = kind()
    call(function, ctypes.byref(result), *arguments)
    return result


def wide(value: int) -> ctypes.c_uint64:
    return ctypes.c_uint64(value)


def attribute(which: int, index: int = 0) -> int:
    return fetch(ctypes.c_int, "cuDeviceGetAttribute", which, index).value


def allocate(nbytes: int) -> int:
    return fetch(ctypes.c_uint64, "cuMemAlloc_v2", wide(nbytes)).value


def launch(ptx: str, name: str, blocks: int, threads: int, *values: int) -> None:
    """Launches a kernel on the default stream.

    The harness's kernels are PTX, so that a worker needs no compiler and no framework.
    """
    arguments = [wide(value) for value in values]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, arguments))
    call("cuLaunchKernel", _kernel(ptx, name), blocks, 1, 1, threads, 1, 1, 0, None, pointers, None)


@functools.cache
def _kernel(ptx: str, name: str) -> Any:
    module = fetch(ctypes.c_void_p, "cuModuleLoadData", (PTX_HEADER + ptx).encode())
    return fetch(ctypes.c_void_p, "cuModuleGetFunction", module, name.encode())
