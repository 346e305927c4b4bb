"""Finding the user's own modules as a backend's worker would, without importing them."""

import functools
import importlib.machinery
import json
import os
import pkgutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from attnbench.imports import is_installed, python_files, read_file
from attnbench.paths import is_builtin_backend

_PROBE = Path(__file__).with_name("import_probe.py")
_PROBE_TIMEOUT_S = 60


@dataclass(frozen=True)
class SearchPath:
    folders: list[str] = field(default_factory=list)
    editable: dict[str, list[str]] = field(default_factory=dict)  # by top-level name

    def own_places(self, name: str) -> list[Path]:
        """Returns the file or folders of the top-level module `name`, unless it is an installed library."""
        spec = importlib.machinery.PathFinder.find_spec(name, self.folders)
        places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
        if archive := spec and getattr(spec.loader, "archive", None):
            places = [archive]
        if not (spec and spec.origin):
            places += self.editable.get(name, [])
        paths = [Path(place.removesuffix("/__init__.py")) for place in places if place]
        return [path for path in paths if path.exists() and not (is_installed(path) or is_builtin_backend(path))]

    def outdated_copy(self, package: Path) -> str | None:
        """Says so if an installed copy would be imported in place of this package, and its Python files differ."""
        spec = importlib.machinery.PathFinder.find_spec(package.name, self.folders)
        if spec and spec.origin and is_installed(installed := Path(spec.origin).parent):
            for file in python_files(installed):
                if (own := package / file.relative_to(installed)).is_file() and read_file(own) != read_file(file):
                    return f"{package.name} from {installed}, which differs from {own}"
        return None

    def names(self) -> list[str]:
        return sorted({*(module.name for module in pkgutil.iter_modules(self.folders)), *self.editable})


@functools.cache
def search_path_of(python: str, python_path: str) -> SearchPath:
    """Asks that interpreter, which takes a few hundredths of a second."""
    try:
        environment = os.environ | {"PYTHONPATH": python_path}
        printed = subprocess.check_output(
            [python, "-P", _PROBE],
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_PROBE_TIMEOUT_S,
        )
        return SearchPath(*json.loads(printed.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):  # its worker fails too, and says why
        return SearchPath(python_path.split(os.pathsep))
