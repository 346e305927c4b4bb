"""Giving each backend its environment: the user's choice, else this interpreter, else a cached one."""

import fnmatch
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from attnbench.errors import InputError, located, unknown
from attnbench.plan.backends import Backend
from attnbench.plan.discovery import discover
from attnbench.plan.environments.cached import BuildError, CachedEnvironment
from attnbench.plan.environments.environment import Environment
from attnbench.plan.environments.needs import read_needs
from attnbench.runtime.devices.base import Device
from attnbench.runtime.frameworks import framework_requirements

_REMEDY = "add --install to have an environment built for it, or name one with --python or --import-path"


@dataclass(frozen=True)
class Wishes:
    """Each entry is BACKEND=VALUE."""

    python: Sequence[str] = ()
    import_path: Sequence[str] = ()
    require: Sequence[str] = ()
    install: bool = False


def assign(backends: list[Backend], wishes: Wishes) -> None:
    """Checks the wishes, and changes nothing on disk."""
    by_name = {backend.name: backend for backend in backends}
    for flag, settings, apply in (
        ("--python", wishes.python, Environment.use_python),
        ("--import-path", wishes.import_path, Environment.use_import_path),
        ("--require", wishes.require, Environment.require),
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


def provide(backends: list[Backend], device: Device, install: bool, say: Callable[[str], None]) -> None:
    """Downloads only if `install`. A backend that cannot be served gets a reason, and stops no other."""
    for backend in backends:
        try:
            if backend.found.problem:
                backend.environment.problem = "unavailable", backend.found.problem
            elif backend.starts_on(device.kind):
                _provide(backend, device, install, say)
        except InputError as error:
            backend.environment.problem = "error", str(error)
        except BuildError as error:
            backend.environment.problem = "unavailable", f"its environment could not be built: {error}"


def _provide(backend: Backend, device: Device, install: bool, say: Callable[[str], None]) -> None:
    environment = backend.environment
    needs = read_needs(backend.source.text, backend.path.name).overridden(environment.requires)
    environment.distributions = [requirement.name for requirement in needs.requirements]
    environment.distributions += filter(None, [backend.found.distribution])
    if environment.python or (environment.import_path and not environment.requires):
        return
    missing, conflicts = needs.missing(), needs.conflicts()
    if not (missing or conflicts):
        return
    beside = [*framework_requirements(backend.source.declared("FRAMEWORK"), device.kind), *device.worker_requirements]
    cached = CachedEnvironment(needs, beside)
    if install and not needs.built_by_hand and (cached.changeable or not cached.is_ready):
        say(f"Building an environment for {backend.name}: {', '.join(cached.requirements)}")
        cached.build(say)
    elif cached.changeable and cached.is_ready:
        say(f"warning: {backend.name} uses {', '.join(cached.changeable)} as last installed; add --install to renew it")
    if cached.is_ready:
        environment.cached_python = str(cached.python)
        return
    environment.remedy = None if needs.built_by_hand else _REMEDY
    # What is only missing from the metadata may still import, as a build on PYTHONPATH does.
    if conflicts or environment.requires:
        environment.problem = "unavailable", f"it needs {'; '.join(conflicts + missing)}"
