"""Following the imports of a user's file without running it. Workers do so too, with the standard library alone."""

import ast
import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from attnbench.errors import located
from attnbench.paths import INSTALL_FOLDERS, is_builtin_backend
from attnbench.text import read_bytes

MOST_CODE_BYTES = 1 << 30  # a function from the Python API holds the arrays that it uses
# A usual name for a kernel author's own folder, and also that of a package which transformers installs.
_CONTESTED = "kernels"


def reachable(starts: Iterable[Path], needs: Callable[[Path], Iterable[Path]]) -> list[Path]:
    """Returns `starts` and all that they need, directly or not, each once."""
    found: dict[Path, None] = {}
    pending = list(starts)
    while pending:  # stored digests and case ids depend on the order of this walk
        if (path := pending.pop()) not in found:
            found[path] = None
            pending += needs(path)
    return list(found)


def with_neighbours(main: Path) -> dict[Path, bytes]:
    """Returns the source of `main`, then that of the modules and packages beside it that it or they import."""
    sources: dict[Path, bytes] = {}

    @functools.cache
    def files_of(name: str) -> list[Path]:
        return python_files(_neighbour(main, name))

    def needs(path: Path) -> list[Path]:
        sources[path] = read_file(path)
        return [file for name in sorted_imports(sources[path]) for file in files_of(name)]

    reachable([main], needs)
    return sources


def modules_beside(main: Path, sources: dict[Path, bytes]) -> dict[Path, bytes]:
    """Returns those of `sources` that lie in the folder of `main` itself, which leaves out the files of packages."""
    return {file: source for file, source in sources.items() if file.parent == main.parent}


@functools.cache  # a mask's files are walked for each of its cases
def sorted_imports(source: bytes | str) -> tuple[str, ...]:
    return tuple(sorted(imported_by(parsed(source))))


def _neighbour(main: Path, name: str) -> Path | None:
    if main.parent.name in INSTALL_FOLDERS:  # its neighbours are libraries
        return None
    if name == main.stem or name in sys.stdlib_module_names or name == "attnbench":
        return None
    paths = main.parent / f"{name}.py", main.parent / name
    return next((path for path in paths if path.exists() and not is_builtin_backend(path)), None)


def has_own_kernels(main: Path) -> bool:
    """Returns whether `main` imports a `kernels` that lies beside it, and does not declare the package of that name."""
    if not python_files(_neighbour(main, _CONTESTED)):
        return False
    sources = with_neighbours(main)
    is_declared = b"# /// script" in sources[main] and re.search(rb"""(?m)^#.*["']kernels[^\w.-]""", sources[main])
    return not is_declared and any(_CONTESTED in sorted_imports(source) for source in sources.values())


@contextlib.contextmanager
def own_kernels_first(main: Path, find: Callable[[str], ModuleSpec | None] | None = None) -> Iterator[None]:
    """While `main` runs within the block, its own `kernels` comes before an installed one. `find` locates it.

    That lasts beyond the block, for imports inside functions, unless this process may need the installed one too.
    """
    rival = PathFinder.find_spec(_CONTESTED) if has_own_kernels(main) else None
    if not (rival and rival.origin and is_installed(Path(rival.origin).parent)):
        yield
        return

    class Finder:
        def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
            if name != _CONTESTED:
                return None
            return find(name) if find else PathFinder.find_spec(name, [str(main.parent)])

    def take_imported() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == _CONTESTED}

    installed = take_imported() if getattr(sys.modules.get(_CONTESTED), "__file__", None) == rival.origin else {}
    is_shared = installed or "transformers" in sys.modules
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder := Finder())
    try:
        yield
    finally:
        if is_shared:
            sys.meta_path.remove(finder)
            take_imported()
            sys.modules.update(installed)


def python_files(module: Path | None) -> list[Path]:
    """Returns the readable source files of a module, or of a whole package."""
    if not module:
        return []
    files = sorted(module.rglob("*.py")) if module.is_dir() else [module]
    return [file for file in files if file.suffix == ".py" and file.is_file() and os.access(file, os.R_OK)]


def is_installed(module: Path) -> bool:
    """Returns whether this top-level module or package is part of Python, or was put in its place by an installer."""
    module = module.resolve()  # some editable installs are links
    folder, name = module.parent, module.name.partition(".")[0]
    return folder.name in (*INSTALL_FOLDERS, "lib-dynload") or (folder / "os.py").exists() or name in _recorded(folder)


@functools.cache
def _recorded(folder: Path) -> set[str]:
    """Returns the top-level names of the wheels that are unpacked in a folder, as by `pip install --target`."""
    names = set()
    for metadata in folder.glob("*.dist-info"):
        record = metadata / "RECORD"
        lines = record.read_text("utf-8", "replace").splitlines() if record.is_file() else [metadata.name.split("-")[0]]
        names |= {line.partition("/")[0].partition(".")[0] for line in lines}
    return names


def read_file(path: Path) -> bytes:
    with located(f"cannot read {path}"):
        return read_bytes(path, MOST_CODE_BYTES)


def parsed(source: bytes | str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # whatever runs it reports that, with its line
        return ast.Module([], [])


def imported_by(syntax: ast.AST) -> list[str]:
    """Returns the top-level names that it imports, each once, in the order in which they are met."""
    names = []
    for node in ast.walk(syntax):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return list(dict.fromkeys(name.partition(".")[0] for name in names))
