"""Backends as the coordinator knows them, and choosing them."""

import fnmatch
import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from attnbench.errors import InputError, unknown
from attnbench.plan.discovery import PluginFile, discover
from attnbench.plan.environments.environment import Environment
from attnbench.plan.plugin_source import PluginSource
from attnbench.problem.properties import OPERATOR
from attnbench.results.columns import stored_name


@dataclass(frozen=True)
class Commit:
    name: str  # the id, marked if the working tree has changes
    date: str
    rank: int  # among the commits of that date, from the oldest
    digest: str  # of the backend's code when the commit was read


@dataclass(eq=False)
class Backend:
    found: PluginFile
    label: str = ""  # tells apart the environments of one plugin
    environment: Environment = field(default_factory=Environment)
    variables: dict[str, str] = field(default_factory=dict)  # for its workers
    commit: Commit | None = None

    @property
    def name(self) -> str:
        return f"{self.found.name}@{self.label}" if self.label else self.found.name

    @property
    def path(self) -> Path:
        return self.found.path

    @functools.cached_property
    def source(self) -> PluginSource:
        """Returns the plugin's source as it was when the run was planned."""
        return self.read_source()

    def read_source(self) -> PluginSource:
        path = Path(os.devnull) if self.found.problem else self.path
        return PluginSource(path, self.found.package_root, self.environment)

    @property
    def devices(self) -> list[str]:
        """Returns the plugin's DEVICES, or an empty list if it runs on all or only running it would tell.

        The worker then checks the real value.
        """
        return self._names("DEVICES")

    def matches(self, pattern: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for name in (self.name, self.found.name))

    def runs_on(self, device_kind: str) -> bool:
        return not self.devices or device_kind in self.devices

    def computes(self, operator: str) -> bool:
        """Returns whether the plugin computes this operator.

        If only running it would tell, this is True, and the worker checks the real value.
        """
        if self.source.declared("OPERATORS") is None and self.source.defines("OPERATORS"):
            return True
        return operator in (self._names("OPERATORS") or [OPERATOR.default])

    def joins(self, features: set[str]) -> bool:
        """Returns whether the backend runs by default, given what the cases need."""
        wanted = self._names("DEFAULT_FOR")
        return not wanted or bool(features.intersection(wanted))

    def emulates(self, device_kind: str) -> bool:
        return device_kind in self._names("EMULATED_ON")

    def starts_on(self, device_kind: str) -> bool:
        return self.runs_on(device_kind) or self.emulates(device_kind)

    def _names(self, constant: str) -> list[str]:
        value = self.source.declared(constant) or ()
        return [str(name).lower() for name in (value if isinstance(value, tuple | list | set) else [value])]


def select_backends(selectors: Iterable[str]) -> list[Backend]:
    """Names, globs over the names, and plugin files, each with an optional @LABEL."""
    known = functools.cache(discover)
    chosen: dict[str, Backend] = {}
    for selector in selectors:
        spelling, label = _split_label(selector)
        for found in [_file(spelling)] if is_file(spelling) else _named(spelling, known()):
            backend = Backend(found, label)
            if not (first := chosen.setdefault(stored_name(backend.name), backend).found).is_same_file(found):
                raise InputError(f"{first.path} and {found.path} would both be named {backend.name}. Rename one.")
    return list(chosen.values())


def all_backends() -> list[Backend]:
    """Returns every backend, including those whose names clash."""
    return [Backend(found) for alike in discover().values() for found in alike]


def is_file(selector: str) -> bool:
    return _split_label(selector)[0].endswith(".py") or os.sep in selector


def is_glob(selector: str) -> bool:
    return not is_file(selector) and any(sign in selector for sign in "*?[")


def _split_label(selector: str) -> tuple[str, str]:
    """A file's label may be any git revision, such as origin/main or HEAD~1, as `--against` makes it."""
    match = re.fullmatch(r"(.+?\.py)@(.+)", selector) or re.fullmatch(r"(.+)@([\w.+-]+)", selector)
    match = None if selector.endswith(".py") else match
    return (match[1], match[2]) if match else (selector, "")


def _file(spelling: str) -> PluginFile:
    path = Path(spelling).expanduser()
    if path.suffix != ".py" or not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"there is no plugin file {spelling}. Give the path of a .py file.")
    return PluginFile(path.stem, path.parent.resolve() / path.name)


def _named(pattern: str, known: dict[str, list[PluginFile]]) -> list[PluginFile]:
    if not (names := fnmatch.filter(known, pattern)):
        for file in filter(os.path.isfile, (f"{pattern}.py", f"backends/{pattern}.py")):
            raise InputError(f"unknown backend {pattern!r}. For the file here, write {file}.")
        raise unknown("backend", pattern, known)
    return [found for name in names for found in known[name]]
