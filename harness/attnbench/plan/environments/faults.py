"""Installation faults that libraries report obscurely, with their causes and fixes."""

import re

_FAULTS = {
    r"was built without CUDA|not compiled with CUDA": (
        "a CPU-only build",
        "install the CUDA build: torch from PyPI, or 'jax[cuda13]' ('jax[cuda12]' before driver 580)",
    ),
    r"libcudart\.so\.(\d+): cannot open": (
        "a wheel built for CUDA {0}, whose runtime is not here",
        "install a wheel built for this CUDA, or NVIDIA's runtime package for CUDA {0} with its lib folder on "
        "LD_LIBRARY_PATH",
    ),
    r"(lib(?:cu|nv|nccl)\w*\.so[.\d]*): cannot open": (
        "a wheel built for another CUDA version, which looks for {0}",
        "install a wheel built for the CUDA of your framework",
    ),
    r"no supported devices found for platform CUDA": (
        "JAX sees the GPU and cannot open it, as happens when the GPU is full, in exclusive use or too old",
        "look at nvidia-smi, and end the other processes or choose another --device",
    ),
    r"was built for CUDA|has its CUDA plugin|driver version is insufficient|driver on your system is too old": (
        "a build that this driver cannot run",
        "compare its CUDA version with the one that nvidia-smi shows, and upgrade the driver or install an older build",
    ),
    r"undefined symbol|GLIBC(?:XX)?_[\d.]+' not found|binary incompatibility|compiled using NumPy 1": (
        "an ABI mismatch, as a compiled extension was built against other versions of its libraries",
        "reinstall or rebuild it for the installed framework, or give it an environment of its own",
    ),
    r"No working C\+\+ compiler|InvalidCxxCompiler|Failed to find C compiler|Python\.h: No such file": (
        "no compiler",
        "install gcc, g++ and Python's headers (on Debian, build-essential and python3-dev), or set CC and CXX",
    ),
}


def known_fault(reason: str) -> str | None:
    for pattern, (cause, fix) in _FAULTS.items():
        if match := re.search(pattern, reason):
            return f"Cause: {cause}. Fix: {fix}".format(*match.groups())
    return None
