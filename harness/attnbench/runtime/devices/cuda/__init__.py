"""NVIDIA GPUs."""

from attnbench.runtime.devices.base import Runtime
from attnbench.runtime.devices.cuda.gpu import Gpu, discover, why_absent

__all__ = ["DEVICE", "discover", "open_runtime", "why_absent"]

DEVICE = Gpu


def open_runtime() -> Runtime:
    from attnbench.runtime.devices.cuda.runtime import CudaRuntime

    return CudaRuntime()
