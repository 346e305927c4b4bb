"""The user's own files in a worker: those that it has loaded, and those that fail to load."""

import contextlib
import importlib.util
import inspect
import re
import sys
import sysconfig
import traceback
from pathlib import Path

from attnbench.paths import is_in_site_packages

_NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")), Path(sys.prefix, "lib"), Path(__file__).parents[2])
_MAPPED_LIBRARY = re.compile(r" r-xp .*? (/.*\.so[.\d]*)$", re.MULTILINE)


def _is_users(file: Path) -> bool:
    """An installed file is described by its package's version."""
    return not is_in_site_packages(file) and not any(map(file.is_relative_to, _NOT_THE_USERS))


class LoadedFiles:
    def __init__(self, plugin: Path) -> None:
        self._folders, self._seen = (plugin.parent, Path.cwd()), set[str]()

    def new(self) -> list[str]:
        """Returns those that it has not returned before. Shared libraries count only near the plugin or the user."""
        if not (names := sys.modules.keys() - self._seen):
            return []
        self._seen |= names
        # A lazy module would load itself if it were asked for an attribute.
        modules = (sys.modules.get(name) for name in names)
        files = [inspect.getattr_static(module, "__file__", None) for module in modules]
        mapped = set(_MAPPED_LIBRARY.findall(Path("/proc/self/maps").read_text(errors="replace")))
        files += [file for file in mapped - self._seen if any(map(Path(file).is_relative_to, self._folders))]
        self._seen |= mapped
        return [file for file in files if isinstance(file, str) and _is_users(Path(file))]


def is_a_slip_in_own_code(error: BaseException) -> bool:
    """Whether a library in the user's own folders has a mistake that no installation would mend."""
    file = None
    if isinstance(error, SyntaxError):
        file = error.filename
    elif isinstance(error, NameError | AttributeError):
        file = [one.filename for one in traceback.extract_tb(error.__traceback__) if one.name == "<module>"][-1]
    elif isinstance(error, ModuleNotFoundError):
        package, is_inside, _ = (error.name or "").partition(".")
        with contextlib.suppress(ValueError):  # a stand-in module may have no spec
            file = spec.origin if is_inside and (spec := importlib.util.find_spec(package)) else None
    elif isinstance(error, ImportError):  # it has a path where the module exists, and lacks a name
        file = error.path
    return bool(file and file.endswith(".py") and _is_users(Path(file)))
