"""Where files go, unless the user says."""

import contextlib
import itertools
import os
from datetime import datetime
from pathlib import Path

from attnbench.errors import InputError

RUNS = Path("results/runs")
INSTALL_FOLDERS = ("site-packages", "dist-packages")
_PACKAGE = Path(__file__).resolve().parent
# The built-in backends and scenarios are inside the package when it is installed, and beside it in a checkout.
BUILT_IN = _PACKAGE / "_builtin" if (_PACKAGE / "_builtin").is_dir() else _PACKAGE.parents[1]


def is_builtin_backend(path: Path) -> bool:
    """Returns whether this is a built-in plugin, or the folder of a library's built-in plugins.

    Neither is ever imported, because it may bear its library's name, and `import xformers` means the library.
    """
    if path.parent == BUILT_IN / "backends":
        return path.is_dir()
    return path.parent.parent == BUILT_IN / "backends" and not path.name.startswith("_")


def is_in_site_packages(path: Path) -> bool:
    return not set(INSTALL_FOLDERS).isdisjoint(path.parts)


def cache_folder(name: str) -> Path:
    """Everything under it can be deleted."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "attnbench"
    return Path(os.environ.get("ATTNBENCH_CACHE_DIR") or usual).absolute() / name


def new_run_path(name: str) -> Path:
    """A name under results/runs/ that no other run can take, because its log folder is made here."""
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in itertools.count(1):
        path = RUNS / f"{stem}{f'-{attempt}' if attempt > 1 else ''}.csv"
        try:
            RUNS.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                log_folder_of(path).mkdir()
                break
        except OSError as error:
            raise InputError(f"cannot write to {RUNS}: {error.strerror}. Run it elsewhere, or give --out.") from None
    return path


def log_folder_of(results: Path) -> Path:
    return results.with_suffix(".logs")


def verdict_path_of(results: Path) -> Path:
    return results.with_suffix(".verdict.json")


def short_path(path: Path | str) -> str:
    """Makes a path inside the current folder relative, so that a shared result file reveals less."""
    full, here = Path(path), Path.cwd()
    return str(full.relative_to(here) if full.is_relative_to(here) else full)
