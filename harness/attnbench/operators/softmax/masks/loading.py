"""Running the file of a mask or a score_mod."""

import contextlib
import functools
import importlib
import itertools
import random
import sys
from pathlib import Path
from types import ModuleType

from attnbench.errors import CaseCodeError
from attnbench.imports import own_kernels_first

_NUMBERS = itertools.count()


@functools.cache
def load(file: str, imports_torch: bool) -> ModuleType:
    """Its random draws are seeded, since the reference and every backend must get the same mask."""
    path = Path(file).absolute()
    sys.path.append(str(path.parent))  # for the modules beside it
    for library in ("numpy.random", "torch") if imports_torch else ("numpy.random",):
        importlib.import_module(library)  # to seed it before any of them draws
    imported = len(sys.modules)
    module = _run(path)
    if len(sys.modules) > imported + 1:  # a first import may draw too, or bring torch along unseeded
        with contextlib.suppress(RuntimeError):  # a file that defines a torch operator can run only once
            return _run(path)
    return module


def _run(path: Path) -> ModuleType:
    random.seed(0)
    sys.modules["numpy.random"].seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    module = ModuleType(f"_mask_file_{next(_NUMBERS)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # torch.compile finds a function's globals by its module's name
    with own_kernels_first(path):
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def blamed(what: str, error: Exception, extent: str, advice: str) -> Exception:
    """Returns the error to raise when a user's function has raised. `extent` is what its tables must cover."""
    text = str(error).partition("\n")[0]
    if "out of memory" in text:
        return MemoryError(text)
    if isinstance(error, ImportError):
        advice = "install that for every backend, and beside attnbench"
    elif isinstance(error, IndexError):
        advice = f"its tables must cover {extent}"
    elif "cuda" in text.lower() or "NVIDIA" in text:
        advice = "make its tables on the CPU, from where they are moved to the device"
    return CaseCodeError(f"{what} raised {type(error).__name__}: {text}; {advice}")
