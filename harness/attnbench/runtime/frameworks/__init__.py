"""Array frameworks. Each is an entry of FRAMEWORKS, and a module here with a class such as `torch.TorchAdapter`."""

import importlib
from pathlib import Path

from attnbench.paths import cache_folder
from attnbench.runtime.frameworks.base import Framework, Functions, Inputs, Outputs, Program

__all__ = ["FRAMEWORKS", "Framework", "Functions", "Inputs", "Outputs", "Program"]

FRAMEWORKS = ("torch", "jax", "numpy")  # a function that uses the last beside another belongs to that other


def open_framework(name: str, device: str) -> Framework:
    return _adapter(name)(device)


def framework_requirements(name: str | None, device: str) -> list[str]:
    return _adapter(name if name in FRAMEWORKS else FRAMEWORKS[-1]).requirements(device)


def compile_caches(folder: Path) -> dict[str, str]:
    return {key: value for name in FRAMEWORKS for key, value in _adapter(name).cache_variables(folder).items()}


def worker_environment(device: str, compile_threads: int) -> dict[str, str]:
    """Returns the variables of every framework, since a plugin may import several.

    The user's own environment overrides them.
    """
    found = compile_caches(cache_folder("compiled")) if device != "cpu" else {}
    for name in FRAMEWORKS:
        found |= _adapter(name).variables(device, compile_threads)
    return found


def _adapter(name: str) -> type[Framework]:
    return getattr(importlib.import_module(f"{__name__}.{name}"), f"{name.title()}Adapter")
