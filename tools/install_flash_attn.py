"""`make flash-attn` and `make flash-attn-3`: installs the official wheel if one fits, and else builds for this GPU."""

import argparse
import os
import platform
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from attnbench.errors import InputError
from attnbench.runtime.devices import find_device

_REPOSITORY = "https://github.com/Dao-AILab/flash-attention"
_PYTORCH_WHEELS = "https://download.pytorch.org/whl"
# The tested release comes first. Its installer looks only for its own wheels, though 2.8.3 has others.
_RELEASES_2 = ("2.8.3.post2", "2.8.3.post1", "2.8.3")
_ARCHITECTURES_2 = {8: "80", 9: "90", 10: "100", 12: "120"}  # by major compute capability, as its setup.py names them
_COMMIT_3 = "0251105a2fb19d2957484b7f023cd8c115286ced"  # version 3.0.0, which has no tag
_INDEXES_3 = {"12": ("cu128", "cu126"), "13": ("cu130",)}


@dataclass(frozen=True)
class Machine:
    capability: tuple[int, int]
    torch: str  # such as 2.11
    cuda: str  # the major version that PyTorch was built for
    nvcc: str | None  # its major version
    needs_cxx20: bool  # whether PyTorch's headers do
    python: str = f"cp{sys.version_info.major}{sys.version_info.minor}"
    processor: str = platform.machine()


@dataclass(frozen=True)
class Recipe:
    distribution: str
    module: str  # importing it loads the kernels
    wheels: list[list[str]]  # pip's arguments, for each place that may have one
    source: str
    variables: dict[str, str] = field(default_factory=dict)
    obstacle: str | None = None  # to building it


def recipe_2(machine: Machine) -> Recipe:
    if not (architecture := _ARCHITECTURES_2.get(machine.capability[0])):
        raise InputError(f"FlashAttention 2 has no kernels for {_capability(machine)}. Leave that backend out.")
    build = f"cu{machine.cuda}torch{machine.torch}cxx11abiTRUE"
    tags = f"{machine.python}-{machine.python}-linux_{machine.processor}"
    too_new = f"its source is C++17, and PyTorch {machine.torch} needs C++20. Use the tested PyTorch, without LATEST=1"
    return Recipe(
        distribution="flash-attn",
        module="flash_attn.flash_attn_interface",
        wheels=[[f"{_REPOSITORY}/releases/download/v{it}/flash_attn-{it}+{build}-{tags}.whl"] for it in _RELEASES_2],
        source=f"flash-attn=={_RELEASES_2[0]}",
        variables={"FLASH_ATTN_CUDA_ARCHS": architecture},
        obstacle=too_new if machine.needs_cxx20 else _compiler_obstacle(machine),
    )


def recipe_3(machine: Machine) -> Recipe:
    if machine.capability[0] != 9:
        raise InputError(f"FlashAttention 3 is for Hopper GPUs, and not {_capability(machine)}. Try version 2 or 4.")
    indexes = (f"{_PYTORCH_WHEELS}/{name}" for name in _INDEXES_3.get(machine.cuda, ()))
    return Recipe(
        distribution="flash-attn-3",
        module="flash_attn_interface",
        # Isolated from the user's extra indexes, where anyone could publish that name.
        wheels=[["--isolated", "--only-binary=:all:", f"--index-url={index}", "flash-attn-3"] for index in indexes],
        source=f"flash-attn-3 @ git+{_REPOSITORY}@{_COMMIT_3}#subdirectory=hopper",
        variables={"FLASH_ATTENTION_DISABLE_SM80": "TRUE"},
        obstacle=_compiler_obstacle(machine),
    )


def install(recipe: Recipe) -> str:
    """Returns how it was installed."""
    if _imports(recipe.module):
        return "It is installed already."
    if not _pip("install", "--quiet", "einops", "ninja", "setuptools", "wheel"):
        raise InputError("pip could not install what it needs, for the reason above.")
    alone = ("--no-deps", "--force-reinstall", "--no-cache-dir")  # a cached build may be for another GPU or PyTorch
    for wheel in recipe.wheels:
        if _pip("install", "--quiet", *alone, *wheel):
            if _imports(recipe.module):
                return "Installed its makers' wheel."
            _pip("uninstall", "--quiet", "--yes", recipe.distribution)  # other libraries would try to import it
    if recipe.obstacle:
        raise InputError(f"none of the official wheels fits, and it cannot be built here: {recipe.obstacle}.")
    print("None of the official wheels fits, so it is built for this GPU's architecture. That is slow.", flush=True)
    variables = recipe.variables | {"FLASH_ATTENTION_FORCE_BUILD": "TRUE"}
    is_built = _pip("install", *alone, "--no-build-isolation", recipe.source, variables=variables)
    if not (is_built and _imports(recipe.module)):
        raise InputError("the build failed. If it ran out of memory, set MAX_JOBS=2 and run it again.")
    return "Built it for this GPU's architecture alone."


def _capability(machine: Machine) -> str:
    return f"compute capability {machine.capability[0]}.{machine.capability[1]}"


def _compiler_obstacle(machine: Machine) -> str | None:
    if machine.nvcc == machine.cuda:
        return None
    found = f"is from CUDA {machine.nvcc}" if machine.nvcc else "is missing"
    return f"nvcc {found}. Install the CUDA {machine.cuda} toolkit, which PyTorch was built for, or set CUDA_HOME to it"


def _pip(*arguments: str, variables: dict[str, str] | None = None) -> bool:
    print(f"$ pip {shlex.join(arguments)}", flush=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])  # for ninja
    environment = (variables or {}) | dict(os.environ) | {"PATH": path}
    return subprocess.call([sys.executable, "-m", "pip", *arguments], env=environment) == 0


def _imports(module: str) -> bool:
    return subprocess.run([sys.executable, "-c", f"import {module}"], capture_output=True).returncode == 0


def this_machine() -> Machine:
    if not (capability := getattr(find_device(), "capability", None)):
        raise InputError("there is no GPU here to install it for. Run this on the machine that has one.")
    import torch
    from torch.utils.cpp_extension import CUDA_HOME

    if not torch.version.cuda:
        raise InputError(f"PyTorch {torch.__version__} is built without CUDA. Install a CUDA build first.")
    nvcc = Path(CUDA_HOME or os.devnull, "bin/nvcc")
    about = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout if nvcc.is_file() else ""
    release = re.search(r"release (\d+)", about)
    return Machine(
        capability=capability,
        torch=".".join(torch.__version__.split(".")[:2]),
        cuda=torch.version.cuda.partition(".")[0],
        nvcc=release[1] if release else None,
        needs_cxx20="#error C++20" in Path(torch.__file__).with_name("include").joinpath("ATen/ATen.h").read_text(),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", type=int, choices=(2, 3))
    recipe_for = {2: recipe_2, 3: recipe_3}[parser.parse_args().version]
    try:
        print(install(recipe_for(this_machine())))
    except InputError as error:
        sys.exit(f"error: {error}")
