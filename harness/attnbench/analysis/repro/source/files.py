"""A plugin or a mask, and the files beside it that it imports."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

from attnbench.errors import InputError
from attnbench.imports import neighbour, python_files, with_imports


def read_source(path: Path) -> str:
    try:
        return importlib.util.decode_source(path.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}. Mend that file.") from None


def beside(main: Path, name: str, import_path: Sequence[Path]) -> Path | None:
    """The neighbour that `import name` finds. As in a worker, the import path and what is installed come first."""
    if not (found := neighbour(main, name)):
        return None
    home = main.parent.resolve()
    for folder in import_path:
        if folder.resolve() == home:
            return found
        # A folder without __init__.py hides nothing: the search goes on.
        if (spec := importlib.machinery.PathFinder.find_spec(name, [str(folder)])) and spec.origin:
            return None
    elsewhere = [folder for folder in sys.path if Path(folder).resolve() != home]
    return None if importlib.machinery.PathFinder.find_spec(name, elsewhere) else found


def with_neighbours(main: Path, import_path: Sequence[Path]) -> dict[Path, str]:
    return with_imports(main, read_source, lambda name: python_files(beside(main, name, import_path)))
