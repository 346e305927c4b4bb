"""Environments that uv builds, once for each set of requirements."""

import copy
import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from attnbench.paths import cache_folder
from attnbench.plan.environments.dependencies import Dependencies, installed_version
from attnbench.runtime.devices.base import Builds
from attnbench.runtime.frameworks import FRAMEWORKS

_OLDEST_PYTHON = ">=3.11"  # that a worker runs in
_LATEST = "ATTNBENCH_LATEST"


class BuildError(Exception):
    pass


class CachedEnvironment:
    def __init__(self, dependencies: Dependencies, beside: list[str], builds: Builds) -> None:
        wanted = [*dependencies.requirements, *map(Requirement, [*beside, *builds.worker_requirements])]
        self.requirements = sorted({_adapted(requirement, builds) for requirement in wanted})
        wants_latest = os.environ.get(_LATEST, "") not in ("", "0")
        self._sources, self._tested = dependencies.sources, [] if wants_latest else dependencies.tested
        by_url = [requirement.name for requirement in dependencies.requirements if requirement.url]
        # What lies behind a URL can change while its name and version stay.
        self.changeable = by_url + self._sources.changeable
        # A user who names a package's source has chosen the build.
        chosen = {*map(canonicalize_name, by_url), *self._sources.by_package}
        self._constraints = [text for text in builds.constraints if Requirement(text).name not in chosen]
        suits = dependencies.suits_this_python
        self._base = sys.executable if suits else str(dependencies.python & _OLDEST_PYTHON)
        key = "\n".join([sys.implementation.cache_tag if suits else self._base, *self.requirements, *self._constraints])
        if self._sources:
            key += f"\n{self._sources!r}"
        if wants_latest:  # it is kept apart from the tested one, and follows each upgrade of the frameworks here
            key += f"\nlatest {[installed_version(name) for name in FRAMEWORKS]}"
        self.folder = cache_folder("environments") / hashlib.sha256(key.encode()).hexdigest()[:12]
        self.python = self.folder / "venv/bin/python"

    @property
    def is_ready(self) -> bool:
        return (self.folder / "ready").exists() and self.python.exists()

    def build(self, say: Callable[[str], None]) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / "lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if self.changeable or not self.is_ready:
                    self._fill(say)
        except OSError as error:
            raise BuildError(f"cannot write {self.folder}: {error.strerror}; set ATTNBENCH_CACHE_DIR") from None
        except BuildError as error:
            if any(text in str(error) for text in self._constraints):
                raise BuildError(f"this driver or GPU needs {', '.join(self._constraints)}. {error}") from None
            raise

    def _fill(self, say: Callable[[str], None]) -> None:
        if self._sources:
            (wanted := self.folder / "pyproject.toml").write_text(self._sources.as_project(self.requirements))
        else:
            (wanted := self.folder / "requirements.in").write_text("\n".join(self.requirements) + "\n")
        limits, pinned = self.folder / "constraints.txt", self.folder / "requirements.txt"
        limits.write_text("\n".join(self._constraints))
        # uv keeps the pins that it finds, where it can. So the environment differs from this one only where it must.
        pinned.write_text(_installed_here() + "".join(f"{pin}\n" for pin in self._tested))
        (self.folder / "ready").unlink(missing_ok=True)
        shutil.rmtree(self.folder / "venv", ignore_errors=True)
        refresh = [f"--refresh-package={name}" for name in self.changeable]
        limited = [f"--constraint={limits}"] if self._constraints else []
        try:
            _uv(say, "venv", "--quiet", "--no-project", "--python", self._base, self.folder / "venv")
        except BuildError:
            if self._base == sys.executable:
                raise
            raise BuildError(f"uv could neither find nor download Python {self._base}. Put one on PATH") from None
        _uv(say, "pip", "compile", *refresh, "--python", self.python, wanted, *limited, "--output-file", pinned)
        _uv(say, "pip", "sync", *refresh, "--python", self.python, pinned, wanted)  # which names the indexes
        (self.folder / "ready").touch()


def _adapted(requirement: Requirement, builds: Builds) -> str:
    adapted = copy.copy(requirement)
    adapted.extras = {dict(builds.renamed_extras).get(extra, extra) for extra in requirement.extras}
    return str(adapted)


def _installed_here() -> str:
    pins = {found.name: found.version for found in importlib.metadata.distributions() if found.name}
    return "".join(f"{name}=={version.partition('+')[0]}\n" for name, version in pins.items())


def _uv(say: Callable[[str], None], *arguments: str | Path) -> None:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise BuildError("uv is not installed; pip install uv") from None
    command = [find_uv_bin(), *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    lines = []
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        assert process.stderr
        for line in process.stderr:
            lines.append(line.strip())
            if not line.startswith((" + ", "Using ")):
                say(f"  {line.rstrip()}")
    if process.returncode:
        raise BuildError(" ".join(lines[-6:])[-400:])
