"""Makes a worker import a repository's code from an export of another revision, in place of the working tree."""

import importlib.abc
import importlib.machinery
import importlib.util
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnbench.imports import is_installed
from attnbench.paths import is_in_site_packages

_VARIABLE = "ATTNBENCH_RELOCATION"


def module_in(project: Path, name: str) -> Path | None:
    """Returns the folder of a project's top-level package, or else the file of its module."""
    places = (project / inner / spelling for spelling in (name, f"{name}.py") for inner in ("src", "python", "lib", ""))
    return next((place for place in places if os.path.isfile(_file_of(place))), None)  # noqa: PTH113 (it may be unreadable)


def package_in(project: Path, name: str) -> Path | None:
    """Returns the folder of a top-level package that installing this project would provide. A file may be a script."""
    is_project = any((project / file).is_file() for file in ("pyproject.toml", "setup.py"))
    return found if is_project and (found := module_in(project, name)) and found.is_dir() else None


def _file_of(module: Path) -> Path:
    return module if module.suffix == ".py" else module / "__init__.py"


@dataclass(frozen=True)
class Relocation:
    root: Path  # of the working tree
    export: Path
    modules: tuple[str, ...] = ()  # the repository's modules that are imported from elsewhere, as paths within it

    def moved(self, spelling: str | Path) -> Path | None:
        """Returns a path's place in the export. None if it is outside the repository, or in an environment there."""
        path = Path(spelling).resolve()
        if not path.is_relative_to(self.root) or path.is_relative_to(self.export):
            return None
        inner = path.relative_to(self.root)
        places = (self.root / part for part in (inner, *inner.parents) if part.parts)
        if is_in_site_packages(inner) or any(map(is_installed, places)):
            return None
        return self.export / inner

    def exported_module(self, name: str) -> Path | None:
        listed = (self.export / inner for inner in self.modules if Path(inner).stem == name)
        return next((module for module in listed if _file_of(module).is_file()), None) or package_in(self.export, name)

    def search_folder(self, folder: str) -> str:
        """A folder that the revision lacks stays, since it may hold libraries, as after `pip install --target`."""
        moved = self.moved(folder)
        return str(moved) if moved and moved.exists() else folder

    @property
    def variables(self) -> dict[str, str]:
        return {
            _VARIABLE: json.dumps([str(self.root), str(self.export), self.modules]),
            # Both revisions would build an extension of one name in one folder, and each could load the other's.
            "TORCH_EXTENSIONS_DIR": f"{self.export}-extensions",
        }


class _RelocatingFinder(importlib.abc.MetaPathFinder):
    """Asks the other finders, and moves what they find. So it covers `sys.path` and the hooks of editable installs."""

    def __init__(self, relocation: Relocation) -> None:
        self._relocation = relocation
        self._seen: list[str] = []

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        top, relocation = name.partition(".")[0], self._relocation
        if top == "attnbench" or top in sys.stdlib_module_names:
            return None
        if sys.path != self._seen:  # a plugin may add to it at any time
            sys.path[:] = self._seen = [relocation.search_folder(os.fspath(folder)) for folder in sys.path]
        # The revision's own files come first. An editable install's hook knows only the working tree's.
        is_exported = any(Path(folder).is_relative_to(relocation.export) for folder in path or ())
        if is_exported and (spec := importlib.machinery.PathFinder.find_spec(name, path)):
            return spec
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if not spec or not (place := spec.origin or next(iter(spec.submodule_search_locations or ()), None)):
            return spec
        if Path(place).is_relative_to(relocation.export):
            return spec
        if path is None and (module := relocation.exported_module(name)):  # it was installed as a copy, or moved
            return importlib.util.spec_from_file_location(name, _file_of(module))
        if not (os.path.exists(place) and (moved := relocation.moved(place))):  # noqa: PTH110
            return spec
        if not moved.exists():
            missing = moved.relative_to(relocation.export)
            raise ModuleNotFoundError(f"No module named {name!r}: that revision has no {missing}", name=name)
        if spec.origin:
            return importlib.util.spec_from_file_location(name, moved)
        spec.submodule_search_locations = [str(moved)]  # a namespace package
        return spec


def relocate_imports() -> None:
    """Does nothing unless the coordinator has given this process a relocation."""
    if given := os.environ.get(_VARIABLE):
        root, export, modules = json.loads(given)
        sys.meta_path.insert(0, _RelocatingFinder(Relocation(Path(root), Path(export), tuple(modules))))
