"""The files that a script carries at its end."""

import ast
import importlib.machinery
import os
import sys
from pathlib import Path

from attnbench.imports import python_files, read_file, with_neighbours

_PACKAGE = Path(__file__).parents[2]
# They are carried whole, since they import some of their modules by name.
_PARTS = ("problem", "reference", "operators", "runtime", "judge", "kit")


def harness_files() -> dict[str, bytes]:
    paths = [*sorted(_PACKAGE.glob("[!_]*.py")), *(path for part in _PARTS for path in python_files(_PACKAGE / part))]
    files = {path.relative_to(_PACKAGE.parent).as_posix(): read_file(path) for path in paths}
    carried = {*_PARTS, *(path.stem for path in paths if path.parent == _PACKAGE)}
    public = [  # of the public names, those whose modules are carried
        ast.unparse(node) + "\n"
        for node in ast.parse(read_file(_PACKAGE / "__init__.py")).body
        if isinstance(node, ast.ImportFrom) and f"{node.module}.{node.names[0].name}".split(".")[1] in carried
    ]
    return {"attnbench/__init__.py": "".join(public).encode()} | files


def with_helpers(main: Path, import_path: list[str]) -> dict[str, bytes]:
    """A user's file and the modules beside it that it imports, by their paths from its folder."""
    sources = with_neighbours(main, lambda name: _is_hidden(main, name, import_path))
    return {path.relative_to(main.parent).as_posix(): source for path, source in sources.items()}


def literal(source: bytes) -> str:
    """As it stands, where a raw string can hold it."""
    source = source.replace(b"\r\n", b"\n")
    text = source.decode(errors="surrogateescape")
    if text.endswith("\n") and text.replace("\n", "").replace("\t", "").isprintable():
        for quotes in ("'''", '"""'):
            if quotes not in text:
                return f"r{quotes}{text}{quotes}"
    return "(\n" + "".join(f"    {line!r}\n" for line in source.splitlines(keepends=True) or [b""]) + ")"


def _is_hidden(main: Path, name: str, import_path: list[str]) -> bool:
    """Returns whether a worker would import another module of that name first."""
    home = main.parent.resolve()
    elsewhere = [folder for folder in map(os.path.expanduser, import_path) if Path(folder).resolve() != home]
    elsewhere += [folder for folder in sys.path if Path(folder).resolve() not in (home, Path.cwd())]
    spec = importlib.machinery.PathFinder.find_spec(name, elsewhere)
    return bool(spec and spec.origin)
