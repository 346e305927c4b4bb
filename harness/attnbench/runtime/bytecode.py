"""Images and uv often ship libraries without bytecode, and each worker would then compile all of PyTorch anew."""

import importlib.util
import os
import sys
from pathlib import Path

from attnbench.paths import cache_folder


def cache_bytecode_for(library: str) -> None:
    """Where the library has none and cannot get it, keep it in our cache. Nothing is written beside the sources."""
    spec = importlib.util.find_spec(library)
    if not (spec and spec.cached and spec.origin) or (Path(spec.cached).exists() and not sys.pycache_prefix):
        return
    if sys.dont_write_bytecode or not os.access(Path(spec.origin).parent, os.W_OK):
        sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix or str(cache_folder("bytecode"))
        sys.dont_write_bytecode = False
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # for compilers' helper processes
