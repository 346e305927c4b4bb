"""Wraps a library's functions as it is imported, so that the program alone decides what is imported, and when."""

import contextlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextlib.contextmanager
def after_import(actions: Mapping[str, Callable[[ModuleType], object]]) -> Iterator[None]:
    """Calls each module's action once the module is imported, which is at once if it has been."""
    finder = _ImportWatcher({name: action for name, action in actions.items() if not sys.modules.get(name)})
    imported = [name for name in actions if name not in finder.actions]
    sys.meta_path.insert(0, finder)
    try:
        for name in imported:
            actions[name](sys.modules[name])
        yield
    finally:
        finder.actions.clear()
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)


class _ImportWatcher(importlib.abc.MetaPathFinder):
    def __init__(self, actions: dict[str, Callable[[ModuleType], object]]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not (action := self.actions.pop(name, None)):
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.actions[name] = action  # a program may look for a module without importing it
        if spec and spec.loader:
            spec.loader = _NotifyingLoader(spec.loader, lambda module: self.actions.pop(name, id)(module))  # type: ignore[assignment]
        return spec


class _NotifyingLoader:
    def __init__(self, loader: Any, notify: Callable[[ModuleType], object]) -> None:
        self._loader, self._notify = loader, notify

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._notify(module)


@contextlib.contextmanager
def replaced_everywhere(wrappers: dict[Any, Any]) -> Iterator[None]:
    """Replaces each function with its wrapper in every module, under whatever name it was imported."""
    _replace({id(original): wrapper for original, wrapper in wrappers.items()})
    try:
        yield
    finally:
        _replace({id(wrapper): original for original, wrapper in wrappers.items()})


def _replace(by_id: dict[int, Any]) -> None:
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # a lazy module would load on `vars`
            names.update({name: by_id[id(value)] for name, value in list(names.items()) if id(value) in by_id})
