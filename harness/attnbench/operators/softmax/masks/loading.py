"""Running a mask's file."""

import functools
import importlib
import itertools
import random
import sys
from pathlib import Path
from types import ModuleType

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
    # A first import may draw too, or bring torch along unseeded.
    return _run(path) if len(sys.modules) > imported + 1 else module


def _run(path: Path) -> ModuleType:
    random.seed(0)
    sys.modules["numpy.random"].seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    module = ModuleType(f"_mask_file_{next(_NUMBERS)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # torch.compile finds a function's globals by its module's name
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
