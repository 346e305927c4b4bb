"""The plugins that can be chosen by name: built in, in ./backends/, and behind packages' entry points."""

import contextlib
import importlib.metadata
import importlib.util
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.imports import modules_beside, read_file, with_neighbours
from attnbench.plan.builtin import builtin_backends

ENTRY_POINT_GROUP = "attnbench.backends"
BUILT_IN = "built in"


@dataclass(frozen=True)
class PluginFile:
    name: str
    path: Path
    origin: str = ""  # empty for a file that was named by its path
    package: str = ""  # that the plugin's module is part of
    problem: str | None = None
    distribution: str = ""  # that installed it

    @property
    def package_root(self) -> Path | None:
        return self.path.parents[self.package.count(".")] if self.package else None

    def is_same_file(self, other: "PluginFile") -> bool:
        """A checkout's backends/ and an installed copy of it are no clash, unless a helper of one was edited."""
        if self.path == other.path:
            return True
        if BUILT_IN not in (self.origin, other.origin):
            return False
        with contextlib.suppress(InputError):
            these, those = (list(modules_beside(one, with_neighbours(one)).values()) for one in (self.path, other.path))
            return these == those
        return False


def discover() -> dict[str, list[PluginFile]]:
    """Returns all plugin files by name.

    A name with several entries is a clash, which matters only to those who ask for it.
    """
    everything = [
        *(PluginFile(name, path, BUILT_IN) for name, path in builtin_backends().items()),
        *_local(),
        *_installed(),
    ]
    return {
        name: [found for n, found in enumerate(alike) if not any(map(found.is_same_file, alike[:n]))]
        for name, alike in grouped(everything, lambda found: found.name).items()
    }


def _local() -> Iterator[PluginFile]:
    for path in sorted(Path("backends").glob("[!_.]*.py")):
        with contextlib.suppress(InputError):  # many projects have a folder of this name, with other things in it
            if re.search(rb"\b(FRAMEWORK|LAYOUT)\b", read_file(path)):
                yield PluginFile(path.stem, path.resolve(), "./backends")


def _installed() -> Iterator[PluginFile]:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        origin = f"package {entry.dist.name if entry.dist else entry.value}"
        if not (path := _module_file(entry.value)):
            problem = f"the entry point of {origin} must name an installed module, and {entry.value!r} is none"
            yield PluginFile(entry.name, Path(entry.value), origin, problem=problem)
        else:
            package = entry.value if path.name == "__init__.py" else entry.value.rpartition(".")[0]
            yield PluginFile(entry.name, path, origin, package, distribution=entry.dist.name if entry.dist else "")


def _module_file(module: str) -> Path | None:
    """Finds a module's file without importing its package, which may well import a framework."""
    top, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if not spec:
        return None
    places = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
    files = [file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))]
    files += [] if rest else [Path(spec.origin or "")]
    return next((file.absolute() for file in files if file.suffix == ".py" and file.is_file()), None)
