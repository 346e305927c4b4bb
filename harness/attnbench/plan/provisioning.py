"""Giving each backend its environment: the user's choice, else this interpreter, else a cached one."""

import fnmatch
from collections.abc import Callable, Sequence
from pathlib import Path

from attnbench.errors import InputError, located, unknown
from attnbench.plan.backends import Backend
from attnbench.plan.discovery import discover
from attnbench.plan.environments.cached import BuildError, CachedEnvironment
from attnbench.plan.environments.dependencies import read_dependencies
from attnbench.plan.environments.environment import Environment
from attnbench.plan.environments.search_path import search_path_of
from attnbench.plan.options import EnvironmentOptions
from attnbench.runtime.devices.base import Device
from attnbench.runtime.frameworks import framework_requirements
from attnbench.runtime.relocation import package_in
from attnbench.runtime.status import Status

_REMEDY = "add --install to have an environment built for it, or name one with --python or --import-path"


def assign(backends: list[Backend], options: EnvironmentOptions) -> None:
    """Checks the options, and changes nothing on disk."""
    by_name = {backend.name: backend for backend in backends}
    for flag, settings, apply in (
        ("--python", options.python, Environment.use_python),
        ("--import-path", options.import_path, Environment.use_import_path),
        ("--require", options.require, Environment.require),
    ):
        for setting in settings:
            with located(f"{flag} {setting}"):
                pattern, equals, value = setting.partition("=")
                if not equals or value.startswith("="):
                    raise InputError(f"write it as BACKEND={'REQUIREMENT' if flag == '--require' else 'PATH'}.")
                if not (names := fnmatch.filter(by_name, pattern)) and not fnmatch.filter(discover(), pattern):
                    raise unknown("backend", pattern, by_name)
                if not names and (copies := [backend.name for backend in backends if backend.matches(pattern)]):
                    raise InputError(f"{pattern} runs only under a label here. Write {copies[0]}.")
                for name in names:
                    apply(by_name[name].environment, value)
    for backend in backends:
        if backend.environment.python and backend.environment.requires:
            raise InputError(f"{backend.name} has both --python and --require. Choose one.")


def provide(
    backends: list[Backend], device: Device, install: bool, say: Callable[[str], None], also: Sequence[str] = ()
) -> None:
    """Downloads only if `install`. A backend that cannot be served gets a reason, and stops no other.

    A cached environment gets the requirements in `also` too.
    """
    for backend in backends:
        try:
            if backend.found.problem:
                backend.environment.problem = Status.UNAVAILABLE, backend.found.problem
            elif backend.starts_on(device.kind):
                _provide(backend, device, install, say, also)
        except InputError as error:
            backend.environment.problem = Status.ERROR, str(error)
        except BuildError as error:
            backend.environment.problem = Status.UNAVAILABLE, f"its environment could not be built: {error}"


def _provide(backend: Backend, device: Device, install: bool, say: Callable[[str], None], also: Sequence[str]) -> None:
    environment = backend.environment
    if backend.source.defines("EMULATED_ON") and backend.source.declared("EMULATED_ON") is None:
        raise InputError('EMULATED_ON is read without running the plugin. Write it out once, such as ("cpu",).')
    dependencies = read_dependencies(backend.source.text, backend.path).overridden(environment.requires)
    environment.distributions = [requirement.name for requirement in dependencies.requirements]
    environment.distributions += filter(None, [backend.found.distribution])
    if environment.python or (environment.import_path and not environment.requires):
        return
    missing, conflicts = dependencies.missing(), dependencies.conflicts()
    if not (missing or conflicts or dependencies.sources.by_package):
        return
    beside = [*framework_requirements(backend.source.framework, device.kind), *also]
    builds = device.builds
    cached = CachedEnvironment(dependencies, beside, builds)
    if install and not dependencies.built_by_hand and (cached.changeable or not cached.is_ready):
        if builds.obstacle:
            raise BuildError(builds.obstacle)
        say(f"Building an environment for {backend.name}: {', '.join(cached.requirements)}")
        cached.build(say)
    elif cached.changeable and cached.is_ready:
        if copy := _outdated_copy(backend, cached, dependencies.checkouts):  # its rows would claim today's code
            environment.problem = Status.UNAVAILABLE, f"it would import {copy}; add --install to update it"
            return
        say(
            f"warning: {backend.name} uses {', '.join(cached.changeable)} as last installed; add --install to update it"
        )
    if cached.is_ready:
        environment.cached_python = str(cached.python)
        return
    environment.remedy = None if dependencies.built_by_hand else _REMEDY
    # What is only missing from the metadata may still import, as a build on PYTHONPATH does.
    if conflicts or environment.requires:
        environment.problem = Status.UNAVAILABLE, f"it needs {'; '.join(conflicts + missing)}"
    elif not missing and not dependencies.built_by_hand:
        names = ", ".join(dependencies.sources.by_package)
        say(f"warning: {backend.name} uses the {names} installed here; add --install to follow its tool.uv.sources")


def _outdated_copy(backend: Backend, cached: CachedEnvironment, checkouts: list[Path]) -> str | None:
    packages = (package_in(checkout, name) for checkout in checkouts for name in backend.source.libraries)
    copies = (search_path_of(str(cached.python), "").outdated_copy(package) for package in packages if package)
    return next(filter(None, copies), None)
