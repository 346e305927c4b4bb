"""Starts the recording in a program that `attnbench profile` runs. attnbench need not be installed there."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _load(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_here = Path(__file__).resolve().parent
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _here]
try:
    _load(importlib.machinery.PathFinder.find_spec("sitecustomize"))  # the interpreter's own, which this file hides
finally:
    if "attnbench" not in sys.modules:
        _load(importlib.util.spec_from_file_location("attnbench", _here.parents[2] / "__init__.py"))
    importlib.import_module("attnbench.integrations.recording.whole_program").start()
