"""NVIDIA cards."""

from attnbench.runtime.devices.base import Runtime
from attnbench.runtime.devices.cuda.card import discover, why_absent

__all__ = ["discover", "open_runtime", "why_absent"]


def open_runtime() -> Runtime:
    from attnbench.runtime.devices.cuda.runtime import CudaRuntime

    return CudaRuntime()
