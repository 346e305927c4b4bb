"""NVIDIA cards."""

from attnbench.devices.base import Runtime
from attnbench.devices.cuda.card import discover

__all__ = ["discover", "open_runtime"]


def open_runtime() -> Runtime:
    from attnbench.devices.cuda.runtime import CudaRuntime

    return CudaRuntime()
