"""The interpreter and libraries of one backend."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from attnbench.errors import InputError
from attnbench.paths import short_path
from attnbench.plan.environments.search_path import SearchPath, search_path_of
from attnbench.runtime.status import Status


@dataclass
class Environment:
    # What the user asked for
    python: str | None = None
    import_path: list[str] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)
    # What came of that, and of the plugin's declaration
    cached_python: str | None = None
    distributions: list[str] = field(default_factory=list)  # whose versions go in the row
    remedy: str | None = None  # should an import fail
    problem: tuple[Status, str] | None = None  # the status and reason of a backend that must not start

    @property
    def interpreter(self) -> str:
        return self.python or self.cached_python or sys.executable

    @property
    def as_json(self) -> str | None:
        asked = {
            "python": self.python and short_path(self.python),
            "import_path": list(map(short_path, self.import_path)),
            "requires": self.requires,
        }
        return json.dumps({key: value for key, value in asked.items() if value}) if any(asked.values()) else None

    def search_path(self, checkouts: list[Path]) -> SearchPath:
        """Returns where the user's own modules are found.

        A cached environment is not asked, so that the answer is the same before and after it is built. It has only
        those of the user's libraries that it installs from `checkouts`.
        """
        found = search_path_of(self.python or sys.executable, os.environ.get("PYTHONPATH", ""))
        installed_from = [str(folder / inner) for folder in checkouts for inner in ("src", "python", "")]
        return SearchPath([*self.import_path, *installed_from, *found.folders], found.editable, found.copied_from)

    def use_python(self, spelling: str) -> None:
        if not (found := shutil.which(os.path.expanduser(spelling))):  # noqa: PTH111
            raise InputError(f"{spelling!r} is not an interpreter. Give the path of a python executable.")
        self.python = str(Path(found).absolute())  # not resolved: a virtual environment's python is a link

    def use_import_path(self, spelling: str) -> None:
        for folder in spelling.split(os.pathsep):
            if not folder or not Path(folder).expanduser().exists():
                raise InputError(f"there is no folder {folder!r}. Give the folder that holds the package.")
            self.import_path.append(str(Path(folder).expanduser().absolute()))

    def require(self, spelling: str) -> None:
        from attnbench.plan.environments.dependencies import parse_requirement

        self.requires.append(str(parse_requirement(spelling)))
