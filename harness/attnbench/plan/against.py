"""`--against REV`: a second backend for each of the user's plugins, which runs the code of that revision."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from attnbench.errors import InputError, located
from attnbench.imports import modules_beside, python_files, read_file, with_neighbours
from attnbench.paths import is_builtin_backend
from attnbench.plan.backends import Backend, Commit
from attnbench.plan.commits import checked_out_commit, code_files
from attnbench.plan.environments.environment import Environment
from attnbench.plan.environments.search_path import SearchPath
from attnbench.plan.git import Repository, root_of
from attnbench.runtime.relocation import Relocation, package_in

_QUOTED_CODE_FILE = re.compile(r"""["']([\w./+-]{1,200}\.(?:py|so|cu|cpp|cc|c|ptx|cubin))["']""")
_GENERATED = ("_version.py", "version.py", "__version__.py")  # an install writes one, and the package imports it


@dataclass
class RevisionEnvironment(Environment):
    """The same interpreter and libraries, with the repository's own code taken from an export."""

    revision: str = field(kw_only=True)
    relocation: Relocation = field(kw_only=True)

    @property
    def as_json(self) -> str:
        """Its `import_path` leads to the export, so that the row can be run again by itself."""
        found, export = self.search_path([]), self.relocation.export
        editable = (str(Path(place).parent) for places in found.editable.values() for place in places[:1])
        exported = [folder for folder in (*found.folders, *editable) if Path(folder).is_relative_to(export)]
        folders = [*map(self.relocation.search_folder, self.import_path), *exported]
        asked = Environment(self.python, list(dict.fromkeys(folders)), self.requires).as_json
        return json.dumps(json.loads(asked or "{}") | {"revision": self.revision})

    def search_path(self, checkouts: list[Path]) -> SearchPath:
        found, move = super().search_path(checkouts), self.relocation.search_folder
        editable = {name: [move(place) for place in places if place] for name, places in found.editable.items()}
        return SearchPath(list(map(move, found.folders)), editable)


@dataclass(frozen=True)
class Predecessor:
    current: Backend
    earlier: Backend | None  # None if that revision has none of the backend's code
    export: Path
    is_added: bool  # whether the plugin's file was added to the repository after that revision


def predecessors(backends: list[Backend], revision: str, say: Callable[[str], None]) -> list[Predecessor]:
    """A backend that uses no code from the user's repository has none."""
    repository_at, found = functools.cache(Repository), []
    with located(f"--against {revision}"):
        for backend in backends:
            if not backend.found.problem and (root := _root_for(backend)):
                found.append(_predecessor(backend, repository_at(root), revision, say))
        if not found:
            raise InputError(
                "no backend here uses code from a git repository of yours. "
                "Add --backend FILE.py, or run it in the checkout of a library that a backend imports."
            )
        for name in {one.earlier.name for one in found if one.earlier} & {backend.name for backend in backends}:
            raise InputError(f"two backends would be named {name}. Give yours another label.")
    return found


def _root_for(backend: Backend) -> Path | None:
    """The current folder's repository if the backend uses its code, and else the one that holds the user's plugin."""
    here, own = root_of(Path.cwd()), root_of(backend.path)
    if here and (_packages_of(backend, here) or any(_is_part_of(here, file) for file in code_files(backend))):
        return here
    return None if is_builtin_backend(backend.path) else own


def _is_part_of(root: Path, file: Path) -> bool:
    """A submodule is part of a repository, and a clone that merely lies inside it is not."""
    if not file.is_relative_to(root) or not (owner := root_of(file)):
        return False
    return owner == root or ((owner / ".git").is_file() and _is_submodule(owner))


@functools.cache
def _is_submodule(root: Path) -> bool:
    return bool(Repository(root).git("rev-parse", "--show-superproject-working-tree"))


def _packages_of(backend: Backend, root: Path) -> list[Path]:
    """The repository's packages and modules that the plugin imports, however they are installed."""
    names = filter(None, [*backend.source.libraries, backend.found.package.partition(".")[0]])
    return _modules_in(root, names, backend.environment.search_path([]))


def _modules_in(root: Path, names: Iterable[str], search_path: SearchPath) -> list[Path]:
    """A module may have been installed from another worktree, in which it has the same place."""

    def counterpart(source: Path | None) -> Path | None:
        if not (source and (owner := root_of(source))):
            return None
        own = root / source.resolve().relative_to(owner)
        return own if own.exists() and own != root and _are_related(root, owner) else None

    return [found for name in names if (found := package_in(root, name) or counterpart(search_path.source_of(name)))]


def _are_related(one: Path, other: Path) -> bool:
    """Whether either checkout knows the other's commit, as worktrees and clones of one repository do."""
    first, second = Repository(one), Repository(other)
    with contextlib.suppress(InputError):
        return bool(one == other or first.find(second.head[0]) or second.find(first.head[0]))
    return False


def _predecessor(backend: Backend, repository: Repository, revision: str, say: Callable[[str], None]) -> Predecessor:
    commit, root, plugin = repository.resolve(revision), repository.root, backend.path.resolve()
    files, packages, search_path = code_files(backend), _packages_of(backend, root), backend.environment.search_path([])
    for package in packages:
        _require_current_install(backend, package)
        files += python_files(package)
    added = [file for file in files if file.name in _GENERATED and repository.ignores(file)]
    is_inside = _is_part_of(root, plugin)
    if is_inside and not repository.has_file(commit, plugin):
        plugin = repository.renames_since(commit).get(plugin, plugin)
    if is_absent := is_inside and not repository.has_file(commit, plugin):
        beside = modules_beside(plugin, with_neighbours(plugin))
        added += [file for file in beside if not repository.has_file(commit, file)]
    modules = {*packages, *_modules_in(root, search_path.copied_from, search_path)}
    relocation = Relocation(
        root,
        repository.export(commit, {file: read_file(file) for file in added}),
        tuple(sorted(str(module.relative_to(root)) for module in modules)),
    )
    backend.commit = checked_out_commit(repository, backend)
    if is_absent:
        lacks = f"{revision} has no {plugin.relative_to(root)}"
        if not any(moved.exists() for file in files if file not in added and (moved := relocation.moved(file))):
            say(f"{lacks}, nor any code that it imports, so its rows count as new.")
            return Predecessor(backend, None, relocation.export, is_added=True)
        say(f"{lacks}, so today's file is run with the code of {revision}.")
    asked = backend.environment
    earlier = Backend(
        replace(backend.found, path=relocation.export / plugin.relative_to(root) if is_inside else backend.path),
        "@".join(filter(None, [backend.label, revision])),
        RevisionEnvironment(asked.python, asked.import_path, asked.requires, revision=revision, relocation=relocation),
        relocation.variables,
    )
    _require_own_files(earlier, relocation)
    earlier.commit = Commit(commit, *repository.place_of(commit), earlier.source.digest)
    return Predecessor(backend, earlier, relocation.export, is_absent and repository.tracks(plugin))


def _require_own_files(earlier: Backend, relocation: Relocation) -> None:
    """Imports are redirected, but a path that does not start from `__file__` would still lead to today's code."""
    # Packages are left out, since they name many files that they never run.
    for path, source in modules_beside(earlier.path, with_neighbours(earlier.path)).items():
        text = source.decode(errors="replace")
        for file in map(Path, [] if "__file__" in text else _QUOTED_CODE_FILE.findall(text)):
            moved = file.is_file() and relocation.moved(file)
            if moved and not (moved.is_file() and read_file(moved) == read_file(file)):
                raise InputError(
                    f"at that revision, {path.name} opens {file} in the working tree, so both sides would run today's "
                    "file. Start the path from Path(__file__), and compare with a revision that does so too."
                )


def _require_current_install(backend: Backend, package: Path) -> None:
    """After `pip install .`, a backend runs a copy, which stands for the working tree only while the two are equal."""
    if copy := backend.environment.search_path([]).outdated_copy(package):
        raise InputError(f"{backend.name} imports {copy}. Install the working tree again, best with `pip install -e`.")
