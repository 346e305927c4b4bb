"""Finding the user's own modules as a backend's worker would, without importing them."""

import functools
import importlib.machinery
import json
import os
import pkgutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from attnbench.imports import is_installed, read_file
from attnbench.paths import is_builtin_backend
from attnbench.runtime.relocation import module_in

_PROBE = Path(__file__).with_name("import_probe.py")
_PROBE_TIMEOUT_S = 60
_SOURCES = (".py", ".cu", ".cuh", ".ptx", ".c", ".cc", ".cpp", ".h", ".hpp", ".jinja")


@dataclass(frozen=True)
class SearchPath:
    folders: list[str] = field(default_factory=list)
    editable: dict[str, list[str]] = field(default_factory=dict)  # by top-level name
    copied_from: dict[str, str] = field(default_factory=dict)  # the project's folder, by top-level name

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

    def source_of(self, name: str) -> Path | None:
        """Returns the user's own file or folder of that module, even if a copy of it is what gets imported."""
        if places := self.own_places(name):
            return places[0]
        return module_in(Path(self.copied_from[name]), name) if name in self.copied_from else None

    def outdated_copy(self, module: Path) -> str | None:
        """Says so if a copy or another checkout would be imported in place of this module, and its files differ."""
        spec = importlib.machinery.PathFinder.find_spec(module.stem, self.folders)
        origin = spec.origin if spec and spec.origin else self.editable.get(module.stem, [""])[-1]
        other = Path(origin.removesuffix("/__init__.py"))
        if origin and other.resolve() != module.resolve():
            own = _sources_in(module)
            for name, file in _sources_in(other).items():
                if name in own and read_file(own[name]) != read_file(file):
                    return f"{module.stem} from {other}, which differs from {own[name]}"
        return None

    def names(self) -> list[str]:
        return sorted({*(module.name for module in pkgutil.iter_modules(self.folders)), *self.editable})


def _sources_in(module: Path) -> dict[str, Path]:
    """Returns its source files by their names within it. `k.py` and `k/__init__.py` have the same name."""
    files = (file for file in (module, *sorted(module.rglob("*"))) if file.suffix in _SOURCES and file.is_file())
    return {f"{file.relative_to(module)}".removesuffix("/__init__.py").removesuffix(".py"): file for file in files}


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
