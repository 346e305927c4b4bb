"""Loads a plugin file, and checks that it follows the protocol."""

import contextlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import itertools
import sys
from dataclasses import replace
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from attnbench.errors import Limit, PluginError, Unsupported
from attnbench.imports import own_kernels_first, read_file, sorted_imports, with_neighbours
from attnbench.operators.registry import OPERATORS, OPT_IN
from attnbench.paths import INSTALL_FOLDERS, is_builtin_backend
from attnbench.problem.case import Case, features_needed, operator_of
from attnbench.problem.properties import OPERATOR
from attnbench.problem.storage import LAYOUTS
from attnbench.runtime.authoring import Kernel, device
from attnbench.runtime.frameworks import FRAMEWORKS, Functions


class Plugin:
    def __init__(self, source: Path | ModuleType, package: str = "") -> None:
        self._module = module = source if isinstance(source, ModuleType) else _execute(source, package)
        self.framework = _declared(module, "FRAMEWORK", FRAMEWORKS)
        self.layout = _declared(module, "LAYOUT", LAYOUTS)
        self._devices = [name.lower() for name in _strings(module, "DEVICES")]
        self._emulated_on = [name.lower() for name in _strings(module, "EMULATED_ON")]
        self._operators = _strings(module, "OPERATORS") or (OPERATOR.default,)
        self.features = _strings(module, "FEATURES")
        self._library_lacks = _library_lacks(module)
        self.refusals = dict.fromkeys(_strings(module, "BUILD_REFUSALS"), Limit.BUILD)
        self.refusals |= dict.fromkeys(_strings(module, "REFUSALS"), Limit.LIBRARY)
        for name in ("FEATURES", "LIBRARY_LACKS", "PLUGIN_LACKS"):
            if strange := set(_strings(module, name)) - set(OPT_IN):
                raise PluginError(f"{name} has {', '.join(sorted(strange))}; choose from {', '.join(OPT_IN)}")
        if strange := set(self._operators) - set(OPERATORS):
            raise PluginError(f"OPERATORS has {', '.join(sorted(strange))}; choose from {', '.join(OPERATORS)}")
        if not hasattr(module, "prepare") and not hasattr(module, "run"):
            raise PluginError("define run(q, k, v) or prepare(case)")

    def kernel(self, case: Case, options: dict[str, Any]) -> Functions:
        # The coordinator has already checked this, unless DEVICES cannot be read from the source.
        if self._devices and device() not in self._devices + self._emulated_on:
            reason = f"it does not run on {device()}; its DEVICES are {', '.join(self._devices)}"
            raise Unsupported(f"{Limit.LIBRARY}: {reason}")
        if case.operator not in self._operators:
            raise Unsupported(f"{Limit.PLUGIN}: its OPERATORS lack {case.operator}")
        if missing := [feature for feature in features_needed(case) if feature not in self.features]:
            if absent := [feature for feature in missing if feature in self._library_lacks]:
                raise Unsupported(f"{Limit.LIBRARY}: it has no {', '.join(absent)}")
            raise Unsupported(f"{Limit.PLUGIN}: its FEATURES lack {', '.join(missing)}")
        made = self._made(case, options)
        if made.store and case.page_size:
            # `store` is not timed, so it must not learn the page table, or leave anything for `run` but its result.
            store = self._made(operator_of(case).with_other_pages(case), options).store
            made = replace(self._made(case, options), store=store)  # again, since `prepare` may set globals
        if not callable(made.run):
            raise PluginError(f"prepare must return a function of q, k and v, not {type(made.run).__name__}")
        conventions = (
            _strings(self._module, "CONVENTIONS") if made.conventions is None else _strings(made, "conventions")
        )
        _require_known(conventions)
        return Functions(replace(made, conventions=conventions), case, self.layout)

    def _made(self, case: Case, options: dict[str, Any]) -> Kernel:
        made = self._prepared(case, options) if hasattr(self._module, "prepare") else self._module.run
        if isinstance(made, Kernel):
            return made
        return Kernel(*made) if isinstance(made, tuple) else Kernel(made, getattr(self._module, "backward", None))

    def _prepared(self, case: Case, options: dict[str, Any]) -> Any:
        with contextlib.suppress(Unsupported):  # it is raised again if the plugin evaluates the mask
            operator_of(case).get_ready(case, device() if self.framework == "torch" else "cpu")
        return self._module.prepare(case, **options)


