"""Turning a function of this process into a plugin file, so that it too runs in a process of its own."""

import base64
import contextlib
import functools
import hashlib
import io
import linecache
import marshal
import re
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from attnbench.errors import InputError
from attnbench.paths import INSTALL_FOLDERS, cache_folder, is_in_site_packages
from attnbench.results.store import replace_file
from attnbench.runtime.frameworks import FRAMEWORKS
from attnbench.ui.api.arguments import Function, parameters_of

_NEVER_OWN = ("__main__", "attnbench", "triton", *FRAMEWORKS)  # even when built from source

_PLUGIN = '''"""A function that was passed to attnbench from Python."""

# /// script
# dependencies = ["cloudpickle"]
# ///

import base64
import linecache
import sys

import cloudpickle

FRAMEWORK = {framework!r}
LAYOUT = {layout!r}
FEATURES = {features!r}

sys.path += [folder for folder in {path!r} if folder not in sys.path]
for _name, _lines in {cells!r}.items():  # for tracebacks, and for compilers that read source
    linecache.cache[_name] = (len(_lines), None, _lines, _name)
_function = cloudpickle.loads(base64.b64decode({pickle!r}))
{entry}
'''


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes which packages the function reaches, and the source of notebook cells."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.packages: set[str] = set()
        self.cells: dict[str, list[str]] = {}

    def reducer_override(self, thing: Any) -> Any:
        module = thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", None)
        self.packages.add(str(module).partition(".")[0])
        if isinstance(thing, types.CodeType):
            if not Path(thing.co_filename).is_file():
                self.cells[thing.co_filename] = linecache.getlines(thing.co_filename)
            return marshal.loads, (marshal.dumps(thing),)  # cloudpickle would drop the file's name
        if type(thing).__name__ == "JITFunction":  # Triton's holds locks and compiled code, so it is made anew
            return sys.modules["triton"].jit, (thing.fn,)
        return super().reducer_override(thing)


def plugin_file(backend: Function) -> Path:
    function = backend.function
    name = re.sub(r"[^\w.-]+", "-", backend.name or getattr(function, "__name__", "function")).strip("-.") or "function"
    pickler = _Pickler(pickled := io.BytesIO())
    try:
        with _own_modules_by_value():
            pickler.dump(function)
    except Exception as error:
        raise InputError(f"{name} cannot be sent to another process ({error}). Put it in a plugin file.") from None
    source = _PLUGIN.format(
        framework=backend.framework or _framework(name, pickler.packages),
        layout=backend.layout,
        features=(backend.features,) if isinstance(backend.features, str) else tuple(backend.features),
        path=[str(Path(folder).absolute()) for folder in sys.path if Path(folder).name not in INSTALL_FOLDERS],
        cells=pickler.cells,
        entry=_entry(function),
        pickle=base64.b64encode(pickled.getvalue()),
    ).encode()
    path = cache_folder("functions") / hashlib.sha256(source).hexdigest()[:12] / f"{name[:100]}.py"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, [source])
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Set ATTNBENCH_CACHE_DIR.") from None
    return path


@contextlib.contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """A worker would import the user's modules afresh, or not at all, and so miss what they hold now."""
    registered = cloudpickle.list_registry_pickle_by_value()
    own = [module for name, module in list(sys.modules.items()) if name not in registered and _is_own(name, module)]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _is_own(name: str, module: Any) -> bool:
    """Neither Python's, nor part of a package that an installer has recorded."""
    file = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
    if not (file and file.endswith(".py") and module.__name__ == name) or name.partition(".")[0] in _NEVER_OWN:
        return False
    if is_in_site_packages(Path(file)) or Path(file).is_relative_to(sysconfig.get_path("stdlib")):
        return False
    return not any(map(_holds_distributions, Path(file).parents))


@functools.cache
def _holds_distributions(folder: Path) -> bool:
    return str(folder) in sys.path and any(folder.glob("*.dist-info"))


def _framework(name: str, packages: set[str]) -> str:
    found = list(packages & set(FRAMEWORKS[:-1]) or packages & set(FRAMEWORKS))
    if len(found) != 1:
        raise InputError(f"which framework does {name} use? Pass attnbench.Function({name}, framework='torch').")
    return found[0]


def _entry(function: Any) -> str:
    """Its options are spelt out, because the planner reads them from the text."""
    parameters = parameters_of(function)
    if not parameters or parameters[0].name != "case":
        return "run = _function"
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return "prepare = _function"
    names = [parameter.name for parameter in parameters[1:] if parameter.kind is not parameter.VAR_POSITIONAL]
    signature = "".join(f", {name}=..." for name in names)
    return (
        f"def prepare(case{signature}):\n    return _function(**{{n: v for n, v in locals().items() if v is not ...}})"
    )
