"""NVIDIA GPUs."""

from attnbench.runtime.devices.base import Runtime
from attnbench.runtime.devices.cuda.card import Card, discover, why_absent

__all__ = ["DEVICE", "discover", "open_runtime", "why_absent"]

DEVICE = Card


def open_runtime() -> Runtime:
    from attnbench.runtime.devices.cuda.runtime import CudaRuntime

    return CudaRuntime()
