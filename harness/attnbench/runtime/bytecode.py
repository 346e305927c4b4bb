"""How workers use the bytecode cache: always for installed libraries, and never when it is older than an edit."""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import CodeType

from attnbench.imports import is_installed
from attnbench.paths import cache_folder, is_in_site_packages


def cache_bytecode_for(library: str) -> None:
    """Keeps a library's bytecode in our cache, if it has none and cannot write its own.

    Images and uv often ship libraries without it, and each worker would then compile all of PyTorch anew.
    """
    spec = importlib.util.find_spec(library)
    if not (spec and spec.cached and spec.origin) or (Path(spec.cached).exists() and not sys.pycache_prefix):
        return
    if sys.dont_write_bytecode or not os.access(Path(spec.origin).parent, os.W_OK):
        sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix or str(cache_folder("bytecode"))
        sys.dont_write_bytecode = False
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # for compilers' helper processes


def refuse_stale_bytecode() -> None:
    """Makes this process compile the user's own modules again if they have changed since their bytecode was written.

    Python itself misses an edit that keeps a file's size and the second of its modification time.
    """
    usual = importlib.machinery.SourceFileLoader.get_code

    def get_code(loader: importlib.machinery.SourceFileLoader, fullname: str) -> CodeType | None:
        cached = importlib.util.cache_from_source(loader.path)
        if _may_be_stale(fullname, Path(loader.path), Path(cached)):
            try:
                Path(cached).unlink()
            except OSError:
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return usual(loader, fullname)

    importlib.machinery.SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _may_be_stale(name: str, source: Path, cached: Path) -> bool:
    if is_in_site_packages(source) or name.partition(".")[0] in sys.stdlib_module_names:
        return False
    try:
        if cached.stat().st_mtime_ns > source.stat().st_ctime_ns:  # no tool can set a file's ctime back
            return False
    except OSError:
        return False
    return not any(map(is_installed, [source, *source.parents[:-1]]))
