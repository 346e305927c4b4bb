"""The user's own files that this process has loaded, by whatever route."""

import inspect
import re
import sys
import sysconfig
from pathlib import Path

from attnbench.paths import INSTALL_FOLDERS

_NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")), Path(sys.prefix, "lib"), Path(__file__).parents[1])
_MAPPED_LIBRARY = re.compile(r" r-xp .*? (/.*\.so[.\d]*)$", re.MULTILINE)


def is_users(file: Path) -> bool:
    """An installed file is described by its package's version."""
    return set(INSTALL_FOLDERS).isdisjoint(file.parts) and not any(map(file.is_relative_to, _NOT_THE_USERS))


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
        return [file for file in files if isinstance(file, str) and is_users(Path(file))]
