"""The commit that each backend's rows record."""

import contextlib
import functools
from pathlib import Path

from attnbench.errors import InputError
from attnbench.imports import python_files, with_neighbours
from attnbench.plan.backends import Backend, Commit
from attnbench.plan.git import DIRTY, Repository, root_of


def record_commits(backends: list[Backend]) -> None:
    """A backend gets none if no repository holds its plugin, or if git cannot tell."""
    repository_at = functools.cache(Repository)
    for backend in backends:
        if not backend.commit and not backend.found.problem and (root := root_of(backend.path)):
            with contextlib.suppress(InputError):
                if not repository_at(root).ignores(backend.path.resolve()):
                    backend.commit = checked_out_commit(repository_at(root), backend)


def checked_out_commit(repository: Repository, backend: Backend) -> Commit:
    name, date, rank = repository.head
    return Commit(name + DIRTY * repository.has_changes(code_files(backend)), date, rank, backend.source.digest)


def code_files(backend: Backend) -> list[Path]:
    """The plugin, and the user's own files that it reaches."""
    package = backend.found.package_root
    beside = python_files(package) if package else with_neighbours(backend.path)
    return [file.resolve() for file in (backend.path, *beside, *backend.source.own_libraries)]
