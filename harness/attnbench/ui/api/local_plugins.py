"""Turns the argument of `register` into a plugin for this process, and checks its options."""

import inspect
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

from attnbench.errors import InputError, PluginError, unknown
from attnbench.plan.backends import select_backends
from attnbench.runtime.worker.plugin import Plugin
from attnbench.ui.api.arguments import Backend, Function, parameters_of


class LocalPlugin(NamedTuple):
    name: str
    origin: object  # tells apart two plugins of one name
    source: Any  # a path, or a module
    package: str = ""

    def load(self) -> Plugin:
        try:
            return Plugin(self.source, self.package)
        except PluginError as error:
            raise InputError(f"{self.name}: {error}.") from None


def local_plugin(backend: Backend, options: dict[str, Any]) -> LocalPlugin:
    if isinstance(backend, Function) or callable(backend):
        return _from_function(backend if isinstance(backend, Function) else Function(backend), options)
    if not isinstance(backend, str | os.PathLike):
        raise InputError(f"{backend!r} is not a backend. Give one name, the path of a plugin, or a function.")
    chosen, *others = select_backends([os.fspath(backend)])
    if others or chosen.source.framework not in ("torch", None):
        raise InputError(f"{backend} is not one torch backend. Give the name or the file of one.")
    _require_offered(chosen.name, options, chosen.source.options)
    return LocalPlugin(chosen.name, chosen.path, chosen.path, chosen.found.package)


def _from_function(backend: Function, options: dict[str, Any]) -> LocalPlugin:
    name = backend.name or getattr(backend.function, "__name__", "function")
    parameters = parameters_of(backend.function)
    is_prepare = bool(parameters) and parameters[0].name == "case"
    if not (is_prepare and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD):
        _require_offered(name, options, dict.fromkeys(one.name for one in parameters[1:] if is_prepare))
    module = ModuleType(name)
    vars(module).update(FRAMEWORK=backend.framework or "torch", LAYOUT=backend.layout, FEATURES=backend.features)
    setattr(module, "prepare" if is_prepare else "run", backend.function)
    return LocalPlugin(name, (id(backend.function), backend), module)


def _require_offered(name: str, options: dict[str, Any], offered: Mapping[str, tuple[Any, ...] | None] | None) -> None:
    """`offered` gives each option's values, where they are listed. It is None if the plugin takes any option."""
    if offered is None:
        return
    for option, value in options.items():
        if option not in offered:
            raise unknown(f"{name} option", option, offered)
        if (allowed := offered[option]) is not None and value not in allowed:
            raise unknown(f"value of {option}", value, map(str, allowed))