def library_versions(modules: list[str], distributions: list[str]) -> dict[str, str]:
    """What each imported module says of itself; failing that, what its installer recorded."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in modules}
    for name in distributions:
        if not found.get(name.replace("-", "_")):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                found[name] = importlib.metadata.version(name)
    return {name: str(version) for name, version in found.items() if version}


class _Siblings(importlib.abc.MetaPathFinder):
    """Finds the plugin's own package, or else modules beside it, after the installed ones. Never the plugin itself."""

    def __init__(self, plugin: Path, package: str) -> None:
        self._plugin, self._top = plugin, package.partition(".")[0]
        self._folder = plugin.parents[package.count(".") + 1 if package else 0]

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if path is not None or (name != self._top if self._top else name == self._plugin.stem):
            return None
        if is_builtin_backend(self._folder / name) or _is_named_after_its_library(self._folder / f"{name}.py"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, [str(self._folder)])
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _FromSource(name, spec.loader.path)
        return spec

    def is_hidden(self, name: str) -> bool:
        """Whether an installed module was imported in place of the one here."""
        imported = getattr(sys.modules.get(name), "__file__", None)
        own = self.find_spec(name, None)
        return bool(imported and own and own.origin and not Path(imported).samefile(own.origin))


def _is_named_after_its_library(file: Path) -> bool:
    """Returns whether it is a plugin that imports its own name. It must not stand in for the missing library."""
    if not (file.is_file() and b"# /// script" in read_file(file)):
        return False
    return any(file.stem in sorted_imports(source) for source in with_neighbours(file).values())


class _FromSource(importlib.machinery.SourceFileLoader):
    """The bytecode cache misses an edit that is made within the same second, and keeps the file's size."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _execute(path: Path, package: str) -> Any:
    siblings = _Siblings(path, package)
    if package or path.parent.name not in INSTALL_FOLDERS:
        sys.meta_path.append(siblings)
    if package:  # this environment may hold another version of the package, and the plugin is part of that
        path = Path(next(iter(importlib.import_module(package).__path__)), path.name)
    name = f"{package}._attnbench_plugin".lstrip(".")
    loader = _FromSource(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader, submodule_search_locations=None)
    assert spec
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        with own_kernels_first(path, lambda name: siblings.find_spec(name, None)):
            loader.exec_module(module)
    except ImportError as error:
        top = (error.name or "").partition(".")[0]
        if not package and siblings.is_hidden(top):
            raise PluginError(f"{error}. The installed {top} hides the one beside the plugin: rename yours") from None
        raise
    return module


def _declared(module: Any, name: str, choices: tuple[str, ...]) -> str:
    value = getattr(module, name, None)
    if value not in choices:
        raise PluginError(f"set {name} to one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def _require_known(conventions: tuple[str, ...]) -> None:
    known = {one.name: one for operator in OPERATORS.values() for one in operator.conventions}
    if strange := set(conventions) - set(known):
        raise PluginError(f"CONVENTIONS has {', '.join(sorted(strange))}; choose from {', '.join(known)}")
    for one, other in itertools.combinations(sorted(set(conventions)), 2):
        if known[one].tensors == known[other].tensors:
            raise PluginError(f"CONVENTIONS has both {one} and {other}, which exclude each other; keep one")


def _library_lacks(module: Any) -> set[str]:
    """Returns the features for which the library is to blame, if the plugin does not handle them."""
    if not hasattr(module, "PLUGIN_LACKS"):
        return set(_strings(module, "LIBRARY_LACKS"))
    if hasattr(module, "LIBRARY_LACKS"):
        raise PluginError("set PLUGIN_LACKS or LIBRARY_LACKS, not both: each stands for all that the other leaves out")
    return set(OPT_IN) - set(_strings(module, "PLUGIN_LACKS"))


def _strings(module: Any, name: str) -> tuple[str, ...]:
    value = getattr(module, name, None) or ()
    return (value,) if isinstance(value, str) else tuple(value)
