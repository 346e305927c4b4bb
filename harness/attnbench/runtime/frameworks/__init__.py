"""Array frameworks. Each is one module here, imported only by the workers that use it."""

import importlib
from pathlib import Path

from attnbench.places import cache_folder
from attnbench.runtime.frameworks.base import Framework, Inputs, Kernel, Outputs, Program

__all__ = [
    "FRAMEWORKS",
    "Framework",
    "Inputs",
    "Kernel",
    "Outputs",
    "Program",
    "framework_requirements",
    "open_framework",
    "worker_environment",
]

FRAMEWORKS = ("torch", "jax", "numpy")


def open_framework(name: str, device: str) -> Framework:
    return importlib.import_module(f"{__name__}.{name}").Adapter(device)


def framework_requirements(name: str | None, device: str) -> list[str]:
    """What a new environment needs so that the framework can use the device."""
    return {"torch": ["numpy", "torch"], "jax": ["jax[cuda13]" if device == "cuda" else "jax"]}.get(
        str(name), ["numpy"]
    )


def compile_caches(folder: Path) -> dict[str, str]:
    """JAX keeps nothing by default, and PyTorch only until /tmp is cleared."""
    return {
        "JAX_COMPILATION_CACHE_DIR": str(folder / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
    }


def worker_environment(device: str, compile_threads: int) -> dict[str, str]:
    """Settings that frameworks read on import. The user's own environment overrides them."""
    return (compile_caches(cache_folder("compiled")) if device != "cpu" else {}) | {
        "JAX_PLATFORMS": device if device == "cpu" else f"{device},cpu",
        # Otherwise JAX takes 75% of the card at once, and never returns what its own pool grew to.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
        "XLA_CLIENT_MEM_FRACTION": "0.95",
        "TORCHINDUCTOR_COMPILE_THREADS": str(compile_threads),
    }
